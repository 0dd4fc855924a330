"""A CPU core as the planner sees it, and what moving data costs on it.

Costs are in cycles of one core. They only have to rank plans, so one model serves all CPUs: two
vector FMAs and two loads a cycle, at the target's vector width, register count and cache sizes.
"""

from dataclasses import dataclass, replace
from typing import Self

from convgen._core.integers import ceil_div, round_up
from convgen._core.view import Axes, Axis, View, coalesce
from convgen._cpu.arithmetic import DotInstruction, decoded_dtype, sides
from convgen._problem import Problem
from convgen._problem.dtypes import itemsize
from convgen._target import Target
from convgen._target.cpu import instruction_set

CACHE_LINE = 64
PAGE = 4096
L1_WAYS = 8
FMA_LATENCY = 5
# To decode a vector of a narrow dtype, beside a multiply that uses it.
DECODE_CYCLES = 0.5
# Bytes a cycle that one core streams from its L2, and from beyond it.
L2_BANDWIDTH = 32
FAR_BANDWIDTH = 12
# Prefetched lines that can be on their way at once. The core waits to ask for more.
LINES_IN_FLIGHT = 48
# Up to this stride a vector is loaded whole and thinned out; past it, lane by lane.
MAX_SHUFFLED_STRIDE = 4


def vnni_name(tensor: str) -> str:
    """The name of a tensor's memory as an array of words."""
    return f"{tensor}.words"


@dataclass(frozen=True)
class Machine:
    """Stages and sums hold elements of `dtype`. With a `dot`, those of the operands are words."""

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
    # Of a vector multiply-add, in FMAs.
    cost: float = 1

    @classmethod
    def of(cls, target: Target, problem: Problem, dot: DotInstruction | None = None) -> Self:
        assert target.caches is not None
        isa, (lhs, rhs) = instruction_set(target.features), sides(problem)
        dtype = problem.accumulator if dot else decoded_dtype(problem)
        words = {lhs: dot.lhs, rhs: dot.rhs} if dot else {}
        undecoded = {vnni_name(spec.name) for spec in words if spec.dtype == words[spec]}
        undecoded |= {spec.name for spec in (lhs, rhs) if spec.dtype == dtype}
        cost = dot.cost if dot else 3 if dtype == "i32" else 1
        return cls(
            dtype,
            isa.vector_bytes // itemsize(dtype),
            isa.registers - (cost > 1),  # one holds the product
            *target.caches,
            frozenset(undecoded),
            dot,
            tuple((spec.name, staged) for spec, staged in words.items()),
            cost,
        )

    def swapped(self) -> Self:
        """For a contraction whose operands have changed places."""
        return replace(self, dot=self.dot and self.dot.swapped())

    @property
    def group(self) -> int:
        """How many elements of an operand a lane multiplies at once."""
        return self.dot.group if self.dot else 1

    @property
    def within(self) -> Axis:
        """The axis over those elements."""
        return Axis("within", self.group)

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def line(self) -> int:
        """Elements in a cache line."""
        return CACHE_LINE // self.itemsize

    def pitch(self, width: int) -> int:
        """A row length for a stage: an odd number of lines, so that rows fall in all cache sets."""
        return (ceil_div(width, self.line) | 1) * self.line

    def far_cycles(self, elements: float) -> float:
        """To bring elements in from beyond L2."""
        return elements * self.itemsize / FAR_BANDWIDTH

    def step_cycles(self, fmas: int, loads: float) -> float:
        """For one step of a register tile. Of two tiles that tie, the one that loads less wins."""
        return max(fmas * self.cost / 2, loads / 2, FMA_LATENCY) + 0.08 * loads + 0.1

    def walk_cycles(self, view: View, axes: Axes) -> float:
        """Per element, to move a tensor in vectors that run along `axes`."""
        (view,), axes = coalesce([view], axes)
        run, stride = max(axes[-1].extent, 1), view.stride(axes[-1])
        per_vector = stride if 1 <= stride <= MAX_SHUFFLED_STRIDE else 1.5 * self.lanes
        if view.stride(self.within):
            adjacent = (view.stride(self.within), stride) == (1, self.group)
            per_vector = 1.5 if adjacent else 1.5 * self.group * per_vector
        per_run = 4 + 2 * len(view.bounds) + 2 * (len(axes) > 2)
        return (per_run + per_vector * round_up(run, self.lanes) / self.lanes) / run

    @property
    def transpose_cycles(self) -> float:
        """Per element, to transpose squares of vectors on the way."""
        return self.lanes.bit_length() / 2 / self.lanes
