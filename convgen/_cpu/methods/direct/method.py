"""Convolutions with few channels in the result: vectors run along a row of positions.

The data is staged channel by channel, so that a tap is only a shift along the row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from convgen._blueprint import Blueprint
from convgen._core.contraction import Contraction, SlidingWindow
from convgen._core.integers import ceil_div, round_up
from convgen._core.view import Axes, Axis, extent
from convgen._cpu.halo import Halo, best_halo
from convgen._cpu.machine import Machine
from convgen._cpu.matrix import Matrix
from convgen._cpu.method import MAX_RUN, ConvMethod, cuts
from convgen._cpu.methods.implicit_gemm.method import (
    GemmOperands,
    PackPanels,
    outer_product_tiles,
    zero_steps,
)
from convgen._cpu.steps import Choice, PackWeights, Step, Tiling, blocks

# A row of up to this many taps is written out, since a loop so short costs more than its work.
_MAX_WINDOW = 5


@dataclass(frozen=True)
class DirectOperands:
    """How a part's tensors move to and from stages that have a row per channel."""

    machine: Machine
    part: Contraction

    @property
    def sliding(self) -> SlidingWindow:
        return self.part.window

    @cached_property
    def data(self) -> Matrix:
        halo = Halo(self.part, (1,) * len(self.sliding.taps))
        return Matrix(self.machine, halo.view, (self.sliding.data_channel,), halo.axes[-1:])

    @cached_property
    def out(self) -> Matrix:
        return Matrix(self.machine, self.part.out, self.part.n, self.sliding.positions[-1:])

    @cached_property
    def filter(self) -> GemmOperands:
        by_channel = replace(self.part, k=(self.sliding.data_channel, *self.sliding.taps))
        return GemmOperands.of(self.machine, by_channel)


@dataclass(frozen=True)
class DirectStep(Step):
    """An item is a block of positions and result channels, summed over blocks of data channels."""

    rows: DirectOperands
    halo: Halo
    choice: Choice
    packed: PackPanels

    interleaves = True

    @property
    def channels(self) -> int:
        """Of the result, in a block."""
        return min(self.choice.block[0], round_up(extent(self.rows.part.n), self.choice.tile[0]))

    @property
    def interval(self) -> int:
        return ceil_div(self.rows.sliding.data_channel.extent, self.choice.split_k)

    @property
    def depth(self) -> int:
        """Data channels in a block."""
        return min(self.choice.block[2], self.interval)

    @property
    def grid(self) -> Axes:
        image, *spatial = self.halo.blocks
        channels = blocks(channels=(extent(self.rows.part.n), self.channels))
        return (
            Axis("split", self.choice.split_k),
            image,
            self.rows.sliding.group,
            *spatial,
            *channels,
        )

    @property
    def pitch(self) -> int:
        return self.machine.pitch(self.halo.shape[-1])

    @property
    def sums_pitch(self) -> int:
        return self.machine.pitch(self.halo.block[-1])

    @cached_property
    def stages(self) -> dict[str, int]:
        sums = math.prod(self.halo.block[:-1]) * self.channels + self.machine.lanes + 1
        data = math.prod(self.halo.shape[:-1]) * self.depth
        return {"data": data * self.pitch, "sums": sums * self.sums_pitch}

    @cached_property
    def tiling(self) -> Tiling:
        s, (rows, width, unroll), lanes = self.rows.sliding, self.choice.tile, self.machine.lanes
        # Taps a whole vector apart would share loads, and hold more registers than there are.
        short = s.taps[-1].extent <= _MAX_WINDOW and self.halo.reach(-1, 1) <= lanes
        looped = len(s.taps) - short
        return Tiling(
            tiles=(
                *self.halo.outer,
                *blocks(tile_n=(self.halo.block[-1], width), tile_m=(self.channels, rows)),
            ),
            registers=(Axis("row", rows), Axis("vector", width // lanes), Axis("lane", lanes)),
            reductions=(Axis("channel", self.depth), *s.taps[:looped]),
            window=s.taps[looped:],
            unroll=unroll,
        )

    @cached_property
    def cycles(self) -> float:
        machine, s, (rows, width, _) = self.machine, self.rows.sliding, self.choice.tile
        vectors, channels, row = (
            width // machine.lanes,
            extent(self.rows.part.n),
            s.positions[-1].extent,
        )
        k_blocks = self.choice.split_k * ceil_div(self.interval, self.depth)
        # A shifted vector straddles two cache lines.
        step = machine.step_cycles(
            rows * vectors, rows + vectors * (1 + machine.lanes / machine.line)
        )
        per_tile = extent(self.rows.part.k) * step + k_blocks * (20 + 2 * rows * vectors)
        cycles = per_tile * ceil_div(channels, rows) * ceil_div(row, width) / row
        staged = self.halo.overlap * s.data_channel.extent * ceil_div(channels, self.channels)
        idle = round_up(self.depth, machine.lanes) / self.depth if self.rows.data.transposed else 1
        cycles += staged * (idle * self.rows.data.cycles + machine.far_cycles(1) / 2)
        cycles += (
            self.choice.split_k * channels * (self.rows.out.cycles + machine.far_cycles(1) / 2)
        )
        crowding = max(0.0, sum(self.stages.values()) * machine.itemsize / machine.l2 - 0.4)
        return cycles * extent((s.image, s.group, *s.positions)) * (
            1 + 0.3 * crowding
        ) + 200 * extent(self.grid)


@dataclass(frozen=True)
class Direct(ConvMethod):
    def limitation(self) -> str | None:
        if self.parts[0].sums_positions:
            return "does not compute a weight gradient"
        if self.has_packed_dtype:
            return "would hold packed weights as f32"
        if self.sliding.strides[-1] != 1:
            return "needs a stride of 1 along the last axis of a forward convolution"
        return None

    @cached_property
    def _rows(self) -> list[DirectOperands]:
        return [DirectOperands(self.machine, part) for part in self.live_parts]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        part, s = self.parts[0], self.sliding
        shape = extent(part.n), s.positions[-1].extent, extent(part.k)
        most = max(1, MAX_RUN // extent(s.taps))
        depths = cuts(s.data_channel.extent, min(most, self.machine.lanes), most, 16)
        for tile in self.shortlist(asked, outer_product_tiles(self, shape)):
            channels, positions = cuts(shape[0], tile[0], 128, 32), (256, 512, 1024, 2048, 4096)
            for partition in self.partitions(asked, tile, channels, positions, depths):
                yield Choice(tile, partition, asked.split_k or 1)

    def steps(self, choice: Choice) -> list[Step]:
        packings: list[PackWeights] = []
        products: list[Step] = []
        for rows in self._rows:
            start = sum(packing.size for packing in packings)
            packed = PackPanels(self.machine, start, rows.filter, choice.tile[0])
            halo = best_halo(rows.part, choice.tile[1], choice.partition[1], True)
            packings.append(packed)
            products.append(DirectStep(self.machine, rows, halo, choice, packed))
        return [*packings, *products, *zero_steps(self, choice.split_k)]
