"""Extents that each call chooses, and how they are derived from the operands' shapes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from convgen._problem.formula import Formula, Quotient, Size, variable
from convgen._problem.tensor import TensorSpec
from convgen._support.checks import Checks, assign, terse_repr
from convgen._support.errors import OperandError, ProblemError

_check = Checks(ProblemError)

# What one call chooses. First comes a convolution's batch or a GEMM's m. The axes of `size`, or n,
# k and the batch, all follow if any of them is dynamic.
Extents = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Dynamic:
    """Any extent up to `max`, for a `batch`, an axis of a `size`, or a GEMM's `m`, `n` or `k`.

    The kernel is planned for `typical`. With a `step`, an extent must be `max` less a multiple of
    `step`.
    """

    max: int
    typical: int | None = None
    _: KW_ONLY
    step: int = 1

    def __post_init__(self) -> None:
        assign(self, max=_check.integer("max", self.max, 1))
        assign(self, step=_check.integer("step", self.step, 1))
        if self.typical is not None:
            assign(self, typical=_check.integer("typical", self.typical, 1))
            if self.typical > self.max or (self.max - self.typical) % self.step:
                steps = f", by whole steps of {self.step}" * (self.step > 1)
                raise ProblemError(f"typical={self.typical} must be at most max={self.max}{steps}.")

    def __repr__(self) -> str:
        return terse_repr(self)


def checked_extent(name: str, value: Any) -> int | Dynamic:
    return value if isinstance(value, Dynamic) else _check.integer(name, value, 0)


def greatest(extent: int | Dynamic) -> int:
    return extent.max if isinstance(extent, Dynamic) else extent


def as_size(number: int, extent: int | Dynamic) -> Size:
    """Return a call's `number`-th extent as a size: a variable if dynamic, else an int."""
    return variable(number, extent.max) if isinstance(extent, Dynamic) else extent


class Witness(NamedTuple):
    """An axis of a tensor from which a dynamic extent is derived.

    The extent is its max − stride × (the axis's max − the axis's length).
    """

    spec: TensorSpec
    axis: int
    stride: int


@dataclass(frozen=True)
class CallExtent:
    """The entry at `number` in a call's `Extents`, with its limit and its least legal value."""

    name: str
    number: int
    allowed: int | Dynamic
    least: int = 0

    def witness(self, specs: Sequence[TensorSpec]) -> Witness | None:
        """Find the first tensor axis whose length determines the extent.

        The output of a strided window may not, as several extents give it the same length.
        """
        return next(
            (witness for witness in self._depending(specs) if self.step % witness.stride == 0), None
        )

    def stand_in(self, specs: Sequence[TensorSpec], shapes: Mapping[str, Any]) -> int:
        """Return one extent that fits `shapes`, for when they do not determine it uniquely."""
        for spec, axis, stride in self._depending(specs):
            if len(shape := shapes.get(spec.name, ())) > axis:
                return min(
                    self.told(Witness(spec, axis, stride), shape[axis]), greatest(self.allowed)
                )
        return greatest(self.allowed)

    def _depending(self, specs: Sequence[TensorSpec]) -> Iterator[Witness]:
        """Yield each tensor axis whose length depends on this extent and no other."""
        for spec in specs:
            for axis, size in enumerate(spec._sizes):
                if isinstance(size, Formula) and size.variables == {self.number}:
                    (atom,), _ = size.terms[0]
                    yield Witness(spec, axis, atom.divisor if isinstance(atom, Quotient) else 1)

    @property
    def step(self) -> int:
        return self.allowed.step if isinstance(self.allowed, Dynamic) else 1

    def told(self, witness: Witness, length: Any) -> Any:
        """Derive the extent from the length of the witness's axis, an int or an IR value."""
        spec, axis, stride = witness
        return length * stride + (greatest(self.allowed) - spec.shape[axis] * stride)

    def read(self, specs: Sequence[TensorSpec], shapes: Mapping[str, Any]) -> int | None:
        """Derive the extent from `shapes`, or return None if they do not determine it."""
        if not isinstance(self.allowed, Dynamic):
            return self.allowed
        if not (witness := self.witness([spec for spec in specs if spec.name in shapes])):
            return None
        spec, shape = witness.spec, shapes[witness.spec.name]
        if len(shape) != len(spec.shape):
            raise OperandError(
                f"{spec.name} has shape {shape} and must have {len(spec.shape)} axes."
            )
        return self.checked(
            self.told(witness, int(shape[witness.axis])), f"{spec.name} has shape {shape}"
        )

    def checked(self, extent: int, source: str) -> int:
        most = greatest(self.allowed)
        least = self.least if isinstance(self.allowed, Dynamic) else most
        if not least <= extent <= most or (most - extent) % self.step:
            smallest = f", and its smallest is {least}" * (0 < least < most)
            raise OperandError(
                f"{source}, which makes {self.name} {extent}. "
                f"The problem has {self.name}={self.allowed}{smallest}."
            )
        return extent
