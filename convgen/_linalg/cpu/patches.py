"""Winograd's transforms as fills and drains: a patch of a tensor against a vector per point."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from convgen._ir.control import branch, loop
from convgen._ir.value import Index, Value, negate
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.lookahead import Share, prefetch
from convgen._linalg.cpu.multiply import Factor
from convgen._linalg.cpu.spans import Run, Span
from convgen._linalg.cpu.stages import Stage, drain, fill
from convgen._linalg.cpu.tensors import Point, Result, first_lanes
from convgen._linalg.cpu.transforms import Patch, multiply_line, transform, transposed
from convgen._plan.cpu.patches import STRIP_TILES, Patches
from convgen._plan.cpu.toom_cook import Rows
from convgen._plan.view import Affine, Axis, flatten, unflatten

Local = Sequence[Index]


@dataclass(frozen=True)
class Planes:
    """A matrix per point of the transforms, `distance` apart."""

    first: Stage
    distance: int

    def at(self, point: Index) -> Stage:
        return self.first.corner(0, point * self.distance)

    def factor(self, point: Axis, row: Affine, column: Affine) -> Factor:
        return self.first.factor(row, point.index * self.distance + column)


def look_ahead(
    share: Share, frame: Frame, patches: Patches, at: Point, rows: Span, columns: Span
) -> None:
    """Prefetch a block's patches, less the part of each that an earlier tile covers too."""
    fresh = zip(patches.local, patches.fresh, strict=True)
    local = (Span((axis,), axis.extent - count, count, count) for axis, count in fresh)
    prefetch(share, frame.tensor(patches.view), at, rows, *local, columns)


def transform_in(
    frame: Frame, patches: Patches, planes: Planes, at: Point, rows: Span, columns: Span
) -> None:
    """planes[point][row, column] = the transform of the patch at (row, column)."""
    source, lanes = frame.tensor(patches.view), frame.lanes
    points = [len(matrix) for matrix in patches.matrices]

    def emit(read: Callable[[Local], Value], row: Index, column: Index) -> None:
        shape = [axis.extent for axis in patches.local]
        for point, value in _transformed(read, shape, patches.matrices):
            planes.at(flatten(point, points)).store(value, row, column)

    if patches.is_strided and patches.slide:
        for strip in _strips(frame, patches, at, rows, columns):
            for stage, point in strip.lines():
                fill(
                    stage,
                    replace(source, view=patches.strip[0]),
                    point,
                    strip.along,
                    strip.lanes,
                    True,
                )
            for tile in loop(0, strip.tiles.count):
                emit(
                    lambda local: strip.place(tile, local).load(0, 0, lanes),
                    strip.tiles.position + tile,
                    strip.column,
                )
        return
    for row, column, point, axis, count in _vectors(at, rows, columns, lanes):
        emit(
            lambda local: source.load(
                point | dict(zip(patches.local, local, strict=True)), axis, count
            ),
            row,
            column,
        )


def transform_out(
    frame: Frame,
    patches: Patches,
    planes: Planes,
    result: Result,
    at: Point,
    rows: Span,
    columns: Span,
    redo: Callable[[Point, Axis, Index], Value],
) -> None:
    """The inverse, into the result. Where a sum is not finite, `redo` gives its patch's vectors."""
    lanes, points = frame.lanes, [len(matrix) for matrix in patches.matrices]
    matrices = [transposed(matrix) for matrix in patches.matrices]

    def emit(
        write: Callable[[Value, Local], None],
        row: Index,
        column: Index,
        point: dict[Axis, Index],
        axis: Axis,
        count: Index,
    ) -> None:
        def read(local: Sequence[int]) -> Value:
            return planes.at(flatten(local, points)).load(row, column, lanes)

        def from_transform() -> None:
            for local, value in sums.items():
                write(value, local)

        def directly() -> None:
            for number in loop(0, patches.size):
                local = unflatten(patches.local, number)
                write(redo(point | local, axis, count), list(local.values()))

        sums = dict(_transformed(read, points, matrices))
        branch(_any_not_finite(list(sums.values()), count), directly, from_transform)

    if patches.slide and (patches.is_strided or not result.is_cheap):
        view, _ = patches.strip
        joined = replace(result, out=replace(result.out, view=view))
        for strip in _strips(frame, patches, at, rows, columns):
            for tile in loop(0, strip.tiles.count):
                point = strip.at | strip.tiles.point(tile) | strip.lanes.point(0)
                emit(
                    lambda value, local: strip.place(tile, local).store(value, 0, 0),
                    strip.tiles.position + tile,
                    strip.column,
                    point,
                    strip.lanes.axes[0],
                    strip.lanes.count,
                )
            for stage, point in strip.lines():
                drain(stage, joined, point, strip.along, strip.lanes, patches.is_strided)
        return
    for row, column, point, axis, count in _vectors(at, rows, columns, lanes):
        emit(
            lambda value, local: result.store(
                value, point | dict(zip(patches.local, local, strict=True)), axis, count
            ),
            row,
            column,
            point,
            axis,
            count,
        )


def _transformed(
    read: Callable[[tuple[int, ...]], Value], shape: Sequence[int], matrices: Sequence[Rows]
) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Reads slice by slice and yields line by line, so that few vectors are alive at once."""
    patch: Patch = {}
    for first in range(shape[0]):
        part = {
            (first, *rest): read((first, *rest))
            for rest in itertools.product(*map(range, shape[1:]))
        }
        for axis in reversed(range(1, len(shape))):
            part = transform(part, matrices, axis)
        patch |= part
    for _, *rest in (at for at in patch if at[0] == 0):
        line = multiply_line(matrices[0], [patch[(i, *rest)] for i in range(shape[0])])
        yield from (((i, *rest), value) for i, value in enumerate(line))


def _any_not_finite(vectors: list[Value], count: Index) -> Value:
    """A NaN or an infinity survives any sum. A sum that only overflows costs a needless redo."""
    while len(vectors) > 1:
        vectors = [*vectors[2:], vectors[0] + vectors[1]]
    spoiled = negate(abs(vectors[0]) < math.inf)
    assert isinstance(spoiled, Value)
    mask = first_lanes(count, spoiled.shape[0])
    return (spoiled if mask is None else spoiled & mask).reduce("or")


def _vectors(
    at: Point, rows: Span, columns: Span, lanes: int
) -> Iterator[tuple[Index, Index, dict[Axis, Index], Axis, Index]]:
    """A loop over a block's vectors: their row and column, first point, axis and lanes in use."""
    for row in loop(0, rows.count):
        point = {**at, **rows.point(row)}
        for run in columns.runs():
            for step, count in run.masked_vectors(lanes):
                yield row, run.position + step, point | run.point(step), run.axis, count


@dataclass(frozen=True)
class _Strip:
    """One vector of channels of some neighbouring tiles, staged as [line, position, lane].

    Channels-first tensors are transposed through it, a whole row of tiles at a time.
    """

    patches: Patches
    stage: Stage
    length: int
    at: dict[Axis, Index]
    tiles: Run
    lanes: Span
    column: Index

    @property
    def along(self) -> Span:
        slide, reach = self.patches.slide, self.patches.local[-1].extent
        count = (self.tiles.count - 1) * slide + reach
        return Span((self.patches.strip[1],), self.tiles.first * slide, count, self.length)

    def lines(self) -> Iterator[tuple[Stage, Point]]:
        outer = Span.whole(*self.patches.local[:-1])
        for line in loop(0, outer.count):
            yield (
                self.stage.corner(line * self.length, 0),
                self.at | self.tiles.outer | outer.point(line),
            )

    def place(self, tile: Index, local: Local) -> Stage:
        line = flatten(local[:-1], [axis.extent for axis in self.patches.local[:-1]])
        return self.stage.corner(line * self.length + tile * self.patches.slide + local[-1], 0)


def _strips(
    frame: Frame, patches: Patches, at: Point, rows: Span, columns: Span
) -> Iterator[_Strip]:
    stage = Stage(frame.stages["strip"], frame.lanes)
    for run in columns.runs():
        for step, count in run.masked_vectors(frame.lanes):
            lanes = Span(
                (run.axis,), run.first + step, count, frame.lanes, math.gcd(run.grain, frame.lanes)
            )
            for tiles in rows.runs():
                for piece in loop(0, (tiles.count + (STRIP_TILES - 1)) // STRIP_TILES):
                    some = tiles.piece(piece, STRIP_TILES)
                    yield _Strip(
                        patches,
                        stage,
                        patches.strip_length(STRIP_TILES),
                        {**at, **run.outer},
                        some,
                        lanes,
                        run.position + step,
                    )
