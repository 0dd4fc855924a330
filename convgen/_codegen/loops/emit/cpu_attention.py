"""Emits one item of attention: a tile of queries, against all keys a block at a time.

Each lane holds one query. Keys and values are then broadcast from where they lie, and the softmax
needs no sum across lanes. It is an online softmax: each query keeps its greatest score so far, and
its totals are rescaled whenever that grows.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.stages import Stage, transpose
from convgen._codegen.ir.build import element_type
from convgen._codegen.ir.control import fold, loop, when
from convgen._codegen.ir.value import Index, Value, constant, equal, fma, minimum, negate, select
from convgen._codegen.loops.attention import BLOCK_KEYS, CpuAttention
from convgen._codegen.loops.emit.arithmetic import any_lane
from convgen._codegen.loops.emit.cpu_elements import LoopBuffers, Scalar, Vector
from convgen._codegen.loops.nest import axes_of
from convgen._codegen.mlir.elementary import exp_below_zero
from convgen._codegen.mlir.extents import live, live_point
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import Node
from convgen._problem.formula import largest
from convgen._support.integers import ceil_div

# One row of a stage: a vector for each `lanes` queries.
Row = Sequence[Value]

# The greatest score starts finite, so that a block of keys that are all masked by −∞ gives no NaN.
_LOWEST = float(np.finfo(np.float32).min)


def emit_item(plan: CpuAttention, memory: LoopBuffers, scratch: Value, item: Value) -> None:
    _AttentionItem(plan, memory, scratch, item).emit()


class _AttentionItem:
    def __init__(
        self, plan: CpuAttention, memory: LoopBuffers, scratch: Value, item: Value
    ) -> None:
        self.plan, self.memory, self.element = plan, memory, element_type("f32")
        *self.head, tile = live_point(axes_of(plan.grid), item).values()
        self.first, self.query_count = tile * plan.width, live(plan.out.shape[-2])
        self.key_count, self.depth = live(plan.key.shape[-2]), largest(plan.key.shape[-1])
        self.breadth = largest(plan.value.shape[-1])
        self.starts = range(0, plan.width, plan.lanes)
        offsets = itertools.accumulate(plan.stage_bytes[:-1], initial=0)
        self.queries, self.totals, self.scores, *self.masks = (
            Stage(Buffer.at(scratch + offset, self.element), plan.width) for offset in offsets
        )

    def emit(self) -> None:
        self._stage(self.queries, self.plan.query, 0, self.depth)
        for row in loop(0, self.breadth):
            self._put(self.totals, row, self._filled(0))
        blocks, initial = ceil_div(self.key_count, BLOCK_KEYS), self._filled(_LOWEST)
        sums = fold(0, blocks, initial + self._filled(0), self._add_block)[self.plan.vectors :]
        if self.plan.zeroes_nan:
            sums = self._without_nan(sums)
        self._store([1.0 / select(equal(self.key_count, 0), 1.0, total) for total in sums])

    def _add_block(self, block: Value, *carried: Value) -> Row:
        """Add a block of keys. Takes and returns the greatest scores, and the sums of powers."""
        old, sums = carried[: self.plan.vectors], carried[self.plan.vectors :]
        first = block * BLOCK_KEYS
        count = minimum(self.key_count - first, BLOCK_KEYS)
        for stage, mask in zip(self.masks, self.plan.masks, strict=True):
            self._stage(stage, mask, first, count)
        self._multiply_keys(first, count)
        tops = fold(0, count, old, functools.partial(self._score, first))

        def exponentiate(row: Value, *sums: Value) -> Row:
            pairs = zip(self._get(self.scores, row), tops, strict=True)
            self._put(self.scores, row, powers := [exp_below_zero(s - top) for s, top in pairs])
            return [total + power for total, power in zip(sums, powers, strict=True)]

        added = fold(0, count, self._filled(0), exponentiate)
        shrinks = [exp_below_zero(before - top) for before, top in zip(old, tops, strict=True)]
        self._multiply_values(first, count, shrinks)
        return [*tops, *map(fma, sums, shrinks, added)]

    def _multiply_keys(self, first: Index, count: Index) -> None:
        for top in loop(0, count, self.plan.rows):
            rows = [top + row for row in range(self.plan.rows)]
            keys = [first + minimum(row, count - 1) for row in rows]
            tile = self._product(
                self.queries, self.depth, self.plan.key, [(k, 0) for k in keys], (0, 1)
            )
            for row, sums in zip(rows, tile, strict=True):
                self._put(self.scores, row, sums)

    def _score(self, first: Index, row: Value, *tops: Value) -> Row:
        """Turn one key's products into scores, and return the greatest so far."""
        corner = (self.first + first * self.plan.width) * self.scores.buffer.itemsize
        stages = (Buffer.at(stage.buffer.address - corner, self.element) for stage in self.masks)
        memory = LoopBuffers([*self.memory.buffers, *stages], self.memory.arithmetic)
        scores = []
        for start, product in zip(self.starts, self._get(self.scores, row), strict=True):
            point, lanes = [*self.head, self.first + start, first + row], self.plan.lanes
            queries = Vector(memory, point, len(self.head), lanes, lanes)
            scores.append(queries.computed(self.plan.score, [product]))
        self._put(self.scores, row, scores)
        return [select(new > top, new, top) for new, top in zip(scores, tops, strict=True)]

    def _multiply_values(self, first: Index, count: Index, shrinks: Row) -> None:
        """Add the weighted values to the totals, in tiles of two heights that cover them evenly."""
        tiles = ceil_div(self.breadth, self.plan.rows)
        short, tall_tiles = divmod(self.breadth, tiles)
        middle = tall_tiles * (short + 1)
        for start, end, height in (0, middle, short + 1), (middle, self.breadth, short):
            for top in loop(start, end, height):
                rows = [top + row for row in range(height)]
                tile = self._product(
                    self.scores, count, self.plan.value, [(first, e) for e in rows], (1, 0)
                )
                for row, sums in zip(rows, tile, strict=True):
                    self._put(
                        self.totals, row, [*map(fma, self._get(self.totals, row), shrinks, sums)]
                    )

    def _product(
        self,
        stage: Stage,
        count: Index,
        tensor: GraphTensor,
        starts: Sequence[tuple[Index, Index]],
        step: tuple[int, int],
    ) -> list[Row]:
        """Sum a tile over a stage's rows. Each tile row reads `tensor` from a start, by `step`."""
        vectors = self.plan.vectors

        def add_row(row: Value, *sums: Value) -> Row:
            factors = [
                self._element(tensor, i + row * step[0], j + row * step[1]) for i, j in starts
            ]
            pairs = itertools.product(factors, self._get(stage, row))
            return [fma(a, b, total) for (a, b), total in zip(pairs, sums, strict=True)]

        sums = fold(0, count, self._filled(0) * len(starts), add_row)
        return [sums[start : start + vectors] for start in range(0, len(sums), vectors)]

    def _without_nan(self, sums: Row) -> list[Value]:
        """Give weights of 0 to the queries whose softmax is NaN. A NaN in a value still shows."""
        is_lost = [negate(total > 0.0) for total in sums]
        with when(any_lane(functools.reduce(lambda a, b: a | b, is_lost))):  # type: ignore[arg-type]
            for row in loop(0, self.breadth):

                def add(key: Value, zero: Value, row: Index = row) -> Row:
                    return [fma(self._element(self.plan.value, key, row), 0.0, zero)]

                (zero,) = fold(0, self.key_count, self._filled(0)[:1], add)
                pairs = zip(is_lost, self._get(self.totals, row), strict=True)
                self._put(self.totals, row, [select(lost, zero, total) for lost, total in pairs])
        return [select(lost, 1.0, total) for lost, total in zip(is_lost, sums, strict=True)]

    def _stage(self, stage: Stage, tree: Node, first: Index, count: Index) -> None:
        """Compute `count` columns for each query, and transpose them so that queries are lanes."""
        lanes = self.plan.lanes
        for start in loop(0, self.plan.width, lanes):
            queries = [minimum(self.first + start + n, self.query_count - 1) for n in range(lanes)]
            for column in loop(0, count, lanes):
                rows = (
                    self._along(query, first + column, _left(count, column, lanes))
                    for query in queries
                )
                for row, vector in enumerate(transpose([row.computed(tree) for row in rows])):
                    stage.store(vector, column + row, start)

    def _store(self, shares: Row) -> None:
        lanes = self.plan.lanes
        for row in loop(0, self.breadth):
            pairs = zip(self._get(self.totals, row), shares, strict=True)
            self._put(self.totals, row, [total * share for total, share in pairs])
        for start in loop(0, self.plan.width, lanes):
            for column in loop(0, self.breadth, lanes):
                square = [self.totals.load(column + row, start, lanes) for row in range(lanes)]
                for lane, vector in enumerate(transpose(square)):
                    with when((query := self.first + start + lane) < self.query_count):
                        self._along(query, column, _left(self.breadth, column, lanes)).store(
                            self.plan.out, vector
                        )

    def _along(self, query: Index, column: Index, left: Index) -> Vector:
        """Return a vector in one query's row, of which `left` columns remain."""
        point = [*self.head, query, column]
        return Vector(self.memory, point, len(point) - 1, self.plan.lanes, left)

    def _element(self, tensor: GraphTensor, row: Index, column: Index) -> Value:
        return (
            Scalar(self.memory, [*self.head, row, column]).load(tensor).broadcast(self.plan.lanes)
        )

    def _filled(self, number: float) -> list[Value]:
        return [constant(number, self.element, self.plan.lanes)] * self.plan.vectors

    def _get(self, stage: Stage, row: Index) -> Row:
        return [stage.load(row, start, self.plan.lanes) for start in self.starts]

    def _put(self, stage: Stage, row: Index, values: Row) -> None:
        for start, value in zip(self.starts, values, strict=True):
            stage.store(value, row, start)


def _left(count: Index, column: Index, lanes: int) -> Index:
    """Return how many of `count` columns a vector that starts at `column` may take."""
    return lanes if isinstance(count, int) and count % lanes == 0 else count - column
