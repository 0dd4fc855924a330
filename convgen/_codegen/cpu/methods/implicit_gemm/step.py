"""The step of implicit GEMM: which operands it stages, its loops and its estimated time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Axes, Axis, blocked, extent, grain, is_dynamic
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.cpu.panels import GemmOperands, PackPanels
from convgen._codegen.cpu.steps import BlockedStep, Choice, Tiling, blocks, register_axes
from convgen._support.integers import ceil_div

# A shorter run of K costs more in loop exits than staging it would.
_MIN_RUN = 8
# The rows and vectors of an item that only stores zeros.
_EMPTY_PARTITION = (64, 32, 1)


@dataclass(frozen=True)
class GemmStep(BlockedStep):
    """Implicit GEMM. An item is one block of the result, summed over one split of K."""

    operands: GemmOperands
    packed: PackPanels | None = None

    @property
    def contraction(self) -> Contraction:
        return self.operands.contraction

    @cached_property
    def lhs_in_place(self) -> bool:
        """Say whether the left operand is read where it lies."""
        lhs, m = self.operands.lhs, self.contraction.m
        fits = grain(m) >= self.block[0] or grain(m) % self.choice.tile[0] == 0
        return fits and (lhs.pitch is not None if self.operands.lhs_by_rows else lhs.is_narrow)

    @property
    def stages_ragged_band(self) -> bool:
        """Say whether a short last band is staged, while whole tiles are read in place."""
        plain = self.operands.lhs_by_rows and self.operands.lhs.pitch is not None
        return plain and not self.lhs_in_place and is_dynamic(self.contraction.m)

    @cached_property
    def window_run(self) -> int:
        """Return the length of the evenly spaced runs that make up a block of K, or else 0.

        Tiles can then read their windows in place, and only those at an edge are staged.
        """
        if not self.operands.window_axes or not self.interval:
            return 0
        if is_dynamic(self.contraction.k):
            return 0
        (x, (*outer, run)), depth = self.operands.window_axes, self.block[2]
        runs, rest = divmod(depth, run.extent)
        regular = run.extent % depth == 0 or (not rest and outer and outer[-1].extent % runs == 0)
        whole = self.shape[2] % (depth * self.choice.split_k) == 0
        elements = min(run.extent, depth) * self.operands.lhs_unit
        long = elements >= _MIN_RUN and x.extent >= self.choice.tile[0]
        return min(run.extent, depth) if regular and whole and long else 0

    @property
    def _staged_share(self) -> float:
        """Return the share of the left operand that goes through a stage."""
        if not self.window_run or not self.operands.window_axes:
            return 0 if self.lhs_in_place else 1
        row, height = self.operands.window_axes[0].extent, self.choice.tile[0]
        edges = (grain(self.operands.window_axes[:1]) % height > 0) + bool(
            self.operands.lhs.view.bounds
        )
        return min(1, edges * height / row)

    @property
    def starts_early(self) -> bool:
        """Say whether the last block starts some rows early, so that its last tile is whole."""
        return self.lhs_in_place and grain(self.contraction.m) % self.choice.tile[0] != 0

    @cached_property
    def rhs_in_place(self) -> bool:
        """Say whether the right operand is read where it lies, as a copy would not pay."""
        c, (rows, width, _) = self.contraction, self.choice.tile
        plain = self.operands.rhs.pitch is not None and grain(c.n) % width == 0
        return not self.packed and plain and (extent(c.m) <= rows or self.operands.rhs.is_narrow)

    @property
    def band(self) -> int:
        """Count the left operand's rows staged at once. By rows it is one tile, to stay in L1."""
        return self.choice.tile[0] if self.operands.lhs_by_rows else self.block[0]

    @cached_property
    def lhs_pitch(self) -> int:
        return self.machine.pitch(self.block[2] if self.operands.lhs_by_rows else self.block[0])

    @property
    def keeps_block(self) -> bool:
        """Say whether sums wait in a stage until the block ends, rather than leave by tiles."""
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
        c, (block_m, block_n, _) = self.contraction, self.block
        down, across = blocked("m", c.m, block_m), blocked("n", c.n, block_n)
        # Neighbouring items share the operand that is worth keeping in L2.
        return self.grid_of(across, down) if self.holds_rhs else self.grid_of(down, across)

    @cached_property
    def holds_rhs(self) -> bool:
        """Say whether an item's packed weights are few enough to stay in L2 for the next item."""
        return bool(self.packed) and panels_fit_l2(self.machine, self.block[1] * self.interval)

    @property
    def prefetched_bytes(self) -> int:
        """Return how many bytes of the next packed weights a tile prefetches per step of K."""
        (rows, width, _), sets = self.choice.tile, self.grid[:-1]
        is_all = self.holds_rhs and extent(sets) == 1 and self.interval <= self.block[2]
        if not self.packed or is_all:
            return 0
        return ceil_div(width * self.machine.itemsize, self.block[0] // rows)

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
        (_, n, k), (rows, width, unroll) = self.block, self.choice.tile
        run = self.window_run or k
        return Tiling(
            tiles=blocks(tile_m=(self.band, rows), tile_n=(n, width)),
            registers=register_axes(self.choice.tile, self.machine.lanes),
            reductions=(Axis("run", k // run), Axis("k", run)),
            window=(self.machine.within,) if self.machine.dot else (),
            unroll=unroll,
            dot=self.machine.dot,
        )

    @property
    def _waiting_cycles(self) -> float:
        """Estimate how long a block of K waits for the prefetches that its tiles cannot hide."""
        if self.operands.lhs_by_rows:
            return 0
        (m, n, k), (rows, width, _), line = self.block, self.choice.tile, self.machine.line
        asked = (m + (0 if self.packed else n)) * k
        in_flight = (m // rows) * (n // width) * self.machine.costs.lines_in_flight * line
        return self.machine.far_cycles(max(0, asked - in_flight))

    def _multiply_cycles(self, k_blocks: int) -> float:
        return self.machine.multiply_cycles(self.choice.tile, self.shape, k_blocks)

    @cached_property
    def cycles(self) -> float:
        machine, operands, splits = self.machine, self.operands, self.choice.split_k
        (m, n, k), (block_m, block_n, block_k), costs = self.shape, self.block, machine.costs
        down, across = ceil_div(m, block_m), ceil_div(n, block_n)
        k_blocks = splits * max(1, ceil_div(self.interval, block_k))
        cycles = self._multiply_cycles(k_blocks)
        cycles += (costs.block_cycles + self._waiting_cycles) * down * across * k_blocks
        cycles += splits * m * n * operands.out.cycles
        far = machine.far_cycles(1)
        in_place, filled = far * costs.in_place_exposed, far * costs.lhs_fill_exposed
        cycles += m * k * across * (in_place + self._staged_share * (filled + operands.lhs.cycles))
        if self.packed or self.rhs_in_place:
            cycles += n * k * (1 if self.holds_rhs else down) * in_place
        else:
            cycles += n * k * down * (far * costs.rhs_fill_exposed + operands.rhs.cycles)
        cycles += machine.l2_cycles(self.is_shifted * n * k * down)
        resident = block_n * block_k + self.stages["lhs"] + self.stages["sums"]
        slowed = 1 + costs.crowding_slowdown * machine.crowding(resident, costs.crowded_l2_share)
        return extent(operands.contraction.batch) * cycles * slowed


class LeastTransfers(NamedTuple):
    """Lower bounds on what `GemmStep.cycles` charges for one pass over each whole matrix."""

    lhs: float
    rhs: float
    packed_rhs: float
    out: float

    @classmethod
    def of(cls, operands: GemmOperands) -> "LeastTransfers":
        """Charge an operand for staging only if no choice of blocks could read it in place."""
        (m, n, k), lhs, rhs = operands.shape, operands.lhs, operands.rhs
        costs, far = lhs.machine.costs, lhs.machine.far_cycles(1)
        per_lhs = in_place = far * costs.in_place_exposed
        if lhs.pitch is None and not operands.window_axes:
            per_lhs += far * costs.lhs_fill_exposed + lhs.cycles
        staged = far * costs.rhs_fill_exposed + rhs.cycles
        per_rhs = staged if rhs.pitch is None else min(in_place, staged)
        return cls(m * k * per_lhs, n * k * per_rhs, n * k * in_place, m * n * operands.out.cycles)


def panels_fit_l2(machine: Machine, elements: int) -> bool:
    return elements * machine.itemsize <= machine.l2 * machine.costs.panels_l2_share


def empty_sum(machine: Machine, part: GemmOperands, splits: int) -> GemmStep:
    """Plan a part of the result that no product reaches, whatever method computes the rest."""
    return GemmStep(machine, Choice((1, machine.lanes, 1), _EMPTY_PARTITION, splits), part)
