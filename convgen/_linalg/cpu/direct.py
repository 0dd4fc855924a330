"""The loop nest of the direct method."""

from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.halo import HaloBlock, pitches
from convgen._linalg.cpu.multiply import multiply
from convgen._linalg.cpu.panels import Panels
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage, drain, fill
from convgen._linalg.cpu.tensors import Point
from convgen._plan.cpu.direct import RowProducts
from convgen._plan.view import extent


def row_products(frame: Frame, step: RowProducts, item: Point) -> None:
    s, tiling, part, split = step.rows.sliding, step.tiling, step.rows.part, item[step.grid[0]]
    (*outer, tile_n, tile_m), (row, vector, lane), channel = (
        tiling.tiles,
        tiling.registers,
        tiling.reductions[0],
    )
    block, group, width = HaloBlock(step.halo, item), {s.group: item[s.group]}, step.choice.tile[1]
    results = Span.whole(*part.n).piece(item[step.grid[-1]], step.channels)
    data, sums = (
        Stage(frame.stages["data"], step.pitch),
        Stage(frame.stages["sums"], step.sums_pitch),
    )

    per_position, per_tap = block.slides(
        [*pitches(step.halo.shape[:-1], step.depth * step.pitch), 1]
    )
    in_data = dict(zip((*outer, *s.taps), (*per_position[:-1], *per_tap), strict=True))
    rhs = data.factor(in_data | {tile_n: width, channel: step.pitch, vector: lane.extent, lane: 1})
    reduced = (channel, *s.taps)
    in_weights = dict(
        zip(reduced, pitches([axis.extent for axis in reduced], row.extent), strict=True)
    )
    counts = {axis: span.count for axis, span in zip(outer, block.spans, strict=False)}
    counts |= {tile_n: block.spans[-1].pieces(width), tile_m: results.pieces(row.extent)}

    interval = Span.whole(s.data_channel).split(split, step.choice.split_k)
    source = frame.tensor(step.rows.data.view)
    for channels, first, _ in interval.blocks(step.depth, most=step.interval):
        for number, at in block.data_rows():
            stage = data.corner(number * step.depth, 0)
            fill(stage, source, at | group, channels, block.covered[-1], step.rows.data.transposed)
        ks = Span(reduced, channels.start * extent(s.taps), channels.count * extent(s.taps))
        panels = Panels.packed(frame, step.packed, group, ks, results)
        lhs = panels.first.factor({tile_m: panels.distance, row: 1} | in_weights)
        with multiply(tiling, lhs, rhs, counts | {channel: channels.count}) as (
            (*steps, j, i),
            tile,
        ):
            kept = sums.corner(block.row(steps)[0] * step.channels + i * row.extent, j * width)
            kept.store_tile(kept.accumulate(tile, first))

    result = frame.result(part.out, part.channel, split)
    for number, at in block.rows():
        stage = sums.corner(number * step.channels, 0)
        drain(stage, result, at | group, results, block.spans[-1], step.rows.out.transposed)
