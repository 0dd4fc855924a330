"""Moves blocks between tensors and stages, in vectors that follow the tensor's own layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from convgen._codegen.core.view import Affine, grain
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.multiply import Factor, Sums, Tile
from convgen._codegen.cpu.emit.ranges import IndexRange, Run
from convgen._codegen.cpu.emit.result import Result
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point, first_lanes
from convgen._codegen.ir.control import branch, loop, when
from convgen._codegen.ir.functions import Routine, routine, shared
from convgen._codegen.ir.value import Condition, Index, Value, concatenate, equal, index, minimum
from convgen._codegen.mlir.extents import live
from convgen._support.integers import divisor_below

Side = TypeVar("Side", KernelOperand, Result)

# Vectors that a fill loads before it stores them, so that the loop's own work is shared.
_BATCH = 4

# A long epilogue is applied to at most this many vectors at once. More would spill registers.
_TOGETHER = 6


@dataclass(frozen=True)
class Stage:
    """A row-major matrix in a buffer, laid out as the multiply reads it."""

    buffer: Buffer
    pitch: int
    start: Index = 0

    def offset(self, row: Index, column: Index) -> Index:
        return self.start + row * self.pitch + column

    def corner(self, row: Index, column: Index) -> Self:
        return replace(self, start=self.offset(row, column))

    def load(self, row: Index, column: Index, lanes: int) -> Value:
        return self.buffer.load(self.offset(row, column), lanes)

    def store(self, value: Value, row: Index, column: Index, count: Index | None = None) -> None:
        mask = None if count is None else first_lanes(count, value.shape[0])
        self.buffer.store(value, self.offset(row, column), mask)

    def factor(self, row: Affine, column: Affine) -> Factor:
        """Make the stage a multiply's operand, given the row and column that each point reads."""
        return Factor(self.buffer, self.start, row * self.pitch + column)

    def store_tile(self, sums: Sums) -> None:
        """Store the vectors of a register tile, which are keyed by (row, vector)."""

        def store_row(row: Index, values: list[Value]) -> None:
            for vector, value in enumerate(values):
                self.store(value, row, vector * value.shape[0])

        _by_rows("keep_row", sums, store_row)

    def accumulate(self, sums: Sums, first: Condition) -> Sums:
        """Return a register tile plus the one that is stored here, unless it is the `first`."""

        def add_row(row: Index, values: list[Value]) -> list[Value]:
            (lanes,) = values[0].shape
            return [value + self.load(row, v * lanes, lanes) for v, value in enumerate(values)]

        def added() -> list[Value]:
            return [total for row in _by_rows("add_kept_row", sums, add_row) for total in row]

        if first is True:
            return sums
        return dict(zip(sums, branch(first, lambda: list(sums.values()), added), strict=True))


def fill(
    stage: Stage,
    source: KernelOperand,
    at: Point,
    rows: IndexRange,
    columns: IndexRange,
    transposed: bool = False,
) -> None:
    """Copy a block of a tensor into a stage, with zeros outside the tensor's bounds.

    If `transposed`, the source is read down the columns, and the stage's rows are written up to a
    whole number of vectors.
    """
    with routine(f"fill_from_{source.view.tensor.partition('.')[0]}"):
        _fill(stage, at, *_coalesced(source, rows, columns, transposed), transposed)


def _fill(
    stage: Stage,
    at: Point,
    source: KernelOperand,
    rows: IndexRange,
    columns: IndexRange,
    transposed: bool,
) -> None:
    if not transposed:
        for row in loop(0, rows.count):
            point = {**at, **rows.point(row)}
            for run in columns.runs():
                _copy_run(stage.corner(row, run.position), source, point, run)
        return
    for column, points in _bands(columns, at, source.lanes):
        for run in rows.runs():
            tensor = source.in_steps_of(run.axis, run.grain)
            for step, count in run.vectors(source.lanes):
                square = [tensor.load({**p, **run.point(step)}, run.axis, count) for p in points]
                for row, vector in _first(transpose(square), count):
                    stage.store(vector, run.position + step + row, column)


def store_stage(
    stage: Stage,
    result: Result,
    at: Point,
    rows: IndexRange,
    columns: IndexRange,
    transposed: bool = False,
) -> None:
    """Store a stage of sums through the epilogue. It reads up to a vector past the ends."""
    with routine(f"store_to_{result.view.tensor}"):
        _store(stage, at, *_coalesced(result, rows, columns, transposed), transposed)


def _store(
    stage: Stage, at: Point, result: Result, rows: IndexRange, columns: IndexRange, transposed: bool
) -> None:
    lanes = result.lanes
    if not transposed:
        for row in loop(0, rows.count):
            point = {**at, **rows.point(row)}
            for run in columns.runs():
                for step, count in run.vectors(lanes):
                    sums = stage.load(row, run.position + step, lanes)
                    result.store(sums, point | run.point(step), run.axis, count)
        return
    for column in loop(0, columns.count, lanes):
        for run in rows.runs():
            for step, count in run.vectors(lanes):
                corner = stage.corner(run.position + step, column)
                square = transpose([corner.load(row, 0, lanes) for row in range(lanes)])
                columns_first = _registers(square)  # so that the epilogue's code is not repeated
                for lane in loop(0, minimum(columns.count - column, lanes)):
                    point = {**at, **columns.point(column + lane), **run.point(step)}
                    result.store(columns_first.load(lane, 0, lanes), point, run.axis, count)


def transpose(square: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors: swap the off-diagonal halves, then quarters, and so on."""
    return list(shared("transpose", _transposed)(list(square)))


def _transposed(square: Sequence[Value]) -> list[Value]:
    rows, lanes = list(square), len(square)
    for size in (lanes >> shift for shift in range(1, lanes.bit_length())):
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & size):
            a, b = rows[row], rows[row + size]
            rows[row], rows[row + size] = a.shuffle(upper, b), a.shuffle(lower, b)
    return rows


def sum_of_each(vectors: list[Value]) -> Value:
    """Return a vector whose lane i is the sum of `vectors[i]`. There is one for each lane."""
    even, odd = (range(first, 2 * len(vectors), 2) for first in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in pairs]
    return vectors[0]


def _by_rows(name: str, sums: Sums, body: Callable[[Index, list[Value]], Any]) -> list[Any]:
    """Call a routine on each row of a register tile."""
    height, vectors = (range(count + 1) for count in max(sums))
    if not isinstance(sums, Tile):
        each_row = Routine(name, body)
        return [each_row(index(row), [sums[row, v] for v in vectors]) for row in height]
    each_row = Routine(name, lambda row, whole: body(row, [whole.extract(v) for v in vectors]))
    return [each_row(index(row), sums.whole.extract(row)) for row in height]


def _registers(vectors: Sequence[Value]) -> Stage:
    """Put vectors on the stack, where a loop can index them."""
    (lanes,) = vectors[0].shape
    stage = Stage(Buffer.on_stack(len(vectors) * lanes, vectors[0].element), lanes)
    for row, vector in enumerate(vectors):
        stage.store(vector, row, 0)
    return stage


def _coalesced(
    tensor: Side, rows: IndexRange, columns: IndexRange, transposed: bool
) -> tuple[Side, IndexRange, IndexRange]:
    """Coalesce first the direction that vectors run in, so that it gets the longest runs."""
    along, across = (rows, columns) if transposed else (columns, rows)
    tensor, axes = tensor.coalesced(along.axes)
    along = along.over(axes)
    tensor, axes = tensor.coalesced(across.axes)
    across = across.over(axes)
    return (tensor, along, across) if transposed else (tensor, across, along)


def _copy_run(stage: Stage, source: KernelOperand, point: Point, run: Run) -> None:
    source = source.in_steps_of(run.axis, run.grain).for_run({**point, **run.point(0)}, run.axis)
    per_line = min(max(1, source.buffer.line // source.lanes), 2 * _BATCH)

    def copy(tensor: KernelOperand | None, unroll: bool) -> None:
        def load(number: int, step: Index, count: Index) -> Value:
            if not tensor:
                return source.outside()
            reader = replace(tensor, ahead=0) if number % per_line else tensor
            return reader.load({**point, **run.point(step)}, run.axis, count)

        for batch in run.batches(source.lanes, max(_BATCH, per_line) if unroll else 1):
            vectors = [load(number, *span) for number, span in enumerate(batch)]
            for vector, (step, count) in zip(vectors, batch, strict=True):
                stage.store(vector, 0, step, count)

    branch(
        source.holds({**point, **run.point(0)}, run.axis, run.count),
        lambda: copy(source.bounded_by(()), unroll=True),
        lambda: copy(source if source.is_bounded_along(run.axis) else None, unroll=False),
    )


def _bands(indices: IndexRange, at: Point, lanes: int) -> Iterator[tuple[Index, list[Point]]]:
    """Loop over groups of `lanes` positions. A short last group repeats its last position."""
    for first in loop(0, indices.count, lanes):
        positions = [first + lane for lane in range(lanes)]
        if indices.grain % lanes:
            positions = [minimum(position, indices.count - 1) for position in positions]
        yield first, [{**at, **indices.point(position)} for position in positions]


def _first(vectors: Sequence[Value], count: Index) -> Iterator[tuple[int, Value]]:
    """Loop over the first `count` vectors with their indices. `count` may be an IR value."""
    for number, vector in enumerate(vectors[:count] if isinstance(count, int) else vectors):
        with when(count > number):
            yield number, vector


def store_result_tile(
    sums: Sums,
    kept: Stage,
    last: Condition,
    result: Result,
    at: Point,
    rows: IndexRange,
    columns: IndexRange,
    skipped: tuple[Index, Index] = (0, 0),
) -> None:
    """After the `last` block of K store the tile's `rows` and `columns`; before it, keep the tile.

    A whole tile goes straight from its registers. A ragged one goes by way of `kept`, so that the
    code for masks is not repeated per register. Its first `skipped` (rows, columns) are not stored.
    """
    height, vectors = (count + 1 for count in max(sums))
    width = vectors * result.lanes
    joined, axes = result.coalesced(columns.axes)
    run, first = axes[-1], columns.over(axes).point(0)

    def from_registers() -> None:
        flat, row_axes = joined.coalesced(rows.axes)

        def store_row(row: Index, values: list[Value]) -> None:
            point = {**at, **rows.over(row_axes).point(row), **first}
            for v in range(0, vectors, result.vectors_per_store):
                value = concatenate(values[v : v + result.vectors_per_store])
                (lanes,), place = value.shape, point | {run: point[run] + v * result.lanes}
                flat.in_vectors_of(lanes).store(value, place, run, lanes)

        _by_rows("store_row", sums, store_row)

    def in_groups() -> None:
        flat, row_axes = joined.coalesced(rows.axes)
        widths = (divisor_below(vectors, most) for most in range(_TOGETHER, 0, -1))
        groups = ((divisor_below(height, _TOGETHER // n), n) for n in widths)
        down, across = max(groups, key=math.prod)
        merged = math.gcd(across, result.vectors_per_store)
        across, lanes = across // merged, merged * result.lanes
        kept.store_tile(sums)
        with routine("store_groups"):
            for top in loop(0, height, down):
                starts = [
                    {**at, **rows.over(row_axes).point(top + n), **first} for n in range(down)
                ]
                for left in loop(0, width, across * lanes):
                    places = [(n, left + v * lanes) for n in range(down) for v in range(across)]
                    values = [kept.load(top + n, column, lanes) for n, column in places]
                    points = [starts[n] | {run: starts[n][run] + column} for n, column in places]
                    flat.in_vectors_of(lanes).store_together(values, points, run)

    def through_stage() -> None:
        kept.store_tile(sums)
        with when(last):
            store_stage(kept.corner(*skipped), result, at, rows, columns)

    whole = last & equal(rows.count, height) & equal(columns.count, width)
    if len(axes) > 1 and grain([run]) % width:
        whole &= first[run] + width <= live(run.size)
    plain = joined.view.stride(run) == 1 and not joined.view.bounds
    branch(plain and whole, from_registers if joined.is_cheap else in_groups, through_stage)
