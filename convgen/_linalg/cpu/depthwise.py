"""The loop nests of depthwise and narrow-group convolutions."""

from convgen._ir.control import loop
from convgen._ir.value import Index
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.halo import HaloBlock, pitches
from convgen._linalg.cpu.multiply import multiply
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage, drain, fill
from convgen._linalg.cpu.tensors import Point
from convgen._linalg.cpu.tiles import finish_tile
from convgen._plan.cpu.depthwise import Correlate, HaloStep, PackFilter, Slide
from convgen._plan.view import extent, round_up, unflatten


def pack_filter(frame: Frame, step: PackFilter, item: Point) -> None:
    taps, vector = step.lanes.filter, item[step.grid[0]]
    columns = Span.whole(*taps.columns).piece(vector, step.lanes.used)
    rows = Span.whole(*taps.rows)
    fill(_packed(frame, step, vector), frame.tensor(taps.view), {}, rows, columns, taps.transposed)


def slide(frame: Frame, step: Slide, item: Point) -> None:
    s, tiling, part = step.halo.sliding, step.tiling, step.lanes.part
    (*outer, tile, phase, vector), (row, _, lane), (window,) = (
        tiling.tiles,
        tiling.registers,
        tiling.window,
    )
    block, channels = HaloBlock(step.halo, item), _Channels(frame, step, item)
    data = channels.stage_data(block)
    weights = _packed(frame, step.packed, channels.first)
    result, sums = (
        frame.result(part.out, part.channel),
        Stage(frame.stages["sums"], step.plain_pitch),
    )

    per_position, per_tap = block.slides(pitches(step.halo.shape, step.pitch))
    reduced = (*tiling.reductions, window)
    in_data = dict(
        zip(
            reduced,
            (*per_tap[:-1], per_tap[-1] * window.extent, lane.extent, per_tap[-1]),
            strict=True,
        )
    )
    *taps, last, channel = pitches(
        [*(tap.extent for tap in s.taps), s.data_channel.extent], lane.extent
    )
    in_weights = dict(zip(reduced, (*taps, last * window.extent, channel, last), strict=True))
    per_phase = extent((*s.taps, s.data_channel)) * lane.extent
    data_strides = dict(zip(outer, per_position, strict=False))
    data_strides |= {
        tile: per_position[-1] * row.extent,
        vector: s.data_channel.extent * lane.extent,
        row: per_position[-1],
    }
    weight_strides = {phase: per_phase, vector: per_phase * phase.extent}
    counts = {axis: span.count for axis, span in zip(outer, block.spans, strict=False)}
    counts |= {tile: block.spans[-1].pieces(row.extent), vector: channels.count}

    def kept(number: Index, which: Index) -> Stage:
        return sums.corner((number * phase.extent + which) * step.halo.block[-1], 0)

    cut, whole = step.cut
    for piece, first, final in Span.whole(whole).blocks(cut.extent):
        lhs = data.corner(0, piece.start * in_data[cut]).factor(data_strides | in_data | {lane: 1})
        rhs = weights.corner(0, piece.start * in_weights[cut]).factor(
            weight_strides | in_weights | {lane: 1}
        )
        with multiply(tiling, lhs, rhs, counts | {cut: piece.count}) as (
            (*steps, i, p, v),
            tile_sums,
        ):
            number, at = block.row(steps)
            place = (
                kept(number, p).corner(i * row.extent, v * lane.extent)
                if step.keeps_block
                else sums
            )
            tile_sums = place.accumulate(tile_sums, first)
            if step.lanes.plain.transposed:
                place.store_tile(tile_sums)
            else:
                xs = block.spans[-1].piece(i, row.extent)
                finish_tile(
                    tile_sums,
                    place,
                    final,
                    result,
                    at | unflatten(s.phases, p),
                    xs,
                    channels.plain(v),
                )
    if step.lanes.plain.transposed:
        for v in loop(0, channels.count):
            for number, at in block.rows():
                for p in loop(0, phase.extent):
                    place = kept(number, p).corner(0, v * lane.extent)
                    drain(
                        place,
                        result,
                        at | unflatten(s.phases, p),
                        block.spans[-1],
                        channels.plain(v),
                        True,
                    )


def correlate(frame: Frame, step: Correlate, item: Point) -> None:
    s, tiling, part, split = step.halo.sliding, step.tiling, step.lanes.part, item[step.grid[0]]
    (vector, *tiles, channel), (*held, lane) = tiling.tiles, tiling.registers
    channels, rows = _Channels(frame, step, item), extent(step.lanes.filter.rows)
    sums = Stage(frame.stages["sums"], lane.extent)
    for row in loop(0, rows * step.vectors):
        sums.store(frame.zeros(), row, 0)
    *per_row, _ = pitches([*(tap.extent for tap in s.taps), channel.extent], 1)

    blocks = Span.whole(*step.halo.blocks).split(split, step.choice.split_k)
    for number in loop(0, blocks.count):
        block = HaloBlock(step.halo, blocks.point(number))
        data, plain = channels.stage_data(block), channels.stage_plain(block)
        per_position, per_tap = block.slides(pitches(step.halo.shape, step.pitch))
        lhs = data.factor(
            {vector: channel.extent * lane.extent, channel: lane.extent}
            | {tile: h.extent * pitch for tile, h, pitch in zip(tiles, held, per_tap, strict=True)}
            | dict(zip((*held, *tiling.reductions), (*per_tap, *per_position), strict=True))
            | {lane: 1}
        )
        in_plain = dict(zip(tiling.reductions, pitches(step.halo.block, plain.pitch), strict=True))
        rhs = plain.factor({vector: lane.extent} | in_plain | {lane: 1})
        counts = {
            axis: span.count for axis, span in zip(tiling.reductions, block.spans, strict=True)
        }
        with multiply(tiling, lhs, rhs, counts | {vector: channels.count}) as (
            (v, *at, j),
            tile_sums,
        ):
            for within, value in tile_sums.items():
                taps = (i * h.extent + w for i, h, w in zip(at, held, within, strict=True))
                row = (
                    v * rows
                    + sum(tap * pitch for tap, pitch in zip(taps, per_row, strict=True))
                    + j
                )
                sums.store(sums.load(row, 0, lane.extent) + value, row, 0)

    result, taps = frame.result(part.out, part.channel, split), step.lanes.filter
    for v in loop(0, channels.count):
        drain(
            sums.corner(v * rows, 0),
            result,
            {},
            Span.whole(*taps.rows),
            channels.plain(v),
            taps.transposed,
        )


def _packed(frame: Frame, step: PackFilter, vector: Index) -> Stage:
    first = Stage(frame.buffers["packed"], frame.lanes, step.start)
    return first.corner(vector * extent(step.lanes.filter.rows), 0)


class _Channels:
    """An item's block of channels: `count` vectors from the `first`."""

    def __init__(self, frame: Frame, step: HaloStep, item: Point) -> None:
        self.frame, self.step, self.lanes = frame, step, step.lanes
        self.number = item[step.channel_blocks[0]]
        self.first = self.number * step.vectors
        self.columns = Span.whole(*self.lanes.channels).piece(
            self.number, step.vectors * self.lanes.used
        )
        self.count = self.columns.pieces(self.lanes.used)

    def plain(self, vector: Index) -> Span:
        return self.columns.piece(vector, self.lanes.used)

    def stage_plain(self, block: HaloBlock) -> Stage:
        plain, lanes = self.lanes.plain, self.frame.lanes
        stage, source = (
            Stage(self.frame.stages["plain"], self.step.plain_pitch),
            self.frame.tensor(plain.view),
        )
        for number, at in block.rows():
            row = stage.corner(number * block.halo.block[-1], 0)
            if self.lanes.used == lanes:
                fill(row, source, at, block.spans[-1], self.columns, plain.transposed)
                continue
            for v in loop(0, self.count):
                fill(
                    row.corner(0, v * lanes),
                    source,
                    at,
                    block.spans[-1],
                    self.plain(v),
                    plain.transposed,
                )
        return stage

    def stage_data(self, block: HaloBlock) -> Stage:
        data, xs = self.lanes.data, block.covered[-1]
        per_vector = self.lanes.groups * block.halo.sliding.data_channel.extent
        columns = Span.whole(*data.columns).piece(self.number, self.step.vectors * per_vector)
        stage, source = (
            Stage(self.frame.stages["data"], self.step.pitch),
            self.frame.tensor(data.view),
        )
        unspread = Stage(self.frame.stages["row"], self.step.row_pitch)
        for number, at in block.data_rows():
            row = stage.corner(number * block.halo.shape[-1], 0)
            fill(unspread if self.lanes.spreads else row, source, at, xs, columns, data.transposed)
            if self.lanes.spreads:
                self._spread(unspread, row, xs.count)
        return stage

    def _spread(self, source: Stage, target: Stage, positions: Index) -> None:
        """For each data channel of a group, a vector that gives it to all the group's lanes."""
        s, lanes, groups = self.lanes.sliding, self.frame.lanes, self.lanes.groups
        width = s.data_channel.extent
        group_of = [min(lane // s.plain_channel.extent, groups - 1) for lane in range(lanes)]
        for x in loop(0, positions):
            for v in loop(0, self.count):
                loaded = source.load(x, v * groups * width, round_up(groups * width, lanes))
                for j in range(width):
                    spread = loaded.shuffle([group * width + j for group in group_of])
                    target.store(spread, x, (v * width + j) * lanes)
