"""A CPU core as the planner sees it for one problem, and what work costs on it in cycles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from convgen._codegen.core.lowering import sides
from convgen._codegen.core.view import Axes, Axis, View, coalesce
from convgen._codegen.cpu.arithmetic import DotInstruction, decoded_dtype
from convgen._codegen.cpu.costs import FAMILIES, Costs, family
from convgen._problem import Problem
from convgen._problem.blueprint import Triple
from convgen._problem.dtypes import is_integer, itemsize
from convgen._support.integers import ceil_div, round_up
from convgen._target import Target
from convgen._target.cpu import instruction_set

CACHE_LINE, PAGE = 64, 4096  # bytes
L1_WAYS = 8
# The rows of an AMX tile register, and the 32-bit words in each row.
AMX_SIDE = 16
# Up to this stride a vector is loaded whole and thinned out; past it, lane by lane.
MAX_SHUFFLED_STRIDE = 4


def vnni_name(tensor: str) -> str:
    """Return the name of a tensor's memory as an array of words."""
    return f"{tensor}.words"


@dataclass(frozen=True)
class Machine:
    """One core, with the dtype in which it multiplies a problem.

    Stages and sums hold `dtype`. With a `dot`, the operands' stages hold 32-bit words instead.
    """

    costs: Costs
    dtype: str
    lanes: int
    registers: int
    l1: int
    l2: int
    # The tensors that can be multiplied where they lie.
    undecoded: frozenset[str]
    dot: DotInstruction | None
    # With a `dot`, the dtype of the elements in each operand's words, by name.
    staged: tuple[tuple[str, str], ...] = ()
    decodes_integers: bool = False

    @classmethod
    def of(cls, target: Target, problem: Problem, dot: DotInstruction | None = None) -> Self:
        assert target.caches is not None
        isa, (lhs, rhs) = instruction_set(target.features), sides(problem)
        dtype = problem.accumulator if dot else decoded_dtype(problem)
        words = {lhs: dot.lhs, rhs: dot.rhs} if dot else {}
        undecoded = {vnni_name(spec.name) for spec in words if spec.dtype == words[spec]}
        undecoded |= {spec.name for spec in (lhs, rhs) if spec.dtype == dtype}
        # Without an FMA, one register holds the product. Pairs need a vector of ones too.
        spare = (dot.lhs == "i16") + 2 * dot.by_pairs if dot else dtype == "i32"
        return cls(
            FAMILIES[family(target)],
            dtype,
            isa.vector_bytes // itemsize(dtype),
            isa.registers - spare,
            *target.caches,
            frozenset(undecoded),
            dot,
            tuple((spec.name, staged) for spec, staged in words.items()),
            is_integer(lhs.dtype),
        )

    def swapped(self) -> Self:
        """Return the machine for a contraction whose operands have changed places."""
        return replace(self, dot=self.dot and self.dot.swapped())

    @property
    def group(self) -> int:
        """Return how many elements of an operand a lane multiplies at once."""
        return self.dot.group if self.dot else 1

    @property
    def within(self) -> Axis:
        """Return the axis over the elements of a word."""
        return Axis("within", self.group)

    @cached_property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @cached_property
    def line(self) -> int:
        """Return how many elements a cache line holds."""
        return CACHE_LINE // self.itemsize

    def pitch(self, width: int) -> int:
        """Round a stage's row up to an odd number of lines, so that rows use all cache sets."""
        return (ceil_div(width, self.line) | 1) * self.line

    def far_cycles(self, elements: float) -> float:
        """Estimate the time to bring elements in from beyond L2."""
        return elements * self.itemsize / self.costs.far_bytes_per_cycle

    def l2_cycles(self, elements: float) -> float:
        """Estimate the time to stream elements from L2."""
        return elements * self.itemsize / self.costs.l2_bytes_per_cycle

    def fmas_for(self, dot: DotInstruction | None) -> float:
        """Count the FMAs that take as long as one multiply-add, by `dot` or of plain vectors."""
        costs = self.costs
        if not dot:
            return costs.i32_fmas if self.dtype == "i32" else 1
        if dot.by_pairs:
            return costs.paired_dot_fmas
        return {"i16": costs.i16_dot_fmas, "bf16": costs.bf16_dot_fmas}.get(dot.lhs, 1)

    def step_cycles(self, fmas: int, loads: float) -> float:
        """Estimate one step of a register tile along K, from its counts of FMAs and loads."""
        costs, slowdown = self.costs, self.fmas_for(self.dot)
        issue = max(fmas * slowdown / costs.fmas_per_cycle, loads / costs.loads_per_cycle)
        return max(issue, costs.fma_latency_cycles) + costs.load_cycles * loads + costs.loop_cycles

    def multiply_cycles(self, tile: Triple, shape: Triple, k_blocks: int) -> float:
        """Estimate the product of two matrices that are in L2, in register tiles."""
        (m, n, k), (rows, width, _), vectors = shape, tile, tile[1] // self.lanes
        if (step := self._tile_steps.get(tile)) is None:
            step = max(self.step_cycles(rows * vectors, rows + vectors), self.l2_cycles(width))
            self._tile_steps[tile] = step
        starts = k_blocks * (self.costs.tile_cycles + rows * vectors)
        return ceil_div(m, rows) * ceil_div(n, width) * (k * step + starts)

    @cached_property
    def _tile_steps(self) -> dict[Triple, float]:
        """Return the cycles of one step along K, for each tile that has been estimated so far."""
        return {}

    def least_shared_cycles(self, cycles: float, items: int) -> float:
        """Bound a step's estimate from below, counting only the cores that get no item."""
        total, threads = 0.0, cycles // self.costs.thread_cycles
        for weight, cores in self.costs.core_mix:
            if cores > items:
                weight *= max(items, min(cores, threads // cores.bit_length())) / items
            total += weight
        return total * cycles

    def crowding(self, elements: int, l2_share: float) -> float:
        """Return how far a working set exceeds `l2_share` of L2, in units of the L2's size."""
        return max(0.0, elements * self.itemsize / self.l2 - l2_share)

    def walk_cycles(self, view: View, axes: Axes) -> float:
        """Estimate the time to move one element of a view, in vectors that run along `axes`."""
        (view,), axes = coalesce([view], axes)
        costs, run, stride = self.costs, max(axes[-1].extent, 1), view.stride(axes[-1])
        per_vector = (
            stride if 1 <= stride <= MAX_SHUFFLED_STRIDE else costs.gather_cycles * self.lanes
        )
        if view.stride(self.within):
            adjacent = (view.stride(self.within), stride) == (1, self.group)
            per_vector = costs.vnni_cycles * (1 if adjacent else self.group * per_vector)
            if any(bound.index[self.within] for bound in view.bounds):
                per_vector += costs.narrow_mask_cycles * self.group * self.lanes
        per_run = costs.run_cycles + costs.bound_cycles * len(view.bounds)
        per_run += costs.outer_axes_cycles * (len(axes) > 2)
        return (per_run + per_vector * round_up(run, self.lanes) / self.lanes) / run

    @property
    def transpose_cycles(self) -> float:
        """Estimate the time that transposing squares of vectors adds to each element."""
        return self.lanes.bit_length() * self.costs.shuffle_cycles / self.lanes
