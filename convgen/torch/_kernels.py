"""The kernels that this process has loaded, and which of them serves a batch.

A kernel takes any batch up to the one that it was planned for, and a larger one in slices. So only
a layer's first call compiles. A kernel for another batch is compiled when the layer has spent about
as long on an ill-fitting one as a compile takes, which each layer reaches at a different step.
"""

import contextlib
from collections.abc import Iterable

import convgen
from convgen._errors import ConvgenError
from convgen._problem import Dynamic, Epilogue, Problem
from convgen.torch._launcher import Launcher
from convgen.torch._passes import Pass
from convgen.torch._report import log, report

# In FLOPs: a compile, and beside its arithmetic a call and the packing of one weight.
_COMPILE_COST, _CALL_COST, _PACKING_COST = 5e11, 2e6, 64
# A plan for this many times the batch may leave threads with nothing to do.
_OVERSIZED = 4


class Family:
    """A family holds one problem's kernels, by the batch that each was planned for."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._kernels: dict[int, Launcher] = {}
        self._misspent = 0.0
        self._refusal: str | None = None

    def kernel(self, batch: int) -> Launcher | None:
        """Return the kernel to use now, or None, with a warning, if there can be none."""
        if kernel := self._kernels.get(batch):
            return kernel
        if not self._refusal and (not self._kernels or self._misspent > _COMPILE_COST):
            self._compile(batch)
        if not (planned := sorted(self._kernels)):
            report(f"{self.problem.at(batch)} stays with PyTorch: {self._refusal}")
            return None
        limit = next((each for each in planned if each >= batch), planned[-1])
        if not batch <= limit < batch * _OVERSIZED:
            weights = sum(spec.size for spec in self.problem.operands if spec.dynamic_axis is None)
            calls = -(-batch // limit)
            self._misspent += batch * self.problem.flops
            self._misspent += calls * (_CALL_COST + weights * _PACKING_COST)
        return self._kernels[limit]

    def planned_for(self, batch: int) -> Problem:
        return self.problem.at(Dynamic(batch))

    @property
    def is_new(self) -> bool:
        """Say whether its next call must compile."""
        return not self._kernels and not self._refusal

    def add(self, artifact: convgen.Artifact) -> None:
        launcher = Launcher(artifact.load())
        self._kernels[launcher.limit] = launcher
        self._misspent = 0.0

    def _compile(self, batch: int) -> None:
        log.info("Loading or compiling %s", self.planned_for(batch))
        try:
            self.add(convgen.compile(self.planned_for(batch)))
        except ConvgenError as error:
            self._refusal = str(error)


# A layer's kernels, and a batch that they are to run.
Wanted = tuple[Family, int]

_FAMILIES: dict[Problem, Family] = {}


def family(problem: Problem) -> Family:
    key = problem.at(Dynamic(1))
    return _FAMILIES.setdefault(key, Family(key))


def wanted(each: Pass, biased: bool) -> Wanted:
    return family(each.problem(Epilogue(bias=biased))), each.batch


def prepare(layers: Iterable[Wanted]) -> None:
    """Compile at once, on every core, what these layers' first calls would compile one by one."""
    first = {kernels: batch for kernels, batch in layers if kernels.is_new}
    # A failure comes again at that layer's call, which reports it.
    with contextlib.suppress(ConvgenError):
        convgen.compile_many(kernels.planned_for(batch) for kernels, batch in first.items())
