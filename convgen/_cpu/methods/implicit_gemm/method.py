"""Implicit GEMM: any contraction, in cache blocks whose operands are gathered through views."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from convgen._blueprint import Blueprint, Triple
from convgen._core.contraction import Contraction
from convgen._core.integers import ceil_div, even_piece, round_up
from convgen._core.view import Axes, Axis, blocked, coalesce, extent, grain, is_dynamic
from convgen._cpu.machine import L1_WAYS, L2_BANDWIDTH, LINES_IN_FLIGHT, PAGE, Machine, vnni_name
from convgen._cpu.matrix import Matrix
from convgen._cpu.method import MAX_RUN, Method, cuts
from convgen._cpu.steps import (
    ROUND_CYCLES,
    Choice,
    PackWeights,
    Step,
    Tiling,
    blocks,
    clamped_block,
)

_WEIGHTS = ("weight", "b", vnni_name("weight"), vnni_name("b"))
# Past this many rows a tile gains nothing, and its row addresses crowd the scalar registers.
_MAX_ROWS = 16
# A shorter run of K costs more in loop exits than staging it would.
_MIN_RUN = 8
_DEPTHS = (MAX_RUN, MAX_RUN // 2, MAX_RUN // 4)
_SHALLOW_DEPTHS = (MAX_RUN // 6, MAX_RUN // 12)


@dataclass(frozen=True)
class GemmOperands:
    """A contraction's three matrices. The left one is staged whichever way it is read faster."""

    contraction: Contraction
    lhs: Matrix
    rhs: Matrix
    out: Matrix

    @classmethod
    def of(cls, machine: Machine, c: Contraction) -> "GemmOperands":
        lhs = Matrix(machine, c.lhs, c.m, c.k)
        if lhs.transposed:
            lhs = Matrix(machine, c.lhs, c.k, c.m)
        return cls(c, lhs, Matrix(machine, c.rhs, c.k, c.n), Matrix(machine, c.out, c.m, c.n))

    @cached_property
    def shape(self) -> Triple:
        return self.contraction.shape

    @cached_property
    def window_axes(self) -> tuple[Axis, Axes] | None:
        """The left operand's last axis of M and its axes of K, if K runs along memory in runs."""
        (view,), k = coalesce([self.lhs.view], self.contraction.k)
        (view,), m = coalesce([view], self.contraction.m)
        forwards = all(view.stride(axis) > 0 for axis in (m[-1], *k[-2:]))
        runs = self.lhs_by_rows and self.lhs.pitch is None and view.stride(k[-1]) == 1
        undecoded = view.tensor in self.lhs.machine.undecoded
        return (m[-1], k) if runs and forwards and undecoded else None

    @cached_property
    def lhs_by_rows(self) -> bool:
        return self.lhs.columns == self.contraction.k


@dataclass(frozen=True)
class PackPanels(PackWeights):
    """Lays the right operand out as panels, each one tile wide and all of K long."""

    operands: GemmOperands
    width: int

    @property
    def transposed(self) -> bool:
        return self.operands.rhs.transposed and self.width % self.machine.lanes == 0

    @property
    def block(self) -> tuple[int, int]:
        """The (N, K) of an item: long in the direction in which the source is contiguous."""
        return (self.width, 1024) if self.transposed else (16 * self.width, 32)

    @property
    def grid(self) -> Axes:
        (_, n, k), (block_n, block_k) = self.operands.shape, self.block
        return self.operands.contraction.batch + blocks(k=(k, block_k), n=(n, block_n))

    @property
    def size(self) -> int:
        _, n, k = self.operands.shape
        return extent(self.operands.contraction.batch) * round_up(n, self.width) * k

    @property
    def cycles(self) -> float:
        return self.size * (self.operands.rhs.cycles + self.machine.far_cycles(1.5)) + ROUND_CYCLES


@dataclass(frozen=True)
class GemmStep(Step):
    """An item is one block of the result, summed over one split of K, a block of K at a time."""

    operands: GemmOperands
    choice: Choice
    packed: PackPanels | None

    @cached_property
    def interval(self) -> int:
        """How much of K one split covers."""
        return ceil_div(self.operands.shape[2], self.choice.split_k)

    @cached_property
    def block(self) -> Triple:
        return clamped_block(self.choice, self.operands.shape)

    @cached_property
    def lhs_in_place(self) -> bool:
        """Whether the left operand is read where it lies."""
        lhs, m = self.operands.lhs, self.operands.contraction.m
        fits = grain(m) >= self.block[0] or grain(m) % self.choice.tile[0] == 0
        return fits and (lhs.pitch is not None if self.operands.lhs_by_rows else lhs.is_narrow)

    @property
    def stages_ragged_band(self) -> bool:
        """Whether only whole tiles are read in place, as a call may have too few rows for one."""
        plain = self.operands.lhs_by_rows and self.operands.lhs.pitch is not None
        return plain and not self.lhs_in_place and is_dynamic(self.operands.contraction.m)

    @cached_property
    def window_run(self) -> int:
        """If a block of K is evenly spaced runs of memory, their length, and otherwise 0.

        Tiles can then read their windows in place, and only those at an edge are staged.
        """
        if not self.operands.window_axes or not self.interval:
            return 0
        if is_dynamic(self.operands.contraction.k):
            return 0
        (x, (*outer, run)), depth = self.operands.window_axes, self.block[2]
        runs, rest = divmod(depth, run.extent)
        regular = run.extent % depth == 0 or (not rest and outer and outer[-1].extent % runs == 0)
        whole = self.operands.shape[2] % (depth * self.choice.split_k) == 0
        long = min(run.extent, depth) >= _MIN_RUN and x.extent >= self.choice.tile[0]
        return min(run.extent, depth) if regular and whole and long else 0

    @property
    def _staged_share(self) -> float:
        """Of the left operand."""
        if not self.window_run or not self.operands.window_axes:
            return 0 if self.lhs_in_place else 1
        row, height = self.operands.window_axes[0].extent, self.choice.tile[0]
        edges = (row % height > 0) + bool(self.operands.lhs.view.bounds)
        return min(1, edges * height / row)

    @property
    def starts_early(self) -> bool:
        """Whether the last block starts some rows early, so that its last tile is whole."""
        return self.lhs_in_place and grain(self.operands.contraction.m) % self.choice.tile[0] != 0

    @cached_property
    def rhs_in_place(self) -> bool:
        """Whether the right operand is read where it lies, as a copy would not pay."""
        c, (rows, width, _) = self.operands.contraction, self.choice.tile
        plain = self.operands.rhs.pitch is not None and grain(c.n) % width == 0
        return not self.packed and plain and (extent(c.m) <= rows or self.operands.rhs.is_narrow)

    @property
    def band(self) -> int:
        """The rows of the left operand that are staged at once: a tile's, so they stay in L1."""
        return self.choice.tile[0] if self.operands.lhs_by_rows else self.block[0]

    @cached_property
    def lhs_pitch(self) -> int:
        return self.machine.pitch(self.block[2] if self.operands.lhs_by_rows else self.block[0])

    @property
    def keeps_block(self) -> bool:
        """Whether sums wait in a stage until the block is done, rather than leave tile by tile."""
        return self.interval > self.block[2] or self.operands.out.transposed

    @property
    def stores_whole_lines(self) -> bool:
        return self.choice.tile[1] % self.machine.line == 0 and not self.operands.out.transposed

    @property
    def is_shifted(self) -> bool:
        return bool(self.machine.dot and self.machine.dot.shift)

    @property
    def sums_pitch(self) -> int:
        width = self.block[1] if self.keeps_block or not self.interval else self.choice.tile[1]
        return self.machine.pitch(width + self.machine.lanes)

    @cached_property
    def grid(self) -> Axes:
        c, (block_m, block_n, _) = self.operands.contraction, self.block
        down, across = blocked("m", c.m, block_m), blocked("n", c.n, block_n)
        # Neighbouring items share the operand that is worth keeping in L2.
        order = (across, down) if self.holds_rhs else (down, across)
        return (Axis("split", self.choice.split_k), *c.batch, *order)

    @cached_property
    def holds_rhs(self) -> bool:
        held = self.block[1] * self.interval * self.machine.itemsize
        return self.packed is not None and held <= self.machine.l2 * 5 // 8

    @cached_property
    def stages(self) -> dict[str, int]:
        m, n, k = self.block
        lhs_rows = self.band if self.operands.lhs_by_rows else k
        kept_rows = m + self.machine.lanes if self.keeps_block else self.choice.tile[0]
        return {
            "lhs": 0 if self.lhs_in_place else lhs_rows * self.lhs_pitch,
            "rhs": 0 if self.packed or self.rhs_in_place else n * k,
            "sums": kept_rows * self.sums_pitch,
            "shifts": n * self.is_shifted,
        }

    @cached_property
    def tiling(self) -> Tiling | None:
        if not self.interval:
            return None
        (_, n, k), (rows, width, unroll), lanes = self.block, self.choice.tile, self.machine.lanes
        run = self.window_run or k
        return Tiling(
            tiles=blocks(tile_m=(self.band, rows), tile_n=(n, width)),
            registers=(Axis("row", rows), Axis("vector", width // lanes), Axis("lane", lanes)),
            reductions=(Axis("run", k // run), Axis("k", run)),
            window=(self.machine.within,) if self.machine.dot else (),
            unroll=unroll,
            dot=self.machine.dot,
        )

    @property
    def _waiting_cycles(self) -> float:
        """Per block of K. Where K runs across memory, each tile prefetches a share of the next."""
        if self.operands.lhs_by_rows:
            return 0
        (m, n, k), (rows, width, _), line = self.block, self.choice.tile, self.machine.line
        asked = (m + (0 if self.packed else n)) * k
        in_flight = (m // rows) * (n // width) * LINES_IN_FLIGHT * line
        return self.machine.far_cycles(max(0, asked - in_flight))

    @cached_property
    def cycles(self) -> float:
        machine, operands, splits = self.machine, self.operands, self.choice.split_k
        (m, n, k), (block_m, block_n, block_k) = operands.shape, self.block
        down, across = ceil_div(m, block_m), ceil_div(n, block_n)
        k_blocks = splits * max(1, ceil_div(self.interval, block_k))
        cycles = tile_cycles(machine, self.choice.tile, operands.shape, k_blocks)
        cycles += (200 + self._waiting_cycles) * down * across * k_blocks
        cycles += splits * m * n * operands.out.cycles
        # Reading in place overlaps with the multiply. A fill does not.
        far = machine.far_cycles(1)
        cycles += m * k * across * (far / 4 + self._staged_share * (far / 8 + operands.lhs.cycles))
        if self.packed or self.rhs_in_place:
            cycles += n * k * (1 if self.holds_rhs else down) * far / 4
        else:
            cycles += n * k * down * (far / 2 + operands.rhs.cycles)
        cycles += self.is_shifted * n * k * down * machine.itemsize / L2_BANDWIDTH
        resident = (block_n * block_k + self.stages["lhs"] + self.stages["sums"]) * machine.itemsize
        crowding = max(0.0, resident / machine.l2 - 0.7)
        return extent(operands.contraction.batch) * cycles * (1 + 0.3 * crowding)


def tile_cycles(machine: Machine, tile: Triple, shape: Triple, k_blocks: int) -> float:
    """To multiply matrices of `shape` that are in L2, in register tiles."""
    (m, n, k), (rows, width, _) = shape, tile
    vectors = width // machine.lanes
    streaming = width * machine.itemsize / L2_BANDWIDTH
    step = max(machine.step_cycles(rows * vectors, rows + vectors), streaming)
    return ceil_div(m, rows) * ceil_div(n, width) * (k * step + k_blocks * (12 + rows * vectors))


def outer_product_tiles(method: Method, shape: Triple) -> dict[Triple, float]:
    """Every tile that fits the registers, with what it costs on `shape`."""
    machine = method.machine
    tiles = [(r, v * machine.lanes, 1) for r in range(1, _MAX_ROWS + 1) for v in range(1, 9)]
    return {
        tile: tile_cycles(machine, tile, shape, max(1, ceil_div(shape[2], MAX_RUN)))
        for tile in tiles
        if method.registers(tile) <= machine.registers
    }


@dataclass(frozen=True)
class ImplicitGemm(Method):
    @cached_property
    def contractions(self) -> list[Contraction]:
        """The parts as they are multiplied."""
        return list(self.parts)

    @cached_property
    def _operands(self) -> list[GemmOperands]:
        if self.model._swaps_operands:
            return [
                GemmOperands.of(self.machine.swapped(), c.transposed()) for c in self.contractions
            ]
        return [GemmOperands.of(self.machine, c) for c in self.contractions]

    @cached_property
    def _swaps_operands(self) -> bool:
        """Whether M is the better side to run along the vector lanes."""

        def estimate(operands: GemmOperands) -> float:
            m, n, k = operands.shape
            copied = operands.rhs.cycles * n * k * max(1, m / 256) + operands.out.cycles * m * n
            if operands.lhs.pitch is None or not operands.lhs_by_rows:
                copied += operands.lhs.cycles * m * k * max(1, n / 256)
            return copied + min(outer_product_tiles(self, operands.shape).values())

        if self.machine.dot and self.machine.dot.shift:  # only the left operand can be shifted
            return False
        largest = self.contractions[0]
        plain, swapped = (GemmOperands.of(self.machine, c) for c in (largest, largest.transposed()))
        bound = (
            self.weights_are_bound
            and not self.has_packed_dtype
            and not plain.out.transposed
            and plain.shape[1] >= self.machine.lanes
        )
        return not bound and estimate(swapped) < 0.97 * estimate(plain)

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        m, n, k = shape = self._operands[0].shape
        batch = extent(self.parts[0].batch)
        tiles, lhs = outer_product_tiles(self, shape), self._operands[0].lhs
        if lhs.pitch and lhs.pitch * self.machine.itemsize % PAGE == 0:
            # All rows of a tile then compete for one set of L1.
            tiles = {tile: cycles for tile, cycles in tiles.items() if tile[0] <= L1_WAYS}
        for tile in self.shortlist(asked, tiles):
            down, across = cuts(m, tile[0], 512, 24), cuts(n, tile[1], 1024, 48)
            for partition in self.partitions(asked, tile, down, across, self._depths(k)):
                block_m, block_n, block_k = Choice(tile, partition, 1).block
                items = batch * ceil_div(m, block_m) * ceil_div(n, block_n)
                for splits in self.splits(asked, items, ceil_div(k, block_k)):
                    yield Choice(tile, partition, splits)

    def _depths(self, k: int) -> set[int]:
        """Blocks of K. Whole runs of the innermost axes make the fills' loops static."""
        c = self._operands[0].contraction
        _, (*outer, inner) = coalesce([c.lhs], c.k)
        depths = _DEPTHS if self._operands[0].lhs_by_rows else _DEPTHS + _SHALLOW_DEPTHS
        if outer and inner.extent > MAX_RUN:
            return {even_piece(inner.extent, most) for most in depths}
        step = inner.extent if outer and inner.extent else self.machine.lanes
        runs = {even_piece(ceil_div(k, step), max(1, most // step)) for most in depths}
        return {min(count * step, max(k, 1)) for count in runs}

    def steps(self, choice: Choice) -> list[Step]:
        packings: list[PackWeights] = []
        products: list[Step] = []
        # Every part packs its weights or none does: `bind` keeps only the packed ones.
        reused = self.model._operands[0].shape[0] > 2 * choice.block[0] or self.weights_are_bound
        for operands in self._operands:
            machine, packed = operands.lhs.machine, None
            is_weight = operands.rhs.view.tensor in _WEIGHTS and not self.has_packed_dtype
            if is_weight and operands.shape[2] and reused:
                start = sum(packing.size for packing in packings)
                packed = PackPanels(machine, start, operands, choice.tile[1])
                packings.append(packed)
            products.append(GemmStep(machine, operands, choice, packed))
        return [*packings, *products]


def zero_steps(method: Method, splits: int) -> list[Step]:
    """For the parts of a result that no product reaches, whatever method computes the rest."""
    machine, steps = method.machine, list[Step]()
    for part in method.parts:
        if not part.products:
            # Groups become columns, or a depthwise result would be written a lane at a time.
            wide = replace(
                part, batch=(Axis("batch", 1),), n=(*part.n[:-1], *part.batch, part.n[-1])
            )
            choice = Choice((1, machine.lanes, 1), (64, 32, 1), splits)
            steps.append(GemmStep(machine, GemmOperands.of(machine, wide), choice, None))
    return steps
