"""Implicit GEMM: which side runs along the lanes, and the blocks that are worth weighing."""

from collections.abc import Iterator
from functools import cached_property

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.lowering import contractions
from convgen._codegen.core.nest import PLAIN, SWAPPED, Cuts
from convgen._codegen.core.view import coalesce, extent
from convgen._codegen.cpu.arithmetic import dot_for
from convgen._codegen.cpu.machine import AMX_SIDE, L1_WAYS, PAGE, Machine, vnni_name
from convgen._codegen.cpu.method import MAX_RUN, Method, cuts
from convgen._codegen.cpu.methods.implicit_gemm.amx import AmxStep, amx_cycles
from convgen._codegen.cpu.methods.implicit_gemm.step import GemmStep, LeastTransfers, panels_fit_l2
from convgen._codegen.cpu.methods.implicit_gemm.vnni import in_vnni_layout
from convgen._codegen.cpu.panels import GemmOperands, PackPanels
from convgen._codegen.cpu.steps import (
    Choice,
    Step,
)
from convgen._problem import Gemm, Problem
from convgen._problem.blueprint import Blueprint, Triple
from convgen._support.errors import BlueprintError
from convgen._support.integers import ceil_div, divisor_below, even_piece
from convgen._target import Target
from convgen._target.cpu import AMX

_WEIGHTS = ("weight", "b", vnni_name("weight"), vnni_name("b"))
# The most and the least elements along a block's M and N, and the most along its K.
_BLOCK_M, _BLOCK_N = (512, 24), (1024, 48)
_DEPTHS = (MAX_RUN, MAX_RUN // 2, MAX_RUN // 4)
_SHALLOW_DEPTHS = (MAX_RUN // 6, MAX_RUN // 12)


class ImplicitGemm(Method):
    """The method that computes any problem, which every other method's refusal recommends."""

    @classmethod
    def variants(cls, problem: Problem, asked: Blueprint, target: Target) -> Iterator[Method]:
        """Yield the variants with AMX, with a dot instruction and with neither, where they apply.

        An asked tile selects the dot instruction if its K is a whole number of words.
        """
        dot, unfit = dot_for(problem, target), _unfit_for_amx(problem, target)
        if asked.tile_kind == "mma" and unfit:
            raise BlueprintError(f"tile_kind='mma' {unfit}. Use tile_kind='register'.")
        if asked.tile_kind == "mma" or not (unfit or asked.tile or asked.tile_kind):
            yield AmxGemm(problem, contractions(problem), Machine.of(target, problem, dot))
            if asked.tile_kind:
                return
        if dot and not (asked.tile and asked.tile[2] % dot.group):
            yield VnniGemm(problem, contractions(problem), Machine.of(target, problem, dot))
            if asked.tile:
                return
        yield from super().variants(problem, asked, target)

    def least_cycles(self, asked: Blueprint) -> float:
        moved = sum(t.lhs + min(t.rhs, t.packed_rhs) + t.out for t in self._least_transfers)
        return self.peak_cycles + self._batch * moved

    def least_product_cycles(self, choice: Choice) -> float:
        (block_m, block_n, block_k), splits, total = choice.block, choice.split_k, 0.0
        for operands, transfers in zip(self._operands, self._least_transfers, strict=True):
            m, n, k = shape = operands.shape
            down, across = ceil_div(m, block_m), ceil_div(n, block_n)
            k_blocks = max(splits, ceil_div(k, block_k))
            cycles = self._least_multiply_cycles(choice.tile, shape, k_blocks)
            cycles += self.machine.costs.block_cycles * down * across * k_blocks
            cycles += across * transfers.lhs + splits * transfers.out
            if self._packs(operands, choice):
                held = panels_fit_l2(self.machine, min(block_n, n) * ceil_div(k, splits))
                cycles += (1 if held else down) * transfers.packed_rhs
                if not self.weights_are_bound:
                    total += PackPanels(self.machine, 0, operands, choice.tile[1]).cycles
            else:
                cycles += down * transfers.rhs
            items = self._batch * splits * down * across
            total += self.machine.least_shared_cycles(self._batch * cycles, items)
        return total

    def _least_multiply_cycles(self, tile: Triple, shape: Triple, k_blocks: int) -> float:
        return self.machine.multiply_cycles(tile, shape, k_blocks)

    @cached_property
    def _least_transfers(self) -> list[LeastTransfers]:
        return list(map(LeastTransfers.of, self._operands))

    @cached_property
    def _batch(self) -> int:
        return extent(self.parts[0].batch)

    def _packs(self, operands: GemmOperands, choice: Choice) -> bool:
        """Say whether to pack the right operand. All parts agree, as `bind` keeps only one form."""
        is_weight = operands.rhs.view.tensor in _WEIGHTS and not self.has_packed_dtype
        rows = self.model._operands[0].shape[0]
        # The packed form has one size for all calls.
        is_weight &= not (isinstance(self.problem, Gemm) and self.problem._extents[1:])
        return is_weight and operands.shape[2] > 0 and self.reuses_weights(rows, choice)

    @cached_property
    def multiplied(self) -> list[Contraction]:
        """Return the parts in the form in which they are multiplied."""
        return list(self.parts)

    @cached_property
    def _operands(self) -> list[GemmOperands]:
        if self.model._swaps_operands:
            return [self._matrices(self.machine.swapped(), c.transposed()) for c in self.multiplied]
        return [self._matrices(self.machine, c) for c in self.multiplied]

    def _matrices(self, machine: Machine, c: Contraction) -> GemmOperands:
        return GemmOperands.of(machine, c)

    def cut_loops(self, choice: Choice) -> Cuts:
        return SWAPPED if self.parts and self.model._swaps_operands else PLAIN

    @cached_property
    def _swaps_operands(self) -> bool:
        """Say whether M is the better side to run along the vector lanes."""

        def estimate(operands: GemmOperands) -> float:
            (m, n, k), side = operands.shape, self.machine.costs.swap_block_elements
            copied = operands.rhs.cycles * n * k * max(1, m / side) + operands.out.cycles * m * n
            if operands.lhs.pitch is None or not operands.lhs_by_rows:
                copied += operands.lhs.cycles * m * k * max(1, n / side)
            return copied + min(self.outer_product_tiles(operands.shape).values())

        if self.machine.dot and self.machine.dot.shift:  # only the left operand can be shifted
            return False
        largest = self.multiplied[0]
        plain, swapped = (self._matrices(self.machine, c) for c in (largest, largest.transposed()))
        fills_vectors = not plain.out.transposed and plain.shape[1] >= self.machine.lanes
        bound = self.weights_are_bound and not self.has_packed_dtype and fills_vectors
        ratio = self.machine.costs.swap_time_ratio
        return not bound and estimate(swapped) < ratio * estimate(plain)

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        m, n, k = shape = self._operands[0].shape
        tiles, lhs = self.outer_product_tiles(shape), self._operands[0].lhs
        if lhs.pitch and lhs.pitch * self.machine.itemsize % PAGE == 0:
            # All rows of a tile then compete for one set of L1.
            tiles = {tile: cycles for tile, cycles in tiles.items() if tile[0] <= L1_WAYS} or tiles
        depths = self._depths(k)
        for tile in self.shortlist(asked, tiles):
            down, across = cuts(m, tile[0], *_BLOCK_M), cuts(n, tile[1], *_BLOCK_N)
            for partition in self.partitions(asked, tile, down, across, depths):
                yield from self.with_splits(asked, Choice(tile, partition, 1), shape, self._batch)

    def _depths(self, k: int) -> set[int]:
        """Choose blocks of K. Whole runs of the innermost axes make the fills' loops static."""
        c = self._operands[0].contraction
        _, (*outer, inner) = coalesce([c.lhs], c.k)
        depths = _DEPTHS if self._operands[0].lhs_by_rows else _DEPTHS + _SHALLOW_DEPTHS
        if outer and inner.extent > MAX_RUN:
            return {even_piece(inner.extent, most) for most in depths}
        step = inner.extent if outer and inner.extent else self.machine.lanes
        runs = {even_piece(ceil_div(k, step), max(1, most // step)) for most in depths}
        return {min(count * step, max(k, 1)) for count in runs}

    def step(self, number: int, choice: Choice, start: int) -> Step:
        operands, packed = self._operands[number], None
        if self._packs(operands, choice):
            packed = PackPanels(operands.lhs.machine, start, operands, choice.tile[1])
        kind = AmxStep if choice.tile_kind == "mma" else GemmStep
        return kind(operands.lhs.machine, choice, operands, packed)


class VnniGemm(ImplicitGemm):
    """Implicit GEMM with a dot instruction, on a contraction whose K counts words."""

    @cached_property
    def multiplied(self) -> list[Contraction]:
        return [
            in_vnni_layout(part, self.machine) if part.products else part for part in self.parts
        ]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        for choice in super().choices(asked):
            yield choice._replace(tile=self._in_elements(choice.tile))

    def shortlist(self, asked: Blueprint, costs: dict[Triple, float]) -> list[Triple]:
        tiles = super().shortlist(asked, costs)
        return [self._in_words(tile) for tile in tiles] if asked.tile else tiles

    def step(self, number: int, choice: Choice, start: int) -> Step:
        return super().step(number, choice._replace(tile=self._in_words(choice.tile)), start)

    def least_product_cycles(self, choice: Choice) -> float:
        return super().least_product_cycles(choice._replace(tile=self._in_words(choice.tile)))

    def _in_words(self, tile: Triple) -> Triple:
        return tile[0], tile[1], tile[2] // self.machine.group

    def _in_elements(self, tile: Triple) -> Triple:
        return tile[0], tile[1], tile[2] * self.machine.group


class AmxGemm(VnniGemm):
    """Implicit GEMM in AMX's tile registers, which take the left operand by rows."""

    def least_cycles(self, asked: Blueprint) -> float:
        return 0

    def _least_multiply_cycles(self, tile: Triple, shape: Triple, k_blocks: int) -> float:
        """Count only the tiles' starts, as the cost of the rest depends on how K lies in runs."""
        return amx_cycles(self.machine, tile, (*shape[:2], 0), 0, k_blocks)

    def _matrices(self, machine: Machine, c: Contraction) -> GemmOperands:
        return GemmOperands.of(machine, c, by_rows=True)

    def outer_product_tiles(self, shape: Triple) -> dict[Triple, float]:
        k_blocks = max(1, ceil_div(shape[2], MAX_RUN))
        depths = dict.fromkeys((AMX_SIDE, divisor_below(max(shape[2], 1), AMX_SIDE)))
        tiles = [
            (m, n, k)
            for m in (AMX_SIDE, 2 * AMX_SIDE)
            for n in (AMX_SIDE, 2 * AMX_SIDE)
            for k in depths
        ]
        return {tile: amx_cycles(self.machine, tile, shape, shape[2], k_blocks) for tile in tiles}

    def check_tile(self, tile: Triple) -> None:
        group = self.machine.group
        if {*tile[:2]} - {AMX_SIDE, 2 * AMX_SIDE} or tile[2] % group or tile[2] > AMX_SIDE * group:
            raise BlueprintError(
                f"tile={tile} with tile_kind='mma' must have an M and an N of 16 or 32, "
                f"and a K of up to {AMX_SIDE} times {group}. Use tile={(32, 32, AMX_SIDE * group)}."
            )

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        return (choice._replace(tile_kind="mma") for choice in super().choices(asked))


def _unfit_for_amx(problem: Problem, target: Target) -> str | None:
    dot = dot_for(problem, target)
    if not (AMX.issubset(target.features) and dot and dot.lhs != "i16"):
        return "needs a GPU's tensor cores, or a CPU with AMX and operands of bf16 or of bytes"
    if problem.strict and dot.lhs == "bf16":
        return "sums in an order that depends on the batch, so strict=True rules it out"
    return None


METHOD = ImplicitGemm
