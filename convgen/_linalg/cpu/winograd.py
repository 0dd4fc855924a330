"""The loop nest of fused Winograd."""

from convgen._ir.control import fold, loop, when
from convgen._ir.value import Index, Value, fma, select
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.multiply import multiply
from convgen._linalg.cpu.patches import Planes, transform_in, transform_out
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage
from convgen._linalg.cpu.tensors import Point
from convgen._plan.cpu.method import MAX_RUN
from convgen._plan.cpu.patches import Tiled
from convgen._plan.cpu.winograd import PointProducts, TransformFilter
from convgen._plan.view import Axis, extent


def transform_filter(frame: Frame, step: TransformFilter, item: Point) -> None:
    c, (group, k_block, panel) = step.tiled.contraction, step.grid
    ks = Span.whole(*c.k).piece(item[k_block], step.depth)
    columns = Span.whole(*c.n).piece(item[panel], step.width)
    planes = _packed(frame, step, item, ks, columns)
    transform_in(frame, step.tiled.rhs, planes, {group: item[group]}, ks, columns)


def point_products(frame: Frame, step: PointProducts, item: Point) -> None:
    t, c, tiling, (split, group, across, down) = (
        step.tiled,
        step.tiled.contraction,
        step.tiling,
        step.grid,
    )
    (point, tile_m), (row, vector, lane), (k,) = tiling.tiles, tiling.registers, tiling.reductions
    at, width = {group: item[group]}, step.choice.tile[1]
    rows = Span.whole(*c.m).piece(item[down], step.block[0])
    columns = Span.whole(*c.n).piece(item[across], step.block[1])
    interval = Span.whole(*c.k).split(item[split], step.choice.split_k)
    result = frame.result(t.out.view, c.channel, item[split])
    left, right, sums = (
        Planes(Stage(frame.stages[name], pitch), step.planes[name])
        for name, pitch in (("lhs", step.lhs_pitch), ("rhs", width), ("sums", width))
    )
    per_row, per_k = (step.lhs_pitch, 1) if t.lhs_by_rows else (1, step.lhs_pitch)
    lhs = left.first.factor(
        {point: left.distance, tile_m: row.extent * per_row, row: per_row, k: per_k}
    )

    def redo(where: Point, axis: Axis, count: Index) -> Value:
        return _direct_sum(frame, t, interval, where, axis, count)

    for ks, first, last in interval.blocks(k.extent, most=step.interval):
        transform_in(frame, t.lhs, left, at, *((rows, ks) if t.lhs_by_rows else (ks, rows)))
        for number in loop(0, columns.pieces(width)):
            panel = columns.piece(number, width)
            if step.packed:
                right = _packed(frame, step.packed, at, ks, panel)
            else:
                transform_in(frame, t.rhs, right, at, ks, panel)
            rhs = right.first.factor(
                {point: right.distance, k: width, vector: lane.extent, lane: 1}
            )
            own = sums.first.corner(0, number * t.points * sums.distance if step.keeps_block else 0)
            counts = {tile_m: rows.pieces(row.extent), k: ks.count}
            with multiply(tiling, lhs, rhs, counts) as ((p, i), tile):
                kept = own.corner(i * row.extent, p * sums.distance)
                kept.store_tile(kept.accumulate(tile, first))
            with when(last):
                transform_out(
                    frame, t.out, Planes(own, sums.distance), result, at, rows, panel, redo
                )


def _packed(frame: Frame, step: TransformFilter, at: Point, ks: Span, columns: Span) -> Planes:
    group, k_block, panel = step.grid
    number = (
        at[group] * k_block.extent + ks.start // step.depth
    ) * panel.extent + columns.start // step.width
    start = step.start + number * step.tiled.points * step.plane
    return Planes(Stage(frame.buffers["packed"], step.width, start), step.plane)


def _direct_sum(
    frame: Frame, t: Tiled, interval: Span, where: Point, axis: Axis, count: Index
) -> Value:
    """One vector of the result with no transform, so that a NaN reaches only its own windows."""
    c, inner = t.contraction, extent(t.summed)
    lhs, rhs = frame.tensor(c.lhs), frame.tensor(c.rhs)
    terms = Span(c.k + t.summed, interval.start * inner, interval.count * inner)

    def add_block(number: Value, total: Value) -> list[Value]:
        block = terms.piece(number, MAX_RUN)

        def add_term(i: Value, partial: Value) -> list[Value]:
            point = {**where, **block.point(i)}
            inside = lhs.holds(point, axis, 1)
            a = lhs.buffer.scalar(select(inside, lhs.offset(point), 0))
            return [select(inside, fma(a, rhs.load(point, axis, count), partial), partial)]

        return [total + fold(0, block.count, [frame.zeros()], add_term)[0]]

    return fold(0, terms.pieces(MAX_RUN), [frame.zeros()], add_block)[0]
