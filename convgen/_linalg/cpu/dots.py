"""The loop nest of a matrix times a few vectors."""

import math

from convgen._ir.control import loop
from convgen._ir.value import minimum, multiply_add
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.lookahead import Share, prefetch
from convgen._linalg.cpu.multiply import multiply
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage, fill
from convgen._linalg.cpu.tensors import Point
from convgen._plan.cpu.dots import DotProducts
from convgen._plan.view import extent


def dot_products(frame: Frame, step: DotProducts, item: Point) -> None:
    c, tiling, lanes = step.contraction, step.tiling, frame.lanes
    (tile,), (row, column, lane), (k,) = tiling.tiles, tiling.registers, tiling.reductions
    batch, split, down = step.grid
    (m,), (n,), (depth,), at = c.m, c.n, c.k, {batch: item[batch]}
    rows = Span.whole(m).piece(item[down], step.rows)
    top = minimum(rows.start, m.extent - step.rows)
    interval = Span.whole(depth).split(item[split], step.choice.split_k)
    sums, along = Stage(frame.stages["sums"], n.extent * lanes), k.index * lanes + lane.index

    def operand(name: str, lines: Span, ks: Span) -> Stage:
        matrix = step.matrices[name]
        if matrix.pitch is not None:
            return frame.in_place(matrix, at).corner(lines.start, ks.start)
        stage = Stage(frame.stages[name], step.pitch)
        fill(stage, frame.tensor(matrix.view), at, lines, ks)
        return stage

    steps = Span((k,), 0, interval.count // lanes, extent(c.k) // lanes)
    for band in Span((m,), top, step.rows, step.rows).blocks(step.band):
        for piece in steps.blocks(k.extent):
            start, grain = interval.start + piece.start * lanes, math.gcd(interval.grain, lanes)
            ks = Span(c.k, start, piece.count * lanes, piece.most * lanes, grain)
            if step.stages["lhs"]:
                below = Span((m,), band.start + step.band, step.band, step.band)
                prefetch(Share(0, 1), frame.tensor(c.lhs), at, below, ks)
            lhs = operand("lhs", band, ks).factor(tile.index * row.extent + row.index, along)
            rhs = operand("rhs", Span.whole(n), ks).factor(column.index, along)
            with multiply(tiling, lhs, rhs, {k: piece.count}) as ((i,), tile_sums):
                kept = sums.corner(band.number * step.band + i * row.extent, 0)
                kept.store_tile(kept.accumulate(tile_sums, piece.is_first))

    result, rest = frame.result(c.out, c.channel, item[split]), interval.count % lanes
    for i in loop(rows.start - top, rows.start - top + rows.count):
        for j in loop(0, n.extent):
            point, total = at | {m: top + i, n: j}, sums.load(i, j * lanes, lanes)
            if rest != 0:
                tail = point | {
                    depth: interval.start + minimum(steps.count * lanes, interval.count - 1)
                }
                a, b = (frame.tensor(side).load(tail, depth, rest) for side in (c.lhs, c.rhs))
                total = multiply_add(a, b, total)
            result.store(total.reduce("add").broadcast(lanes), point, n, 1)
