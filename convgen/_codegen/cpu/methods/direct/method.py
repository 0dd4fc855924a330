"""The direct method: what it can compute, and the blocks that are worth weighing."""

from collections.abc import Iterator
from functools import cached_property

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.nest import Cuts
from convgen._codegen.core.view import extent
from convgen._codegen.cpu.method import MAX_RUN, ConvMethod, Method, cuts
from convgen._codegen.cpu.methods.direct.convolution import DirectOperands, DirectStep
from convgen._codegen.cpu.methods.direct.dots import Dots
from convgen._codegen.cpu.methods.direct.gemv import Gemv
from convgen._codegen.cpu.methods.direct.stencil import (
    StencilStep,
    interleaved,
    is_stencil,
    is_written_out,
)
from convgen._codegen.cpu.panels import PackPanels
from convgen._codegen.cpu.steps import Choice, Step
from convgen._problem import Gemm, Problem
from convgen._problem.blueprint import Blueprint
from convgen._target import Target

# The sizes tried for a block: the most and the least result channels, the least data channels, and
# the counts of positions.
_RESULT_CHANNELS, _LEAST_CHANNELS, _POSITIONS = (128, 32), 16, (256, 512, 1024, 2048, 4096)
# The most and the least rows in a stencil's block, and the same for the elements of a row.
_STENCIL_ROWS, _STENCIL_RUN = (128, 16), (2048, 512)


class Direct(ConvMethod):
    """The method for a convolution whose result has too few channels to fill a vector."""

    @classmethod
    def variants(cls, problem: Problem, asked: Blueprint, target: Target) -> Iterator[Method]:
        if isinstance(problem, Gemm):
            yield from Gemv.variants(problem, asked, target)
            return
        dots = [form for form in Dots.variants(problem, asked, target) if not form.refusal()]
        is_asked = dots and asked.tile and asked.tile[1] == 1
        if not is_asked:
            yield from super().variants(problem, asked, target)
        if is_asked or not (asked.tile or asked.partition or asked.preset_name or asked.tile_size):
            yield from dots

    def cut_loops(self, choice: Choice) -> Cuts:
        return None if self._is_stencil and choice.split_k == 1 else "n", None, None

    def limitation(self) -> str | None:
        if self.parts[0].sums_positions:
            return "does not compute a weight gradient"
        if self.has_packed_dtype:
            return "would hold packed weights as f32"
        return None

    def least_cycles(self, asked: Blueprint) -> float:
        if self._is_stencil or asked.tile or asked.partition or asked.preset_name:
            return self.peak_cycles
        return sum(
            part.least_cycles(self.fitting_tiles, _RESULT_CHANNELS[0]) for part in self._rows
        )

    def least_product_cycles(self, choice: Choice) -> float:
        if self._is_stencil and choice.split_k == 1:
            return super().least_product_cycles(choice)
        return sum(part.position_cycles(choice, overlap=1) * part.positions for part in self._rows)

    @cached_property
    def _rows(self) -> list[DirectOperands]:
        return [DirectOperands.of(part, self.machine) for part in self.parts if part.products]

    @cached_property
    def live_parts(self) -> list[Contraction]:
        return [operands.part for operands in self._rows]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        if self._is_stencil and (asked.split_k or 1) == 1:
            yield from self._stencils(asked)
            return
        part, s = self.parts[0], self.sliding
        shape = extent(part.n), s.positions[-1].extent, extent(part.k)
        most = max(1, MAX_RUN // extent(s.taps))
        depths = cuts(s.data_channel.extent, min(most, self.machine.lanes), most, _LEAST_CHANNELS)
        for tile in self.shortlist(asked, self.outer_product_tiles(shape)):
            channels = cuts(shape[0], tile[0], *_RESULT_CHANNELS)
            for partition in self.partitions(asked, tile, channels, _POSITIONS, depths):
                yield Choice(tile, partition, asked.split_k or 1)

    @cached_property
    def _is_stencil(self) -> bool:
        return len(self.parts) == 1 and is_stencil(self.parts[0], self.machine)

    def _stencils(self, asked: Blueprint) -> Iterator[Choice]:
        machine, part = self.machine, self.parts[0]
        tiles = {
            tile: StencilStep(machine, part, Choice(tile, (MAX_RUN, MAX_RUN, 1), 1)).cycles
            for tile in self.outer_product_tiles((1, 1, 1))
            if tile[0] == 1 or is_written_out(part, tile, machine)
        }
        *_, y, x = self.sliding.positions
        for tile in self.shortlist(asked, tiles):
            rows = cuts(y.extent, tile[0], *_STENCIL_ROWS)
            runs = cuts(extent((x, *interleaved(part))), tile[1], *_STENCIL_RUN)
            yield from (
                Choice(tile, partition, 1)
                for partition in self.partitions(asked, tile, rows, runs, [1])
            )

    def step(self, number: int, choice: Choice, start: int) -> Step:
        if self._is_stencil and choice.split_k == 1:
            return StencilStep(self.machine, self.parts[0], choice)
        rows = self._rows[number]
        packed = PackPanels(self.machine, start, rows.filter, choice.tile[0])
        halo = self.halo(number, choice.tile[1], choice.partition[1], whole_rows=True)
        return DirectStep(self.machine, rows, halo, choice, packed)


METHOD = Direct
