"""The loop nest of a matrix times a few vectors."""

from convgen._ir.control import loop
from convgen._ir.value import fma, minimum
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.multiply import multiply
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage
from convgen._linalg.cpu.tensors import Point, first_lanes
from convgen._plan.cpu.dots import DotProducts
from convgen._plan.cpu.matrix import Matrix
from convgen._plan.view import extent


def dot_products(frame: Frame, step: DotProducts, item: Point) -> None:
    c, tiling, lanes = step.contraction, step.tiling, frame.lanes
    (tile,), (row, column, lane), (k,) = tiling.tiles, tiling.registers, tiling.reductions
    batch, split, down = step.grid
    (m,), (n,), at = c.m, c.n, {batch: item[batch]}
    rows = Span.whole(m).piece(item[down], step.rows)
    top = minimum(rows.start, m.extent - step.rows)
    interval = Span.whole(*c.k).split(item[split], step.choice.split_k)
    matrix = frame.in_place(Matrix(step.machine, c.lhs, c.m, c.k), at).corner(top, interval.start)
    vectors = frame.in_place(Matrix(step.machine, c.rhs, c.n, c.k), at).corner(0, interval.start)
    sums = Stage(frame.stages["sums"], n.extent * lanes)

    lhs = matrix.factor(tile.index * row.extent + row.index, k.index * lanes + lane.index)
    rhs = vectors.factor(column.index, k.index * lanes + lane.index)
    steps = Span((k,), 0, interval.count // lanes, extent(c.k) // lanes)
    for piece in steps.blocks(k.extent):
        factors = lhs.advanced(k, piece.start), rhs.advanced(k, piece.start)
        with multiply(tiling, *factors, {k: piece.count}) as ((i,), tile_sums):
            kept = sums.corner(i * row.extent, 0)
            kept.store_tile(kept.accumulate(tile_sums, piece.is_first))

    result = frame.result(c.out, c.channel, item[split])
    rest, mask = steps.count * lanes, first_lanes(interval.count % lanes, lanes)
    for i in loop(rows.start - top, rows.start - top + rows.count):
        for j in loop(0, n.extent):
            a = matrix.buffer.load(matrix.offset(i, rest), lanes, mask)
            b = vectors.buffer.load(vectors.offset(j, rest), lanes, mask)
            total = fma(a, b, sums.load(i, j * lanes, lanes)).reduce("add")
            result.store(total.broadcast(lanes), at | {m: top + i, n: j}, n, 1)
