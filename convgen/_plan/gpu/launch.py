"""What every GPU kernel has: a grid, the tensors that it binds, and somewhere to put its sums."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from convgen._plan.contraction import Contraction
from convgen._plan.gpu.access import VECTOR_BYTES, Access
from convgen._plan.gpu.matrix import Order, axes_along
from convgen._plan.view import Axis, Bound, View, ceil_div
from convgen._problem import Epilogue, Problem
from convgen._problem.dtypes import itemsize
from convgen._target import Target

PARTIALS = "partials"

# The workgroups that a grid may have along x, and along each of y and z.
GRID_LIMITS = {"vulkan": (65535, 65535), "cuda": (2**31 - 1, 65535)}


@dataclass(frozen=True)
class Setting:
    """What all kernels of one artifact share."""

    problem: Problem
    target: Target

    @property
    def itemsize(self) -> int:
        return itemsize(self.problem.accumulator)

    @property
    def widest(self) -> int:
        return VECTOR_BYTES // self.itemsize

    @property
    def sizes(self) -> dict[str, int]:
        """The elements of each tensor that a view can name."""
        problem = self.problem
        sizes = {spec.name: spec.size for spec in (*problem.operands, problem.result)}
        return sizes | {"channel": problem.result.shape[problem._channel_axis]}


@dataclass(frozen=True)
class Sink:
    """Where sums go: through the epilogue to the result, or as they are to the partials."""

    out: Access
    channel: Access | None = None
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def operands(self) -> dict[str, Access]:
        """What the epilogue reads."""
        wanted = {
            "scale": self.epilogue.scale and self.channel,
            "bias": self.epilogue.bias and self.channel,
            "residual": self.epilogue.beta != 0 and self.out,
        }
        return {name: each for name, each in wanted.items() if isinstance(each, Access)}


@dataclass(frozen=True)
class Launch:
    sources: tuple[Access, ...]
    sink: Sink
    threads: int
    workgroups: int
    # The greatest flat index that the kernel forms, over a grid or along a dimension.
    extent: int
    shared_bytes: int = 0
    # The elements that every access to shared memory is a multiple of.
    shared_width: int = 1

    @property
    def inputs(self) -> Mapping[str, Access]:
        return {each.view.tensor: each for each in self.sources} | self.sink.operands

    @property
    def index_bits(self) -> int:
        reaches = (each.reach for each in (*self.inputs.values(), self.sink.out))
        return 32 if max(self.extent, self.workgroups, *reaches) < 2**31 - 2**24 else 64

    def grid(self, target: Target) -> tuple[int, int, int]:
        """At least `workgroups`, folded over y and z where x cannot hold them."""
        along_x, along_others = GRID_LIMITS[target.kind]
        rows = ceil_div(self.workgroups, along_x)
        z = ceil_div(rows, along_others)
        y = ceil_div(rows, z)
        return ceil_div(self.workgroups, y * z), y, z


def partials(contraction: Contraction, order: Order, split: Axis) -> View:
    """A dense tensor of each split's sums, in the order of the result."""
    major, minor = (axes_along(contraction, dim) for dim in order)
    axes = (split, *contraction.batch, *major, *minor)
    return View.dense(PARTIALS, [Bound(axis.index, axis.extent) for axis in axes])
