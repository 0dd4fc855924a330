"""Emits the loops of direct convolution, of stencils, of dot products and of GEMV."""

import math
from dataclasses import replace

from convgen._codegen.core.view import Affine, Axis, extent, flatten
from convgen._codegen.cpu.emit.frame import Frame, emit_item
from convgen._codegen.cpu.emit.halo import HaloBlock
from convgen._codegen.cpu.emit.multiply import Factor, multiply
from convgen._codegen.cpu.emit.panels import Panels
from convgen._codegen.cpu.emit.prefetch import WHOLE, prefetch_result
from convgen._codegen.cpu.emit.ranges import IndexRange
from convgen._codegen.cpu.emit.stages import (
    Stage,
    fill,
    store_result_tile,
    store_stage,
    sum_of_each,
)
from convgen._codegen.cpu.emit.tensors import Point
from convgen._codegen.cpu.methods.direct.convolution import DirectStep
from convgen._codegen.cpu.methods.direct.dots import DotsStep
from convgen._codegen.cpu.methods.direct.gemv import GemvStep
from convgen._codegen.cpu.methods.direct.stencil import StencilStep
from convgen._codegen.ir.control import loop, when
from convgen._codegen.ir.value import Index, equal, minimum, multiply_add
from convgen._codegen.mlir.extents import live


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

    result = frame.result(part.out, part.broadcasts, split)
    lattices, interval = step.rows.lattice, IndexRange.whole(s.data_channel)
    for lattice in loop(0, lattices.extent):
        if step.rows.row_taps % lattices.extent:  # a tap of zero would spread a NaN
            counts[s.taps[-1]] = (step.rows.row_taps - lattice - 1) // lattices.extent + 1
        for channels in interval.split(split, step.choice.split_k).blocks(step.depth):
            for number, at in block.data_rows():
                stage, at = data.corner(number * step.depth, 0), at | group | {lattices: lattice}
                fill(stage, source, at, channels, block.covered[-1], step.rows.data.transposed)
            ks = replace(channels, start=lattice * interval.most + channels.start).by(s.taps)
            panels = Panels.packed(frame, step.packed, group, ks, results)
            lhs = panels.first.factor(k, tile_m.index * panels.distance + row.index)
            with multiply(tiling, lhs, rhs, counts | {channel: channels.count}) as (indices, tile):
                *steps, j, i = indices
                kept = sums.corner(block.row(steps)[0] * step.channels + i * row.extent, j * width)
                kept.store_tile(kept.accumulate(tile, channels.is_first & equal(lattice, 0)))

    for number, at in block.rows():
        stage = sums.corner(number * step.channels, 0)
        store_stage(stage, result, at | group, results, block.ranges[-1], step.rows.out.transposed)


@emit_item.register
def stencil(step: StencilStep, frame: Frame, item: Point) -> None:
    halo, s, tiling, part = step.halo, step.halo.sliding, step.tiling, step.halo.part
    *planes, tile_m, tile_n, phase = tiling.tiles
    (height, width, _), beside = step.choice.tile, extent(step.interleaved)
    block = HaloBlock(halo, item)
    group = {} if step.interleaved else {s.group: item[s.group]}

    taps = [tap.index for tap in s.taps]
    tap = flatten(taps, [kernel_axis.extent for kernel_axis in s.taps])
    weights, all_taps = (
        Stage(frame.stages["filter"], phase.extent * width),
        IndexRange.whole(*s.taps),
    )
    if step.interleaved:
        pixels = IndexRange.whole(Axis("pixel", step.period), s.group)
        fill(weights, frame.tensor(part.rhs), {}, all_taps, pixels)
        rhs = weights.factor(tap, phase.index * width + tiling.column)
    else:
        fill(weights, frame.tensor(part.rhs), group, IndexRange.whole(), all_taps)
        rhs = weights.factor(Affine(), tap)

    data, source = Stage(frame.stages["data"], step.pitch), frame.tensor(halo.view)
    source = replace(source, ahead=live(halo.view.offset[halo.axes[-2]]))
    for number, at in block.data_rows():
        row = block.covered[-1].by(step.interleaved)
        fill(data.corner(number, 0), source, at | group, IndexRange.whole(), row)
    y = tile_m.index * height + tiling.registers[0].index
    *met, x = halo.met([*(axis.index for axis in planes), y, Affine()], taps)
    column = (tile_n.index * phase.extent + phase.index) * width + tiling.column
    lhs = data.factor(flatten(met, halo.shape[:-1]), x * beside + column)

    result, sums = frame.result(part.out, part.broadcasts), Stage(frame.stages["sums"], width)
    ys, xs = block.ranges[-2], block.ranges[-1].by(step.interleaved)
    counts = block.counts | {tile_m: ys.pieces(height), tile_n: xs.pieces(phase.extent * width)}
    with multiply(tiling, lhs, rhs, counts) as ((*steps, i, j, p), tile):
        at, number = block.row([*steps, 0])[1] | group, j * phase.extent + p
        with when(phase.extent == 1 or number * width < xs.count):
            rows, columns = ys.piece(i, height), xs.piece(number, width)
            store_result_tile(tile, sums, True, result, at, rows, columns)
            prefetch_result(WHOLE, result, at, ys.beyond(i + 1, height), xs.beyond(number, width))


@emit_item.register
def dots(step: DotsStep, frame: Frame, item: Point) -> None:
    halo, s, tiling, part = step.halo, step.halo.sliding, step.tiling, step.halo.part
    (*outer, tile_m, tile_n), (row, lane) = tiling.tiles, tiling.registers
    block, group = HaloBlock(halo, item), {s.group: item[s.group]}
    results, channels = IndexRange.whole(*part.n), IndexRange.whole(s.data_channel)

    weights = Stage(frame.stages["filter"], part.shape[2])
    fill(weights, frame.tensor(part.rhs), group, results, IndexRange.whole(*s.taps, s.data_channel))
    data, source = Stage(frame.stages["data"], step.depth), frame.tensor(halo.view)
    source = replace(source, ahead=live(halo.view.offset[halo.axes[-2:][0]]))
    for number, at in block.data_rows():
        fill(
            data.corner(number * halo.shape[-1], 0), source, at | group, block.covered[-1], channels
        )

    taps, channel = [tap.index for tap in s.taps], tiling.reductions[-1].index * lane.extent
    positions = [*(axis.index for axis in outer), tile_m.index * row.extent + row.index]
    channel += lane.index
    lhs = data.factor(flatten(halo.met(positions, taps), halo.shape), channel)
    k = flatten([*taps, channel], [*(tap.extent for tap in s.taps), step.depth])
    rhs = weights.factor(tile_n.index, k)

    result, xs = frame.result(part.out, part.broadcasts), block.ranges[-1]
    counts = block.counts | {tile_m: xs.pieces(row.extent)}
    with multiply(tiling, lhs, rhs, counts) as ((*steps, i, j), tile):
        run = xs.piece(i, row.extent)
        point = block.row(steps)[1] | group | results.point(j) | run.point(0)
        result.store(sum_of_each(list(tile.values())), point, s.positions[-1], run.count)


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
