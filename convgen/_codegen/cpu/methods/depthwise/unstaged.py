"""The depthwise steps that read their tensors in place, and skip the taps that meet padding.

A tile is some vectors of channels at one position, or at one tap. Nothing is reused in registers,
so this suits small or strided windows, where staging would cost more than the multiply.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from convgen._codegen.core.view import Axes, Axis, blocked, extent
from convgen._codegen.cpu.method import MAX_RUN
from convgen._codegen.cpu.methods.depthwise.channels import (
    ChannelVectors,
    DepthwiseStep,
    PackChannels,
)
from convgen._codegen.cpu.steps import Tiling, blocks, register_axes
from convgen._support.integers import ceil_div, round_up


def lie_side_by_side(lanes: ChannelVectors, width: int) -> bool:
    """Say whether both tensors have `width` groups of one channel in a row, at every tap."""
    s = lanes.sliding
    beside = all(side.view.stride(s.group) == 1 for side in (lanes.data, lanes.plain))
    wraps = any(bound.wrap for bound in lanes.part.data.bounds)  # such taps cannot be skipped
    return beside and not wraps and not lanes.spreads and width <= s.group.extent


def can_read_in_place(lanes: ChannelVectors, width: int) -> bool:
    """Say whether the multiply can load a whole tile of channels from both tensors."""
    s, data = lanes.sliding, lanes.part.data
    fixed = all(isinstance(data.offset[tap], int) for tap in s.taps)  # as a decoder's strides are
    loadable = fixed or data.tensor in lanes.machine.undecoded
    return loadable and lie_side_by_side(lanes, width) and extent(s.taps) <= MAX_RUN


class PackFilterRows(PackChannels):
    """Packs the filter with a row of all channels for each phase and tap."""

    CHUNK = 256  # channels in an item

    @property
    def width(self) -> int:
        return self.machine.pitch(self.lanes.sliding.group.extent)

    @property
    def grid(self) -> Axes:
        return blocks(channels=(self.lanes.sliding.group.extent, self.CHUNK))

    @property
    def size(self) -> int:
        return extent(self.lanes.filter.rows) * self.width


class UnstagedStep(DepthwiseStep):
    """A depthwise step that reads its tensors in place.

    If the tile does not divide the channels, the last tile starts early and overlaps the previous.
    """

    @property
    def channels(self) -> int:
        return self.lanes.sliding.group.extent

    @property
    def channel_blocks(self) -> Axes:
        return blocks(channels=(self.channels, self.choice.block[1]))

    def _tiling(self, reductions: Axes) -> Tiling:
        registers = register_axes(self.choice.tile, self.machine.lanes)
        return Tiling((Axis("tile", 1),), registers, reductions, unroll=self.choice.tile[2])

    def _position_cycles(self, per_tile: float, lines: float) -> float:
        """Estimate the step, given a tile's overhead and the vectors that it reads from L2."""
        machine, s, width = self.machine, self.lanes.sliding, self.choice.tile[1]
        vectors, taps = width // machine.lanes, extent(s.taps) * extent(s.phases)
        read = self.lanes.part.data, *[self.lanes.part.lhs] * self.lanes.part.sums_positions
        decoded = sum(view.tensor not in machine.undecoded for view in read)
        costs, aligned = machine.costs, self.channels % machine.lanes == 0
        load = costs.aligned_load_cycles if aligned else costs.straddling_load_cycles
        decoding = costs.byte_decode_cycles if machine.decodes_integers else costs.decode_cycles
        load += decoded * decoding / costs.loads_per_cycle
        per_tap = max(load * vectors, costs.least_tap_cycles) + costs.tap_loop_cycles
        cycles = per_tile + taps * per_tap + machine.l2_cycles(lines * width)
        return self._with_memory(cycles * ceil_div(self.channels, width))

    def _with_memory(self, cycles: float) -> float:
        """Estimate the step, given the cycles that one position takes if its data is at hand."""
        machine, costs, s = self.machine, self.machine.costs, self.lanes.sliding
        short = costs.ragged_run_lines * machine.line / self.choice.block[1]
        short *= extent(self.channel_blocks) > 1
        moved = self.channels * (1 + math.prod(s.strides))
        cycles += machine.far_cycles(moved) * costs.unstaged_exposed * (1 + short)
        starts = costs.unstaged_item_cycles * extent(self.grid)
        return cycles * extent((s.image, *s.positions)) + starts


@dataclass(frozen=True)
class UnstagedForward(UnstagedStep):
    """An unstaged forward pass or data gradient. An item is some consecutive positions."""

    packed: PackFilterRows

    interleaves = True

    @property
    def grid(self) -> Axes:
        return blocked("positions", self.lanes.part.m, self.choice.block[0]), *self.channel_blocks

    @property
    def cuts(self) -> list[tuple[int, int]]:
        positions, channels, _ = self.choice.block
        return [(extent(self.lanes.part.m), positions), (self.channels, channels)]

    @property
    def stages(self) -> dict[str, int]:
        return {"sums": self.choice.tile[1] + self.machine.lanes}

    @property
    def stores_whole_lines(self) -> bool:
        return self.choice.tile[1] % self.machine.line == 0

    @cached_property
    def tiling(self) -> Tiling:
        return self._tiling(self.lanes.sliding.taps)

    @cached_property
    def cycles(self) -> float:
        s, machine = self.lanes.sliding, self.machine
        lines = extent(s.taps[:-1]) * s.strides[-1] / 2
        # Each position reads its window and the filter, for all the block's channels.
        reread = 2 * extent(s.taps) * min(self.choice.block[1], self.channels) * machine.itemsize
        lines += (reread > machine.costs.window_l1_share * machine.l1) * extent(s.taps) / 2
        return self._position_cycles(machine.costs.unstaged_tile_cycles, lines)


class UnstagedWeightGradient(UnstagedStep):
    """An unstaged weight gradient. An item sums one split of the rows, piece by piece."""

    @property
    def grid(self) -> Axes:
        return Axis("split", self.choice.splits), *self.channel_blocks

    @property
    def pieces(self) -> Axes:
        s = self.lanes.sliding
        row = blocks(piece=(s.positions[-1].size, self.choice.block[2]))
        return s.image, *s.positions[:-1], *row

    @property
    def sums_pitch(self) -> int:
        width = min(self.choice.block[1], round_up(self.channels, self.choice.tile[1]))
        return self.machine.pitch(width + self.machine.lanes)

    @property
    def stages(self) -> dict[str, int]:
        return {"sums": (extent(self.lanes.sliding.taps) + self.machine.lanes) * self.sums_pitch}

    @cached_property
    def tiling(self) -> Tiling:
        row = self.lanes.sliding.positions[-1]
        return self._tiling((Axis(row.name, min(row.extent, self.choice.block[2])),))

    @cached_property
    def cycles(self) -> float:
        machine, s, width = self.machine, self.lanes.sliding, self.choice.tile[1]
        length, taps = self.tiling.reductions[0].extent, extent(s.taps)
        held = length * width * (1 + s.strides[-1]) * machine.itemsize
        costs, vectors = machine.costs, width // machine.lanes
        misses = held > costs.row_l1_share * machine.l1
        lines = 2 * taps if misses else 1 + extent(s.taps[:-1]) * s.strides[-1]
        stored = self.choice.split_k * taps * self.channels * self.lanes.filter.cycles
        per_tile = taps * (costs.unstaged_row_cycles + costs.accumulate_cycles * vectors) / length
        return self._position_cycles(per_tile, lines / 2) + stored
