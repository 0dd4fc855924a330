"""The depthwise step that multiplies bytes with a dot instruction, which takes a word of taps.

It reads the data in place. For a tile of channels at one position it loads each tap's bytes, and
interleaves those of up to four taps into words. So no byte is widened or converted on its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convgen._codegen.core.view import Axes, extent
from convgen._codegen.cpu.arithmetic import WIDENED, DotInstruction
from convgen._codegen.cpu.methods.depthwise.channels import ChannelVectors, PackChannels
from convgen._codegen.cpu.methods.depthwise.unstaged import UnstagedForward
from convgen._codegen.cpu.steps import blocks
from convgen._support.integers import ceil_div

# Every tap's load is written out, so a larger window would be slow to compile.
MAX_TAPS = 64
# The bytes in each part of a register within which x86 interleaves.
LANE_BYTES = 16
# The shuffles that make a vector of words: of up to two taps, and of more.
_SHUFFLES_OF_TWO, _SHUFFLES_OF_FOUR = 1.5, 2


class TapWord(NamedTuple):
    """The taps that share a word, by their flat indices, and the instruction that takes it."""

    taps: range
    dot: DotInstruction


def tap_words(lanes: ChannelVectors) -> list[TapWord]:
    """Group a window's taps. A last word of two is widened, where that spares an instruction."""
    dot, taps = lanes.machine.dot, range(extent(lanes.sliding.taps))
    assert dot
    groups = (taps[first : first + dot.group] for first in taps[:: dot.group])
    can_widen = dot.by_pairs and dot.lhs == "u8"
    return [TapWord(g, WIDENED if can_widen and len(g) <= WIDENED.group else dot) for g in groups]


@dataclass(frozen=True)
class PackTapWords(PackChannels):
    """Packs each tile of channels: a row that its sums start from, then a row for each word."""

    width: int

    @property
    def grid(self) -> Axes:
        return blocks(tile=(self.lanes.sliding.group.extent, self.width))

    @cached_property
    def rows(self) -> int:
        return 1 + len(tap_words(self.lanes))

    @property
    def size(self) -> int:
        return extent(self.grid) * self.rows * self.width


@dataclass(frozen=True)
class DotForward(UnstagedForward):
    """A forward pass in words of taps. An item is some consecutive positions."""

    packed: PackTapWords  # type: ignore[assignment]

    @property
    def stages(self) -> dict[str, int]:
        channels = min(self.choice.block[1], self.channels) + self.choice.tile[1]
        return super().stages | {"padding": ceil_div(channels, self.machine.itemsize)}

    @property
    def tiling(self) -> None:  # type: ignore[override]
        return None

    @cached_property
    def cycles(self) -> float:
        machine, s, width = self.machine, self.lanes.sliding, self.choice.tile[1]
        costs, per_tile = machine.costs, machine.costs.unstaged_tile_cycles
        for taps, dot in tap_words(self.lanes):
            shuffles = _SHUFFLES_OF_TWO if len(taps) <= 2 else _SHUFFLES_OF_FOUR
            # Half a register of bytes takes as many shuffles as a whole one.
            per_tile += 4 * shuffles * costs.interleave_cycles
            per_tile += width / machine.lanes * machine.fmas_for(dot) / costs.fmas_per_cycle
        addresses = extent(s.taps) * costs.tap_loop_cycles * extent(self.channel_blocks)
        return self._with_memory(per_tile * ceil_div(self.channels, width) + addresses)
