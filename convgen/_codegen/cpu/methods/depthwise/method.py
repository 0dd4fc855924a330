"""The depthwise method: its legal tiles and blocks.

For the forward pass and the data gradient, M is positions and K is taps. For the weight gradient
they change places. N is always the channels of all groups.
"""

from collections.abc import Iterator
from functools import cached_property

from convgen._codegen.core.lowering import contractions
from convgen._codegen.core.nest import Cuts
from convgen._codegen.core.view import extent
from convgen._codegen.cpu.arithmetic import dot_for
from convgen._codegen.cpu.halo import Halo
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.cpu.method import MAX_RUN, MAX_UNROLL, ConvMethod, Method, cuts
from convgen._codegen.cpu.methods.depthwise.channels import ChannelVectors
from convgen._codegen.cpu.methods.depthwise.dots import (
    LANE_BYTES,
    MAX_TAPS,
    DotForward,
    PackTapWords,
)
from convgen._codegen.cpu.methods.depthwise.staged import (
    PackFilter,
    StagedForward,
    StagedWeightGradient,
)
from convgen._codegen.cpu.methods.depthwise.unstaged import (
    PackFilterRows,
    UnstagedForward,
    UnstagedWeightGradient,
    can_read_in_place,
    lie_side_by_side,
)
from convgen._codegen.cpu.steps import Choice, Step
from convgen._problem import Conv, Problem
from convgen._problem.blueprint import Blueprint, Triple
from convgen._support.errors import BlueprintError
from convgen._support.integers import ceil_div
from convgen._target import Target

# Multiply-adds written out in one tile: enough for a 31-tap row, and quick to compile.
_MAX_WRITTEN_OUT = 512
# The positions in a block. Unstaged, a large one saves nothing and its ragged rest idles cores.
_UNSTAGED_POSITIONS = (16, 32, 64)
_SUMMED_POSITIONS = (*_UNSTAGED_POSITIONS, 128, 256, MAX_RUN)
_STAGED_POSITIONS = (*_SUMMED_POSITIONS, 1024)
_MOST_CHANNELS = 2048  # in a block
_SHORTLIST = 2  # staged tiles, and as many unstaged ones, that are tried with every block


class Depthwise(ConvMethod):
    """The method for groups no wider than a vector, which implicit GEMM would pad."""

    @classmethod
    def variants(cls, problem: Problem, asked: Blueprint, target: Target) -> Iterator[Method]:
        """Yield the variant with a dot instruction too, where it applies. Its tiles are its own."""
        dot = dot_for(problem, target)
        if dot and dot.lhs != "bf16" and isinstance(problem, Conv) and problem.op == "forward":
            dots = DotDepthwise(problem, contractions(problem), Machine.of(target, problem, dot))
            if not dots.refusal() and asked.tile in (None, *dots.tiles):
                yield dots
                if asked.tile:
                    return
        yield from super().variants(problem, asked, target)

    def cut_loops(self, choice: Choice) -> Cuts:
        return None, "batch" if self.sliding.group.extent > 1 else None, None

    def limitation(self) -> str | None:
        widest = max(self.sliding.data_channel.extent, self.sliding.plain_channel.extent)
        if widest > self.machine.lanes:
            return f"needs groups of at most {self.machine.lanes} channels, the lanes of a vector"
        return None

    @cached_property
    def _lanes(self) -> list[ChannelVectors]:
        return [ChannelVectors(part, self.machine) for part in self.live_parts]

    @property
    def _is_gradient(self) -> bool:
        return self.parts[0].sums_positions

    def registers(self, tile: Triple) -> int:
        """Count the registers for the sums, the reused operand, and loads in flight."""
        return tile[0] + min(tile[0], tile[2]) + self.machine.registers // 4 - 1

    def check_tile(self, tile: Triple) -> None:
        if tile in self._tiles or tile in self._unstaged_tiles:
            return
        rule = "positions, the lanes, and a divisor of the kernel's row"
        if self._is_gradient:
            rule = "part of the kernel's row or some whole rows, the lanes, and an unroll"
        raise BlueprintError(
            f"tile={tile} does not suit method='depthwise', whose tile is {rule}, within the "
            "registers. Where the channels lie side by side, it may also be (1, some "
            f"vectors, 1). Use tile={min(self._tiles, key=self._tiles.__getitem__)}."
        )

    @cached_property
    def _tiles(self) -> dict[Triple, float]:
        """Estimate every staged tile on blocks of one row, so that only the tile differs."""
        (*outer, row), lanes = self.sliding.taps, self.machine.lanes
        taps, registers = _divisors(row.extent), self.machine.registers
        if self._is_gradient:
            held = [*range(1, min(row.extent, registers) + 1)] + [
                rows * row.extent for tap in outer[-1:] for rows in _divisors(tap.extent)
            ]
            tiles = [(m, lanes, k) for m in held for k in range(1, MAX_UNROLL // 2 + 1)]
        else:
            tiles = [(m, lanes, k) for m in range(1, registers // 2 + 1) for k in taps]
        halo = Halo(self.parts[0], (*[1] * len(outer), self.sliding.positions[-1].extent))
        return {
            tile: self._staged(self._lanes[0], halo, Choice(tile, (1, 1, 1), 1), 0).cycles
            for tile in tiles
            if self.registers(tile) <= registers and tile[0] * tile[2] <= _MAX_WRITTEN_OUT
        }

    @cached_property
    def _unstaged_tiles(self) -> dict[Triple, float]:
        """Rank the tiles of several vectors at one position or tap, which need no stage."""
        lanes, channels = self.machine.lanes, self.sliding.group.extent
        start = self.machine.costs.unstaged_tile_vectors
        widths = range(2 * lanes, self.machine.registers * 3 // 4 * lanes + 1, lanes)
        return {
            (1, width, 1): ceil_div(channels, width) * (width / lanes + start)
            for width in widths
            if all(can_read_in_place(part, width) for part in self._lanes)
        }

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        self._check(asked)
        lanes, width = self._lanes[0], self.machine.lanes
        channels = cuts(lanes.vectors * width, width, _MOST_CHANNELS)
        tiles = self.shortlist(asked, self._tiles)[:_SHORTLIST]
        if self._unstaged_tiles and not asked.tile:
            tiles += self.shortlist(asked, self._unstaged_tiles)[:_SHORTLIST]
        for tile in tiles:
            if not self._is_gradient:
                sizes = _UNSTAGED_POSITIONS if tile in self._unstaged_tiles else _STAGED_POSITIONS
                for m, n, _ in self.partitions(asked, tile, sizes, channels, [1]):
                    yield Choice(tile, (m, n, 1), 1)
                continue
            for _, n, k in self.partitions(asked, tile, [1], channels, _SUMMED_POSITIONS):
                step = self.step(0, Choice(tile, (1, n, k), 1), 0)
                assert isinstance(step, StagedWeightGradient | UnstagedWeightGradient)
                for splits in self.splits(asked, extent(step.grid), extent(step.pieces)):
                    yield Choice(tile, (1, n, k), splits)

    def _check(self, asked: Blueprint) -> None:
        taps = 0 if self._is_gradient else 2
        if asked.partition and asked.partition[taps] != 1:
            mended = tuple(1 if axis == taps else size for axis, size in enumerate(asked.partition))
            raise BlueprintError(
                f"partition={asked.partition} cuts the taps, and a block of method='depthwise' "
                f"has them all. Use partition={mended}."
            )
        if (asked.split_k or 1) > 1 and not self._is_gradient:
            raise BlueprintError(
                f"split_k={asked.split_k} would cut a window, which method='depthwise' keeps "
                "whole. Use split_k=1, or method='implicit_gemm'."
            )

    def step(self, number: int, choice: Choice, start: int) -> Step:
        machine, lanes, axis = self.machine, self._lanes[number], 2 if self._is_gradient else 0
        if choice.tile[1] <= machine.lanes:
            size, count = choice.tile[axis], choice.partition[axis]
            halo = self.halo(number, size, count, lanes.plain.transposed)
            return self._staged(lanes, halo, choice, start)
        if self._is_gradient:
            return UnstagedWeightGradient(machine, lanes, choice)
        return UnstagedForward(machine, lanes, choice, PackFilterRows(machine, start, lanes))

    def _staged(self, lanes: ChannelVectors, halo: Halo, choice: Choice, start: int) -> Step:
        machine = self.machine
        if self._is_gradient:
            return StagedWeightGradient(machine, lanes, choice, halo)
        return StagedForward(machine, lanes, choice, halo, PackFilter(machine, start, lanes))


class DotDepthwise(Depthwise):
    """The depthwise method on bytes, whose tile is (1, some channels, the taps in a word)."""

    def limitation(self) -> str | None:
        if reason := super().limitation():
            return reason
        return None if self.tiles else "needs channels that lie side by side, and a small window"

    @cached_property
    def tiles(self) -> list[Triple]:
        """List the tiles whose bytes fill a register, or half of one."""
        machine, (lanes,) = self.machine, self._lanes
        widths = (n for n in (4 * machine.lanes, 2 * machine.lanes) if n >= LANE_BYTES)
        is_small = extent(self.sliding.taps) <= MAX_TAPS
        return [(1, n, machine.group) for n in widths if is_small and lie_side_by_side(lanes, n)]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        self._check(asked)
        pick = {"min": self.tiles[-1:], "max": self.tiles[:1]}.get(asked.tile_size or "")
        for tile in [asked.tile] if asked.tile else pick or self.tiles:
            channels = cuts(self.sliding.group.extent, tile[1], _MOST_CHANNELS)
            for m, n, _ in self.partitions(asked, tile, _SUMMED_POSITIONS, channels, [1]):
                yield Choice(tile, (m, n, 1), 1)

    def step(self, number: int, choice: Choice, start: int) -> Step:
        machine, lanes = self.machine, self._lanes[number]
        return DotForward(
            machine, lanes, choice, PackTapWords(machine, start, lanes, choice.tile[1])
        )


def _divisors(number: int) -> list[int]:
    return [d for d in range(1, min(number, _MAX_WRITTEN_OUT) + 1) if number % d == 0]


METHOD = Depthwise
