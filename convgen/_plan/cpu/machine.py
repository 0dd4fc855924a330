"""A CPU core as the planner sees it, and what moving data costs on it.

Costs are in cycles of one core. They only have to rank plans, so one model serves all CPUs: two
vector FMAs and two loads a cycle, at the target's vector width, register count and cache sizes.
"""

from dataclasses import dataclass
from typing import Self

from convgen._plan.view import Axes, View, ceil_div, coalesce, round_up
from convgen._problem.dtypes import itemsize
from convgen._target import Target
from convgen._target.cpu import instruction_set

CACHE_LINE = 64
PAGE = 4096
L1_WAYS = 8
FMA_LATENCY = 5
# Bytes a cycle that one core streams from its L2, and from beyond it.
L2_BANDWIDTH = 32
FAR_BANDWIDTH = 12
# Up to this stride a vector is loaded whole and thinned out; past it, lane by lane.
MAX_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class Machine:
    dtype: str
    lanes: int
    registers: int
    l1: int
    l2: int

    @classmethod
    def of(cls, target: Target, dtype: str) -> Self:
        assert target.caches is not None
        isa = instruction_set(target.features)
        return cls(dtype, isa.vector_bytes // itemsize(dtype), isa.registers, *target.caches)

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
        return max(fmas / 2, loads / 2, FMA_LATENCY) + 0.08 * loads + 0.1

    def walk_cycles(self, view: View, axes: Axes) -> float:
        """Per element, to move a tensor in vectors that run along `axes`."""
        (view,), axes = coalesce([view], axes)
        run, stride = max(axes[-1].extent, 1), view.stride(axes[-1])
        per_vector = stride if 1 <= stride <= MAX_SHUFFLED_STRIDE else 1.5 * self.lanes
        per_run = 4 + 2 * len(view.bounds) + 2 * (len(axes) > 2)
        return (per_run + per_vector * round_up(run, self.lanes) / self.lanes) / run

    @property
    def transpose_cycles(self) -> float:
        """Per element, to transpose squares of vectors on the way."""
        return self.lanes.bit_length() / 2 / self.lanes
