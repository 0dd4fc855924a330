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
    (*_, split, down), (m,), (n,), at = step.grid, c.m, c.n, {axis: item[axis] for axis in c.batch}
    rows = Span.whole(m).piece(item[down], step.rows)
    top = minimum(rows.start, extent(c.m) - step.rows)
    matrix = frame.in_place(Matrix(step.machine, c.lhs, c.m, c.k), at).corner(top, 0)
    vectors = frame.in_place(Matrix(step.machine, c.rhs, c.n, c.k), at)
    sums = Stage(frame.stages["sums"], n.extent * lanes)

    interval = Span.whole(*c.k).split(item[split], step.choice.split_k)
    steps = Span((k,), 0, interval.count // lanes)
    for piece, first, _ in steps.blocks(k.extent, most=extent(c.k) // lanes):
        start, along = interval.start + piece.start * lanes, {k: lanes, lane: 1}
        lhs = matrix.corner(0, start).factor(
            {tile: row.extent * matrix.pitch, row: matrix.pitch} | along
        )
        rhs = vectors.corner(0, start).factor({column: vectors.pitch} | along)
        with multiply(tiling, lhs, rhs, {k: piece.count}) as ((i,), tile_sums):
            kept = sums.corner(i * row.extent, 0)
            kept.store_tile(kept.accumulate(tile_sums, first))

    result = frame.result(c.out, c.channel, item[split])
    rest, mask = interval.start + steps.count * lanes, first_lanes(interval.count % lanes, lanes)
    for i in loop(rows.start - top, rows.start - top + rows.count):
        for j in loop(0, n.extent):
            a, b = (
                side.buffer.load(side.offset(line, rest), lanes, mask)
                for side, line in ((matrix, i), (vectors, j))
            )
            total = fma(a, b, sums.load(i, j * lanes, lanes)).reduce("add")
            result.store(total.broadcast(lanes), at | {m: top + i, n: j}, n, 1)
