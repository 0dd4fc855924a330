"""Plans a loop for a CPU: the axis that is vectorised, and the work items that threads take."""

import math
from dataclasses import dataclass

from convgen._codegen.loops.nest import LoopNest
from convgen._graph.expressions import leaves
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphTensor, Shape, Strided
from convgen._problem.dtypes import itemsize
from convgen._problem.expression.tree import Call, Node
from convgen._problem.formula import Size
from convgen._support.integers import ceil_div, divisor_below, round_up

# The element operations in one work item. They take some microseconds, which hides the cost of
# taking the item.
_ITEM_OPERATIONS = 16384
# A reduction accumulates up to this many vectors at once, which hides the latency of an addition.
_ACCUMULATORS = 4
# A sweep takes this many vectors, several cache lines, from each row that it visits.
_SWEPT_VECTORS = 8
# Where rows share an operand, as in a matrix product, a tile of this many rows and vectors is
# summed at once. With its operands, that fills the 16 registers of AVX2.
_TILE_ROWS, _TILE_VECTORS = 4, 3
# A last axis of at most this many elements is unrolled, and vectors run along the one before it.
_SHORT_AXIS = 4
# The lane width that sets a vector's number of lanes. Wider elements take two registers.
_LANE_BYTES = 4
# Narrower elements get more lanes only in rows that divide evenly or have this many vectors, as
# their masked tails are slow.
_NARROW_ROW_VECTORS = 8


@dataclass(frozen=True)
class CpuLoop:
    """The plan of a nest on a CPU. A work item is `rows` rows, or a `chunk` of one long row."""

    nest: LoopNest
    lanes: int
    # The outer axis that rows run along. Vectors run along it too, unless `inwards`.
    axis: int
    # Whether the vectors run along the last inner axis.
    inwards: bool
    # `vectors` vectors in each of `height` neighbouring rows are computed side by side.
    vectors: int
    height: int
    chunk: int
    rows: int

    @property
    def grid(self) -> Shape:
        """Return the sizes of the axes before `axis`. The last counts groups of `height` rows."""
        *others, last = self.nest.outer[: self.axis] or (1,)
        return (*others, ceil_div(last, self.height))[: self.axis]

    @property
    def chunks(self) -> Size:
        return ceil_div(self.nest.outer[self.axis], self.chunk)

    @property
    def items(self) -> Size:
        return ceil_div(math.prod(self.grid), self.rows) * self.chunks


def plan_for_cpu(nest: LoopNest, vector_bytes: int, sizes: Sizes) -> CpuLoop:
    outer, inner, loop = nest.outer, nest.inner, nest.loop
    axis, vectors, height, lanes = len(outer) - 1, 1, 1, vector_bytes // _LANE_BYTES
    terms = sizes.typical(math.prod(inner))
    work = _operations(nest.expression) * (terms if nest.sweep else 1)
    work = max(work + sum(map(_operations, loop.trees[1:])) * terms, 1)
    inwards = bool(inner) and _runs_inwards(nest, lanes, sizes)
    if not inner and axis and isinstance(outer[-1], int) and outer[-1] <= _SHORT_AXIS:
        axis, work = axis - 1, work * outer[-1]
    elif not inwards:
        lanes = _lanes(nest, vector_bytes, sizes)
    # The vectors of a gathered row share their index, which is then computed once.
    if inner or (axis == len(outer) - 1 and any(tensor.coordinates for tensor in loop.reads)):
        count = sizes.typical((inner if inwards else outer)[-1]) // lanes
        most = _SWEPT_VECTORS if nest.sweep else _ACCUMULATORS
        if not inwards and _rows_share_an_operand(nest, sizes):
            height, most = _TILE_ROWS, _TILE_VECTORS
        vectors = most if count > most**2 else divisor_below(count or 1, most)
    work = 1 if loop.is_lookup else work * height
    chunk = round_up(max(_ITEM_OPERATIONS // work, 1), 1 if inwards else vectors * lanes)
    rows = max(_ITEM_OPERATIONS // (work * max(sizes.typical(outer[axis]), 1)), 1)
    return CpuLoop(nest, lanes, axis, inwards, vectors, height, chunk, rows)


def _operations(tree: Node) -> int:
    return 1 + (tree.size if isinstance(tree, Call) else 0)


def _inner_leaves(nest: LoopNest) -> list[Strided]:
    return [leaf for leaf in (nest.out, *nest.loop.leaves) if leaf.rank > len(nest.outer)]


def _runs_inwards(nest: LoopNest, lanes: int, sizes: Sizes) -> bool:
    """Choose whether vectors lie along the last inner axis, rather than the last outer one."""
    across, kind = len(nest.outer) - 1, nest.loop.kind
    # The lanes of a vector must agree on how many terms they have.
    if kind in ("sort", "normalise") or any(
        x.strides[across] for n in nest.loop.counts for x in leaves(n)
    ):
        return True
    if kind == "scatter":
        return nest.out.strides[across] != 1
    tensors = [leaf for leaf in _inner_leaves(nest) if isinstance(leaf, GraphTensor)]
    source = max(tensors, key=lambda tensor: tensor.footprint, default=None)
    is_long = sizes.typical(nest.inner[-1]) >= min(lanes, sizes.typical(nest.outer[-1]))
    if source is None or source.coordinates or source.strides[-1] not in (1, -1) or not is_long:
        return False
    inwards, outwards = (sum(x.strides[a] not in (0, 1, -1) for x in tensors) for a in (-1, across))
    return inwards <= outwards or nest.outer[-1] == 1


def _rows_share_an_operand(nest: LoopNest, sizes: Sizes) -> bool:
    axis = len(nest.outer) - 1
    if not nest.reduction or nest.loop.counts or not axis:
        return False
    used = _inner_leaves(nest)
    is_shared = any(x.strides[axis] and x.strides[-1] and not x.strides[axis - 1] for x in used)
    is_plain = all(isinstance(x, GraphTensor) and x.is_plain for x in used)
    return is_shared and is_plain and sizes.typical(nest.outer[axis - 1]) >= _TILE_ROWS


def _lanes(nest: LoopNest, vector_bytes: int, sizes: Sizes) -> int:
    """Return the lanes of a vector along the last outer axis."""
    axis, length = len(nest.outer) - 1, nest.outer[-1]
    widest = 1 if nest.loop.is_lookup else max(map(itemsize, nest.dtypes))
    lanes = vector_bytes // min(widest, _LANE_BYTES)
    is_dense = all(leaf.strides[axis] in (0, 1) for leaf in (nest.out, *nest.loop.leaves))
    is_long = length % lanes == 0 or sizes.typical(length) >= _NARROW_ROW_VECTORS * lanes
    return lanes if is_dense and is_long else vector_bytes // _LANE_BYTES
