"""Direct convolution as dot products, for a result of very few channels.

The lanes run along the data's channels, so channels-last data is staged without a transpose. A tile
has as many positions as a vector has lanes, so that its lanes add up to one vector of results.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from convgen._codegen.core.view import Axes, Axis, extent
from convgen._codegen.cpu.halo import Halo
from convgen._codegen.cpu.matrix import Matrix
from convgen._codegen.cpu.method import MAX_RUN, ConvMethod
from convgen._codegen.cpu.steps import Choice, Step, Tiling, blocks
from convgen._problem.blueprint import Blueprint, Triple
from convgen._support.errors import BlueprintError

# The most result channels in a group, and the counts of positions that are tried for a block.
_MAX_RESULTS, _POSITIONS = 4, (64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class DotsStep(Step):
    """An item is a block of positions, with all the channels of one group."""

    halo: Halo
    choice: Choice

    interleaves = True

    @property
    def depth(self) -> int:
        return self.halo.sliding.data_channel.extent

    @cached_property
    def grid(self) -> Axes:
        return *self.halo.blocks, self.halo.sliding.group

    @property
    def cuts(self) -> list[tuple[int, int]]:
        return self.halo.cuts

    @cached_property
    def stages(self) -> dict[str, int]:
        _, results, k = self.halo.part.shape
        return {"data": math.prod(self.halo.shape) * self.depth, "filter": results * k}

    @cached_property
    def tiling(self) -> Tiling:
        lanes, s = self.machine.lanes, self.halo.sliding
        along = blocks(tile_m=(self.halo.block[-1], lanes), tile_n=(self.halo.part.shape[1], 1))
        return Tiling(
            tiles=(*self.halo.outer, *along),
            registers=(Axis("row", lanes), Axis("lane", lanes)),
            reductions=(*s.taps, Axis("k", self.depth // lanes)),
        )

    @property
    def vector_axis(self) -> tuple[int, int]:
        return self.halo.sliding.positions[-1].extent, self.machine.lanes

    @cached_property
    def cycles(self) -> float:
        machine, costs, halo = self.machine, self.machine.costs, self.halo
        s, lanes, (_, results, k) = halo.sliding, machine.lanes, halo.part.shape
        tile = k // lanes * machine.step_cycles(lanes, lanes + 1) + costs.dots_tile_cycles * lanes
        data = Matrix(machine, halo.view, halo.axes, (s.data_channel,))
        far = machine.far_cycles(1) * costs.direct_exposed
        position = results * tile / lanes / self.useful_share
        position += halo.overlap * self.depth * (data.cycles + far)
        cycles = position * extent((s.image, s.group, *s.positions))
        crowding = machine.crowding(sum(self.stages.values()), costs.direct_crowded_l2_share)
        starts = (costs.block_cycles + results * k) * extent(self.grid)
        return cycles * (1 + costs.crowding_slowdown * crowding) + starts


class Dots(ConvMethod):
    """The form of the direct method whose tile is `(lanes, 1, lanes)`."""

    def limitation(self) -> str | None:
        part, lanes = self.parts[0], self.machine.lanes
        if part.sums_positions or self.has_packed_dtype:
            return "takes dot products only with plain weights"
        if extent(part.n) > _MAX_RESULTS or self.sliding.data_channel.extent % lanes:
            return "takes dot products only of whole vectors, for a few result channels"
        if any(extent(p.k) > MAX_RUN * lanes for p in self.parts):
            return "takes dot products only of short windows"
        return None

    def check_tile(self, tile: Triple) -> None:
        if tile != (only := (self.machine.lanes, 1, self.machine.lanes)):
            raise BlueprintError(f"tile={tile} does not suit dot products. Use tile={only}.")

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        lanes, depth = self.machine.lanes, self.sliding.data_channel.extent
        (tile,) = self.shortlist(asked, {(lanes, 1, lanes): 0})
        whole = extent(self.parts[0].n), depth // lanes
        if (asked.partition and asked.partition[1:] != whole) or (asked.split_k or 1) > 1:
            raise BlueprintError(
                f"With tile={tile} a block has all the channels. "
                f"Use partition={(_POSITIONS[0] // lanes, *whole)} and split_k=1."
            )
        counts = [asked.partition[0]] if asked.partition else (n // lanes for n in _POSITIONS)
        return (Choice(tile, (count, *whole), 1) for count in counts)

    def step(self, number: int, choice: Choice, start: int) -> Step:
        halo = self.halo(number, self.machine.lanes, choice.partition[0], whole_rows=False)
        return DotsStep(self.machine, halo, choice)
