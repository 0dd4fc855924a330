"""Emits the loops of direct convolution and of GEMV."""

import math

from convgen._core.view import Affine, extent, flatten
from convgen._cpu.emit.frame import Frame, emit_item
from convgen._cpu.emit.halo import HaloBlock
from convgen._cpu.emit.multiply import Factor, multiply
from convgen._cpu.emit.panels import Panels
from convgen._cpu.emit.ranges import IndexRange
from convgen._cpu.emit.stages import Stage, fill, store_stage
from convgen._cpu.emit.tensors import Point
from convgen._cpu.methods.direct.convolution import DirectStep
from convgen._cpu.methods.direct.gemv import GemvStep
from convgen._ir.control import loop
from convgen._ir.value import Index, minimum, multiply_add


@emit_item.register
def convolution(step: DirectStep, frame: Frame, item: Point) -> None:
    halo, s, tiling, part = step.halo, step.halo.sliding, step.tiling, step.rows.part
    *outer, tile_n, tile_m = tiling.tiles
    row, channel, width = tiling.registers[0], tiling.reductions[0], step.choice.tile[1]
    block = HaloBlock(halo, item)
    split, group = item[step.grid[0]], {s.group: item[s.group]}
    results = IndexRange.whole(*part.n).piece(item[step.grid[-1]], step.channels)
    source = frame.tensor(step.rows.data.view)
    data = Stage(frame.stages["data"], step.pitch)
    sums = Stage(frame.stages["sums"], step.sums_pitch)

    taps = [tap.index for tap in s.taps]
    *met, x = halo.met(
        [*(axis.index for axis in outer), tile_n.index * width + tiling.column], taps
    )
    rhs = data.factor(flatten([*met, channel.index], [*halo.shape[:-1], step.depth]), x)
    k = flatten([channel.index, *taps], [axis.extent for axis in (channel, *s.taps)])
    counts = block.counts | {
        tile_n: block.ranges[-1].pieces(width),
        tile_m: results.pieces(row.extent),
    }

    for channels in (
        IndexRange.whole(s.data_channel).split(split, step.choice.split_k).blocks(step.depth)
    ):
        for number, at in block.data_rows():
            stage = data.corner(number * step.depth, 0)
            fill(stage, source, at | group, channels, block.covered[-1], step.rows.data.transposed)
        panels = Panels.packed(frame, step.packed, group, channels.by(s.taps), results)
        lhs = panels.first.factor(k, tile_m.index * panels.distance + row.index)
        with multiply(tiling, lhs, rhs, counts | {channel: channels.count}) as (indices, tile):
            *steps, j, i = indices
            kept = sums.corner(block.row(steps)[0] * step.channels + i * row.extent, j * width)
            kept.store_tile(kept.accumulate(tile, channels.is_first))

    result = frame.result(part.out, part.broadcasts, split)
    for number, at in block.rows():
        stage = sums.corner(number * step.channels, 0)
        store_stage(stage, result, at | group, results, block.ranges[-1], step.rows.out.transposed)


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

    result, rest = frame.result(c.out, c.broadcasts, item[split]), interval.count % lanes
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
