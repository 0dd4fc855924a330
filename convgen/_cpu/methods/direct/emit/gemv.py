"""The loop nest of a matrix times a few vectors."""

import math

from convgen._core.view import Affine, extent
from convgen._cpu.emit.frame import Frame, emit_item
from convgen._cpu.emit.multiply import Factor, multiply
from convgen._cpu.emit.ranges import IndexRange
from convgen._cpu.emit.stages import Stage
from convgen._cpu.emit.tensors import Point
from convgen._cpu.methods.direct.gemv import GemvStep
from convgen._ir.control import loop
from convgen._ir.value import Index, minimum, multiply_add


@emit_item.register
def gemv(step: GemvStep, frame: Frame, item: Point) -> None:
    c, tiling, lanes = step.contraction, step.tiling, frame.lanes
    (tile,), (row, column, lane), (k,) = tiling.tiles, tiling.registers, tiling.reductions
    batch, split, down = step.grid
    (m,), (n,), (depth,), at = c.m, c.n, c.k, {batch: item[batch]}
    rows = IndexRange.whole(m).piece(item[down], step.rows)
    top = minimum(rows.start, m.extent - step.rows)
    interval = IndexRange.whole(depth).split(item[split], step.choice.split_k)
    sums, along = Stage(frame.stages["sums"], n.extent * lanes), k.index * lanes + lane.index

    def operand(name: str, first: Index, line: Affine, start: Index) -> Factor:
        matrix = step.matrices[name]
        assert matrix.spacing is not None
        tensor = frame.tensor(matrix.view).in_steps_of(depth, math.gcd(interval.grain, lanes))
        whole = Stage(tensor.buffer, matrix.spacing, tensor.offset(at))
        return whole.corner(first, start).factor(line, along)

    steps = IndexRange((k,), 0, interval.count // lanes, extent(c.k) // lanes)
    for piece in steps.blocks(k.extent):
        start = interval.start + piece.start * lanes
        lhs = operand("lhs", top, tile.index * row.extent + row.index, start)
        rhs = operand("rhs", 0, column.index, start)
        with multiply(tiling, lhs, rhs, {k: piece.count}) as ((i,), tile_sums):
            kept = sums.corner(i * row.extent, 0)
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
