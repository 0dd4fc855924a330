"""Plans a loop for a GPU: how many elements a thread takes, or how many threads an element."""

import math
from dataclasses import dataclass
from typing import Any

from convgen._codegen.loops.nest import LoopNest
from convgen._graph.expressions import type_of
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphTensor
from convgen._problem.dtypes import itemsize
from convgen._problem.expression.tree import Call
from convgen._problem.formula import Size, common_factor
from convgen._support.integers import ceil_div, power_below

# A loop runs in workgroups of so many threads, and with at most so many of them.
LOOP_THREADS, LOOP_WORKGROUPS = 128, 2**15
# The most elements and bytes of one access. SPIR-V's vectors have no more elements.
_WIDEST, _WIDEST_BYTES = 4, 16
# A loop of more operations is bound by its arithmetic, and repeating it only slows the compile.
_MAX_WIDENED_OPERATIONS = 64
# Each thread that shares a reduction gets at least so many terms. A smaller team saves too little.
_TERMS_PER_MEMBER, _LEAST_TEAM = 4, 4
# Where the terms are far apart, a team has at most so many threads, so that neighbouring threads
# still read neighbouring elements. It is formed only if the results are too few to fill a GPU.
_STRIDED_TEAM, _ENOUGH_THREADS = 8, 2**16


@dataclass(frozen=True)
class GpuLoop:
    """The plan of a nest on a GPU. At most one of `width` and `team` is above 1."""

    nest: LoopNest
    # A thread computes so many neighbours along the last outer axis. It reads or writes them at
    # once in the parameters whose numbers are in `wide`.
    width: int = 1
    wide: tuple[int, ...] = ()
    # So many threads share the last axis of a reduction. They are neighbours if its terms are.
    team: int = 1
    is_team_adjacent: bool = True

    @property
    def outer(self) -> tuple[Size, ...]:
        """Return the axes that threads or teams are spread over."""
        return *self.nest.outer[:-1], self.nest.outer[-1] // self.width

    @property
    def workgroups(self) -> Size:
        """Return how many the call could use. Past `LOOP_WORKGROUPS`, each takes several turns."""
        count: Size = ceil_div(math.prod(self.outer), LOOP_THREADS // self.team)
        return count

    @property
    def shared_bytes(self) -> int:
        return LOOP_THREADS * sum(map(itemsize, total_dtypes(self.nest))) * (self.team > 1)


def total_dtypes(nest: LoopNest) -> list[str]:
    """Return the dtypes that a team shares: of the totals, and of an index that is kept."""
    if nest.statistics:
        return list(dict.fromkeys(type_of(reduction.body) for reduction, _ in nest.statistics))
    return list(map(type_of, nest.reduction.trees[:2])) if nest.reduction else []


def plan_for_gpu(nest: LoopNest, sizes: Sizes) -> GpuLoop:
    if nest.statistics:
        return _in_teams(nest, sizes) or GpuLoop(nest)
    if nest.sweep or nest.loop.counts:
        return GpuLoop(nest)
    return _in_teams(nest, sizes) or _widened(nest)


def _in_teams(nest: LoopNest, sizes: Sizes) -> GpuLoop | None:
    # Vulkan has narrower types in shared memory only as an option.
    if min(map(itemsize, total_dtypes(nest)), default=0) < 4:
        return None
    terms = [x for x in nest.loop.reads if x.rank > len(nest.outer)]
    source = max(terms, key=lambda x: x.footprint, default=None)
    is_adjacent = not source or source.strides[-1] in (1, -1)
    if not is_adjacent and sizes.typical(math.prod(nest.outer)) >= _ENOUGH_THREADS:
        return None
    most = LOOP_THREADS if is_adjacent else _STRIDED_TEAM
    team = min(power_below(sizes.typical(nest.inner[-1]) // _TERMS_PER_MEMBER), most)
    return GpuLoop(nest, team=team, is_team_adjacent=is_adjacent) if team >= _LEAST_TEAM else None


def _widened(nest: LoopNest) -> GpuLoop:
    if sum(t.size for t in nest.loop.trees if isinstance(t, Call)) > _MAX_WIDENED_OPERATIONS:
        return GpuLoop(nest)
    tensors: list[Any] = [nest.out, *nest.loop.reads]
    width = min(_WIDEST, _WIDEST_BYTES // max(itemsize(x.dtype) for x in tensors))
    width, axis = math.gcd(width, common_factor(nest.outer[-1])), len(nest.outer) - 1
    narrow = {x.buffer.number for x in tensors if not _is_wide(x, axis, width)}
    wide = sorted({x.buffer.number for x in tensors} - narrow)
    return GpuLoop(nest, width, tuple(wide)) if width > 1 and 0 in wide else GpuLoop(nest)


def _is_wide(x: GraphTensor, axis: int, width: int) -> bool:
    """Say whether each `width` neighbours along an axis are an aligned vector, under one bound."""
    steps = x.offset, *x.strides[:axis], *x.strides[axis + 1 :], *(c.stride for c in x.coordinates)
    is_aligned = x.strides[axis] == 1 and all(common_factor(n) % width == 0 for n in steps)
    return is_aligned and not any(bound.at.strides[axis] for bound in x.bounds)
