"""A loop in canonical form: the fewest axes, in memory order, on numbered buffers.

Loops that do the same work then compare equal, and share their code.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from convgen._codegen.core.view import Axes, Axis
from convgen._graph.expressions import Fault, Number, leaves, type_of, with_leaves
from convgen._graph.graph import Loop, Reduction, Sweep, buffers
from convgen._graph.tensor import GraphTensor, Shape, Strided, are_fixed, index_dtype
from convgen._problem.expression.tree import Node, walk
from convgen._problem.formula import Formula, Size, is_never_negative, largest, upper_bound
from convgen._support.checks import assign


@dataclass(frozen=True)
class Parameter:
    """A placeholder for a buffer in a nest. Number 0 is the buffer that is written."""

    number: int
    dtype: str
    # The number of elements, or 0 if the code does not depend on it.
    size: Size = 0


class _LoopAxis(Axis):
    """An axis that, unlike a layer's, may be longest in a call other than the largest."""

    def __post_init__(self) -> None:
        assign(self, extent=upper_bound(self.size))


def axes_of(shape: Shape) -> Axes:
    return tuple(_LoopAxis(f"axis{number}", size) for number, size in enumerate(shape))


@dataclass(frozen=True)
class LoopNest:
    """A loop whose `outer` axes are parallel, and whose `inner` axes are reduced or swept.

    If it has checks, its last parameter is the network's status, and each `Fault` in its
    expressions has been replaced by that fault's number.
    """

    out: GraphTensor
    expression: Node
    reduction: Reduction | None
    sweep: Sweep | None
    parameters: tuple[Parameter, ...]
    has_checks: bool

    @property
    def outer(self) -> Shape:
        return self.out.shape[:-1] if self.sweep else self.out.shape

    @property
    def inner(self) -> Shape:
        return self.reduction.extents if self.reduction else self.out.shape[len(self.outer) :]

    @property
    def statistics(self) -> list[tuple[Reduction, Node]]:
        is_normalising = self.sweep and self.sweep.kind == "normalise"
        return self.sweep.statistics(self.inner[0]) if is_normalising else []  # type: ignore[union-attr]

    @property
    def iterations(self) -> Size:
        """Bound the iterations of the inner loops, for one point of the outer axes."""
        if self.sweep and self.sweep.kind == "sort":  # Each entry may sink through the whole heap.
            kept = self.out.coordinates[1].size
            return (self.inner[0] + 2 * kept) * (upper_bound(kept).bit_length() + 1)
        # Each inner axis is a loop, and a long sum has one more for its blocks.
        iterations: Size = sum(itertools.accumulate(self.inner, operator.mul))
        return (iterations + iterations // 16) * (1 + len(self.statistics))

    @property
    def loop(self) -> Loop:
        return Loop("", (), self.out, self.expression, self.reduction, self.sweep)

    @property
    def indices(self) -> list[Strided]:
        return [self.out, *self.loop.leaves]

    @property
    def variables(self) -> list[int]:
        return variables_in(self.indices, *self.outer, *self.inner)

    @property
    def index_dtype(self) -> str:
        """Return an integer dtype that is wide enough for all the nest's index arithmetic."""
        return index_dtype(*(leaf.reach for leaf in self.indices))

    @property
    def dtypes(self) -> set[str]:
        """Return the dtypes that the nest stores, and those that it computes in."""
        nodes = (node for tree in self.loop.trees for node in walk(tree))
        return {*map(type_of, nodes), *(parameter.dtype for parameter in self.parameters)}


def variables_in(leaves: Sequence[Strided], *more: Size) -> list[int]:
    """List the numbers of the size variables that these leaves and sizes depend on."""
    indices, sizes = list(leaves), list(more)
    for tensor in (leaf for leaf in leaves if isinstance(leaf, GraphTensor)):
        indices += [bound.at for bound in tensor.bounds]
        sizes += [bound.size for bound in tensor.bounds]
        sizes += [size for coordinate in tensor.coordinates for size in coordinate]
    sizes += [size for index in indices for size in (*index.shape, *index.strides, index.offset)]
    return sorted({n for size in sizes if isinstance(size, Formula) for n in size.variables})


def nest_of(
    loop: Loop, faults: Mapping[Fault, int], for_gpu: bool
) -> tuple[LoopNest, list[GraphTensor]]:
    """Return a loop's nest, and the memory that each of its buffer parameters stands for."""
    parameters, starts, on_parameter = numbered(loop.out, loop.reads, for_gpu)
    rank = loop.out.rank - bool(loop.sweep)
    kept = [axis for axis in loop.out.order if axis < rank]
    outer = _merged(kept, loop.out.shape, [loop.out, *loop.leaves])
    inner_axes, inner = _inner_axes(loop, rank)

    def plain(leaf: Any, is_inner: bool, number: int | None = None) -> Any:
        order, shape = ([*kept, *inner_axes], outer + inner) if is_inner else (kept, outer)
        leaf = leaf.transformed(lambda index: index.permuted(order).reshaped(shape))
        return on_parameter(leaf, number) if isinstance(leaf, GraphTensor) else leaf

    def rewritten(tree: Node, is_inner: bool = True) -> Node:
        tree = with_leaves(tree, lambda fault: Number(faults[fault], "i32"), Fault)
        return with_leaves(tree, lambda leaf: plain(leaf, is_inner))

    reduction = loop.reduction and replace(loop.reduction.rewritten(rewritten), extents=inner)
    sweep, is_swept = loop.sweep and loop.sweep.rewritten(rewritten), bool(loop.sweep)
    out, expression = plain(loop.out, is_swept, 0), rewritten(loop.expression, is_swept)
    has_checks = any(isinstance(node, Fault) for tree in loop.trees for node in walk(tree))
    parameters += [Parameter(len(parameters), "i32", int(for_gpu))] * has_checks
    return LoopNest(out, expression, reduction, sweep, tuple(parameters), has_checks), starts


def numbered(
    out: GraphTensor, reads: Sequence[GraphTensor], for_gpu: bool
) -> tuple[list[Parameter], list[GraphTensor], Callable[..., GraphTensor]]:
    """Give a step's buffers numbers. Returns the parameters, their memory, and a way to use them.

    The last is a function that moves a tensor onto its parameter, or onto the one with a given
    number. On a CPU a parameter starts at the first element that the step can reach, so that steps
    on different parts of a buffer are equal. A GPU binds only aligned addresses.
    """
    read = ([x for x in reads if x.buffer is buffer] for buffer in buffers(reads))
    starts = [_extent(views, for_gpu) for views in ([out], *read)]
    parameters = [Parameter(n, x.buffer.dtype, x.size * for_gpu) for n, x in enumerate(starts)]
    numbers = {start.buffer: number for number, start in enumerate(starts) if number}

    def on_parameter(x: GraphTensor, number: int | None = None) -> GraphTensor:
        parameter: Any = parameters[numbers[x.buffer] if number is None else number]
        offset = x.offset - starts[parameter.number].offset
        return replace(x, buffer=parameter, dtype=parameter.dtype, offset=offset)

    return parameters, starts, on_parameter


def _extent(views: Sequence[GraphTensor], is_whole: bool) -> GraphTensor:
    """Return the part of a buffer from the first element that `views` can reach.

    It is the whole buffer if `is_whole`, or if that element is not known.
    """
    strides = (s for x in views for s in (*x.strides, *(c.stride for c in x.coordinates)))
    offsets, buffer = [x.offset for x in views], views[0].buffer
    is_known = not is_whole and are_fixed(*offsets) and all(map(is_never_negative, strides))
    start = max(min(map(largest, offsets)), 0) if is_known else 0
    return GraphTensor((buffer.size - start,), (1,), start, buffer, buffer.dtype)


def _inner_axes(loop: Loop, rank: int) -> tuple[Sequence[int], Shape]:
    """Return the order of the axes after the first `rank`, and their sizes once they are merged."""
    if not loop.reduction:
        return range(rank, loop.out.rank), loop.out.shape[rank:]
    shape = loop.out.shape + loop.reduction.extents
    if loop.counts:
        return range(rank, len(shape)), shape[rank:]
    used = [leaf for tree in loop.reduction.trees for leaf in leaves(tree)]
    order = max(used, key=lambda leaf: leaf.footprint).order if used else range(len(shape))
    axes = [axis for axis in order if axis >= rank]
    return axes, _merged(axes, shape, used)


def _merged(order: Sequence[int], shape: Shape, used: Sequence[Strided]) -> Shape:
    """Return the sizes of the axes in `order`, merging neighbours where all strides allow."""
    indices = [*used, *(b.at for x in used if isinstance(x, GraphTensor) for b in x.bounds)]
    sizes: list[Size] = []
    before = None
    for axis in (axis for axis in order if shape[axis] != 1):
        if before is not None and all(
            index.strides[before] == index.strides[axis] * shape[axis] for index in indices
        ):
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
        before = axis
    return tuple(sizes) or (1,)
