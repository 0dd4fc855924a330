"""The direct method: what it can compute, and the blocks that are worth weighing."""

from collections.abc import Iterator
from functools import cached_property

from convgen._blueprint import Blueprint
from convgen._core.view import extent
from convgen._cpu.method import MAX_RUN, ConvMethod, Method, cuts
from convgen._cpu.methods.direct.convolution import DirectOperands, DirectStep
from convgen._cpu.methods.direct.gemv import Gemv
from convgen._cpu.panels import PackPanels
from convgen._cpu.steps import Choice, Step
from convgen._problem import Gemm, Problem
from convgen._target import Target

# A block has between so many result channels, at least so many data channels, and these positions.
_RESULT_CHANNELS, _LEAST_CHANNELS, _POSITIONS = (128, 32), 16, (256, 512, 1024, 2048, 4096)


class Direct(ConvMethod):
    """This method suits a convolution whose result has too few channels to fill a vector."""

    @classmethod
    def variants(cls, problem: Problem, asked: Blueprint, target: Target) -> Iterator[Method]:
        if isinstance(problem, Gemm):
            return Gemv.variants(problem, asked, target)
        return super().variants(problem, asked, target)

    def limitation(self) -> str | None:
        if self.parts[0].sums_positions:
            return "does not compute a weight gradient"
        if self.has_packed_dtype:
            return "would hold packed weights as f32"
        if self.sliding.strides[-1] != 1:
            return "needs a stride of 1 along the last axis of a forward convolution"
        return None

    @property
    def least_cycles(self) -> float:
        return self.peak_cycles

    @cached_property
    def _rows(self) -> list[DirectOperands]:
        return [DirectOperands(part, self.machine) for part in self.live_parts]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        part, s = self.parts[0], self.sliding
        shape = extent(part.n), s.positions[-1].extent, extent(part.k)
        most = max(1, MAX_RUN // extent(s.taps))
        depths = cuts(s.data_channel.extent, min(most, self.machine.lanes), most, _LEAST_CHANNELS)
        for tile in self.shortlist(asked, self.outer_product_tiles(shape)):
            channels = cuts(shape[0], tile[0], *_RESULT_CHANNELS)
            for partition in self.partitions(asked, tile, channels, _POSITIONS, depths):
                yield Choice(tile, partition, asked.split_k or 1)

    def step(self, number: int, choice: Choice, start: int) -> Step:
        rows = self._rows[number]
        packed = PackPanels(self.machine, start, rows.filter, choice.tile[0])
        halo = self.halo(number, choice.tile[1], choice.partition[1], whole_rows=True)
        return DirectStep(self.machine, rows, halo, choice, packed)


METHOD = Direct
