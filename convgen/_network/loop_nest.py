"""A loop in its plainest form: the fewest axes, in the order of memory, on numbered buffers.

Equal loops thus come out equal, and share their code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from convgen._checks import assign
from convgen._core.integers import ceil_div, divisor_below, round_up
from convgen._core.view import Axes, Axis
from convgen._network.graph import Loop, Reduction, buffers, leaves, with_leaves
from convgen._network.sizes import Sizes
from convgen._network.tensor import Buffer, Shape, Strided, Tensor
from convgen._problem.expression.tree import Call, Node
from convgen._problem.formula import Size, upper_bound

# The operations on elements in one item: some microseconds, which hides taking the item.
_ITEM_OPERATIONS = 16384
# A reduction keeps up to so many vectors under way, which hides the latency of an addition.
_ACCUMULATORS = 4
# A last axis of at most so many elements is written out, and vectors run along the one before it.
_SHORT_AXIS = 4


@dataclass(frozen=True)
class Parameter:
    """This stands for a buffer in a nest. Number 0 is the one that is written."""

    number: int
    dtype: str
    # Its elements, where the code must know them.
    size: Size = 0


class _LoopAxis(Axis):
    """Unlike a layer's axis, this may be longest in another call than the largest."""

    def __post_init__(self) -> None:
        assign(self, extent=upper_bound(self.size))


def axes_of(shape: Shape) -> Axes:
    return tuple(_LoopAxis(f"axis{number}", size) for number, size in enumerate(shape))


@dataclass(frozen=True)
class LoopNest:
    out: Tensor
    expression: Node
    reduction: Reduction | None
    is_copy: bool
    parameters: tuple[Parameter, ...]


def nest_of(loop: Loop, sized: bool) -> tuple[LoopNest, list[Buffer]]:
    """Return a loop's nest, and the buffers that its parameters stand for."""
    read, rank = buffers(loop.reads), loop.out.rank
    used = enumerate([loop.out.buffer, *read])
    parameters = [Parameter(number, each.dtype, each.size * sized) for number, each in used]
    body = leaves(loop.reduction.body) if loop.reduction else []
    largest = max(body, key=lambda each: each.footprint, default=loop.out)
    kept, reduced = loop.out.order, [axis for axis in largest.order if axis >= rank]
    outer = _merged(kept, loop.out.shape, [loop.out, *leaves(loop.expression), *body])
    inner = _merged(reduced, largest.shape, body)

    def plain(leaf: Any, written: bool = False) -> Any:
        order, shape = ([*kept, *reduced], outer + inner) if leaf in body else (kept, outer)
        leaf = leaf.transformed(lambda index: index.permuted(order).reshaped(shape))
        if not isinstance(leaf, Tensor):
            return leaf
        own: Any = parameters[0 if written else 1 + read.index(leaf.buffer)]
        return replace(leaf, buffer=own, dtype=own.dtype)

    if reduction := loop.reduction:
        reduction = Reduction(reduction.op, inner, with_leaves(reduction.body, plain))
    body = []
    out, expression = plain(loop.out, written=True), with_leaves(loop.expression, plain)
    nest = LoopNest(out, expression, reduction, loop.is_copy, tuple(parameters))
    return nest, [loop.out.buffer, *read]


def _merged(order: Sequence[int], shape: Shape, used: Sequence[Strided]) -> Shape:
    """Return the sizes of some axes, with neighbours joined where all indices allow."""
    indices = [*used, *(c.index for x in used if isinstance(x, Tensor) for c in x.coordinates)]
    sizes: list[Size] = []
    before = None
    for axis in (each for each in order if shape[each] != 1):
        if before is not None and all(
            each.strides[before] == each.strides[axis] * shape[axis] for each in indices
        ):
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
        before = axis
    return tuple(sizes) or (1,)


@dataclass(frozen=True)
class CpuLoop:
    """This says how a CPU runs a nest. An item is some rows, or a chunk of one long row."""

    nest: LoopNest
    lanes: int
    # The axis that rows run along, and with them the vectors unless they run along the reduction.
    axis: int
    along_reduction: bool
    # How many vectors are computed side by side.
    vectors: int
    chunk: int
    rows: int

    @property
    def chunks(self) -> Size:
        return ceil_div(self.nest.out.shape[self.axis], self.chunk)

    @property
    def items(self) -> Size:
        return ceil_div(math.prod(self.nest.out.shape[: self.axis]), self.rows) * self.chunks


def plan_for_cpu(nest: LoopNest, lanes: int, sizes: Sizes) -> CpuLoop:
    shape, reduction = nest.out.shape, nest.reduction
    axis, vectors, along_reduction = len(shape) - 1, 1, False
    work = _operations(nest.expression)
    if reduction:
        work += _operations(reduction.body) * sizes.typical(math.prod(reduction.extents))
        source = max(leaves(reduction.body), key=lambda each: each.footprint, default=None)
        is_long = sizes.typical(reduction.extents[-1]) >= min(lanes, sizes.typical(shape[-1]))
        along_reduction = source is not None and source.strides[-1] == 1 and is_long
        count = sizes.typical(reduction.extents[-1] if along_reduction else shape[-1]) // lanes
        vectors = (
            _ACCUMULATORS if count > _ACCUMULATORS**2 else divisor_below(count or 1, _ACCUMULATORS)
        )
    elif axis and isinstance(shape[-1], int) and shape[-1] <= _SHORT_AXIS:
        axis, work = axis - 1, work * shape[-1]
    chunk = round_up(max(_ITEM_OPERATIONS // work, 1), 1 if along_reduction else vectors * lanes)
    rows = max(_ITEM_OPERATIONS // (work * max(sizes.typical(shape[axis]), 1)), 1)
    return CpuLoop(nest, lanes, axis, along_reduction, vectors, chunk, rows)


def _operations(tree: Node) -> int:
    return 1 + (tree.size if isinstance(tree, Call) else 0)
