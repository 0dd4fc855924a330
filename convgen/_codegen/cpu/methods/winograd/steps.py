"""The steps of fused Winograd: the transform of the weights, and the products at each point."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.search_space import WinogradTiles
from convgen._codegen.core.view import Axes, Axis, blocked, extent
from convgen._codegen.cpu.costs import Costs
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.cpu.methods.winograd.patches import TiledContraction
from convgen._codegen.cpu.steps import (
    BlockedStep,
    Choice,
    PackWeights,
    Tiling,
    blocks,
    register_axes,
)
from convgen._problem.blueprint import Triple
from convgen._problem.dtypes import NUMPY
from convgen._support.integers import ceil_div, round_up

# The error model, fitted to measured errors: an addition's error as a share of one rounding, and
# how many additions the transforms count as.
_ROUNDINGS_PER_ADDITION, _TRANSFORM_ADDITIONS = 0.3, 24
# The promised error of a result, as a share of its window's norm times its filter's.
WINDOW_ERROR = 1e-4
# The worst error in a tile, as a multiple of the model's error times the tile's norm and the
# weights' root mean square. The most that was measured is 13.
PEAK_ERRORS = 32
# A tile's energy over a window's, past which the result is summed anew even if it would keep that
# promise. In ResNet-50 on photographs, activations reach 30 and gradients 550.
_MAX_ENERGY_RATIO = 2.0**14


@dataclass(frozen=True)
class TransformFilter(PackWeights):
    """The step that stores the transformed weights in the order that products read them."""

    tiled: TiledContraction
    width: int
    depth: int

    @cached_property
    def grid(self) -> Axes:
        _, n, k = self.tiled.shape
        return self.tiled.contraction.batch + blocks(k=(k, self.depth), panel=(n, self.width))

    @property
    def plane(self) -> int:
        """Return the distance from one point's panel to the next point's."""
        return self.machine.pitch(self.depth * self.width + self.machine.lanes)

    @property
    def size(self) -> int:
        return extent(self.grid) * self.tiled.points * self.plane

    @property
    def cycles(self) -> float:
        rhs, machine = self.tiled.rhs, self.machine
        patches = extent(self.tiled.contraction.batch) * rhs.count
        stored = machine.far_cycles(machine.costs.pack_transfers * self.size)
        return patches * rhs.cycles + stored


@dataclass(frozen=True)
class WinogradStep(BlockedStep):
    """Fused Winograd. An item transforms a left block, then multiplies it panel by panel."""

    tiled: TiledContraction
    packed: TransformFilter | None = None

    @property
    def contraction(self) -> Contraction:
        return self.tiled.contraction

    @cached_property
    def grid(self) -> Axes:
        c, (block_m, block_n, _) = self.tiled.contraction, self.block
        across, down = blocked("n", c.n, block_n), blocked("m", c.m, block_m)
        return self.grid_of(across, down)

    @property
    def useful_share(self) -> float:
        """Also count as waste the outputs of ragged tiles, which are computed and dropped."""
        return super().useful_share * self.tiled.coverage

    @property
    def winograd_tiles(self) -> WinogradTiles:
        t = self.tiled
        (m, n, k), along = t.shape, "m" if t.lhs_by_rows else "k"
        return WinogradTiles(m=m, n=n, k=k, points=t.points, along=along, dropped=1 - t.coverage)

    @property
    def keeps_block(self) -> bool:
        """Say whether every panel's sums must wait for later blocks of K."""
        return self.interval > self.block[2]

    @cached_property
    def lhs_pitch(self) -> int:
        return self.machine.pitch(self.block[2] if self.tiled.lhs_by_rows else self.block[0])

    @cached_property
    def planes(self) -> dict[str, int]:
        """Return, for each stage, the distance from one point's matrix to the next point's."""
        (m, _, k), width, lanes = self.block, self.choice.tile[1], self.machine.lanes
        sizes = {
            "lhs": (m if self.tiled.lhs_by_rows else k) * self.lhs_pitch,
            "rhs": k * width,
            "sums": m * width,
        }
        return {name: self.machine.pitch(size + lanes) for name, size in sizes.items()}

    @cached_property
    def stages(self) -> dict[str, int]:
        t, lanes = self.tiled, self.machine.lanes
        panels = {
            "lhs": 1,
            "rhs": not self.packed,
            "sums": self.block[1] // self.choice.tile[1] if self.keeps_block else 1,
        }
        stages = {name: t.points * self.planes[name] * panels[name] for name in panels}
        stages |= {"strip": t.strip_size * lanes, "results": t.out.size * lanes}
        if t.lhs_by_rows:
            rows = round_up(self.block[0], lanes)
            stages |= {"energies": 2 * rows * lanes, "limits": rows, "verdicts": rows * t.out.size}
        return stages

    @cached_property
    def tiling(self) -> Tiling:
        (m, _, k), (rows, _, unroll) = self.block, self.choice.tile
        return Tiling(
            tiles=(Axis("point", self.tiled.points), *blocks(tile_m=(m, rows))),
            registers=register_axes(self.choice.tile, self.machine.lanes),
            reductions=(Axis("k", k),),
            unroll=unroll,
        )

    @property
    def streams_weights(self) -> bool:
        """Say whether the packed weights of an item are too many to stay in L2 for the next."""
        weights = self.tiled.points * self.block[1] * self.interval
        held = sum(self.stages.values()) + weights
        return self.machine.crowding(held, self.machine.costs.winograd_l2_share) > 0

    @property
    def prefetched_bytes(self) -> int:
        """Return how many bytes of the next packed weights a tile prefetches per step of K."""
        rows, width, _ = self.choice.tile
        per_step = ceil_div(width * self.machine.itemsize, self.block[0] // rows)
        return per_step if self.packed and self.streams_weights else 0

    def error(self, growth: float) -> float:
        """Estimate the relative error on independent data, with K `growth` times as long."""
        rounding = float(np.finfo(NUMPY[self.machine.dtype]).eps) / 2
        additions = self.block[2] + growth * ceil_div(self.interval, self.block[2])
        roundings = _ROUNDINGS_PER_ADDITION * math.sqrt(additions + _TRANSFORM_ADDITIONS)
        return rounding * roundings * self.tiled.amplification

    @cached_property
    def energy_ratio(self) -> float:
        """Return the greatest ratio of a tile's energy to a window's at which a result is kept."""
        terms = self.tiled.shape[2] * extent(self.tiled.summed)
        margin = WINDOW_ERROR / (PEAK_ERRORS * self.error(growth=1))
        return min(terms * margin**2, _MAX_ENERGY_RATIO)

    @property
    def _doubt_cycles(self) -> float:
        """Estimate the second look at the tiles that fail the quick test for outliers.

        On ordinary data they fail where the channels are few and each core is a pixel or two.
        """
        t, costs = self.tiled, self.machine.costs
        core = math.prod(taps.extent + 1 - n for taps, n in zip(t.summed, t.group, strict=True))
        lattices = extent(t.contraction.k[:-1]) if t.taps.bounds else 1
        least = costs.least_core_share * core ** (2 if len(t.first_results) > 1 else 1) / lattices
        if not t.lhs_by_rows or t.lhs.size < least * self.energy_ratio:
            return 0
        runs = t.shape[0] * extent(t.contraction.k[:-1])
        vectors = ceil_div(t.contraction.k[-1].extent, self.machine.lanes)
        return runs * (t.lhs.size * vectors + t.out.size * extent(t.summed)) * costs.doubt_cycles

    @cached_property
    def cycles(self) -> float:
        machine, t, splits = self.machine, self.tiled, self.choice.split_k
        (m, n, k), (block_m, block_n, block_k), costs = t.shape, self.block, machine.costs
        down, across, width = ceil_div(m, block_m), ceil_div(n, block_n), self.choice.tile[1]
        k_blocks = splits * ceil_div(self.interval, block_k)
        counts = down, across, k_blocks
        cycles = _computing_cycles(machine, t, self.choice, counts, bool(self.packed))
        cycles += across * self._doubt_cycles
        if t.lhs_by_rows and t.taps.bounds:
            cycles += across * m * extent(t.contraction.k[:-1]) * t.lhs.size * costs.lattice_cycles
        weights = t.points * n * k * bool(self.packed)
        far = weights * (down if self.streams_weights else 1)
        # What does not fit in L2 beside the weights that stream through it is fetched again.
        held = sum(self.stages.values()) + t.points * block_k * width * bool(self.packed)
        touched = m * k * (across + ceil_div(n, width)) + 2 * m * n * k_blocks
        touched += 0 if self.packed else n * k * down
        missed = min(1.0, machine.crowding(held, costs.crowded_l2_share)) * t.points * touched
        cycles += machine.far_cycles(far + missed) * costs.winograd_exposed
        uncached = weights * machine.itemsize > costs.uncached_weights_l2s * machine.l2
        cycles = in_network(costs, cycles, machine.far_cycles(weights) * (down if uncached else 1))
        return costs.winograd_time_ratio * extent(t.contraction.batch) * cycles


def least_step_cycles(machine: Machine, t: TiledContraction, choice: Choice, packs: bool) -> float:
    """Bound `WinogradStep.cycles` from below, by leaving out the misses of its stages."""
    (m, n, k), (block_m, block_n, block_k), costs = t.shape, choice.block, machine.costs
    down, across, splits = ceil_div(m, block_m), ceil_div(n, block_n), choice.split_k
    k_blocks = max(splits, ceil_div(k, block_k))
    cycles = _computing_cycles(machine, t, choice, (down, across, k_blocks), packs)
    weights = machine.far_cycles(t.points * n * k * packs)
    of_item = t.points * min(block_n, n) * ceil_div(k, splits)
    passes = down if machine.crowding(of_item, costs.winograd_l2_share) else 1
    cycles = in_network(costs, cycles + passes * weights * costs.winograd_exposed, weights)
    batch = extent(t.contraction.batch)
    cycles *= costs.winograd_time_ratio * batch
    return machine.least_shared_cycles(cycles, batch * splits * down * across)


def _computing_cycles(
    machine: Machine, t: TiledContraction, choice: Choice, counts: Triple, packs: bool
) -> float:
    """Estimate one group's products and transforms, with `counts` blocks along M, N and K."""
    (down, across, k_blocks), panels = counts, ceil_div(t.shape[1], choice.tile[1])
    cycles = t.points * machine.multiply_cycles(choice.tile, t.shape, k_blocks)
    cycles += machine.costs.plane_cycles * t.points * down * k_blocks * panels
    for patches, times in (t.lhs, across), (t.rhs, 0 if packs else down), (t.out, choice.split_k):
        cycles += times * patches.count * patches.cycles_with_fetch
    return cycles


def in_network(costs: Costs, cycles: float, weights: float) -> float:
    """Return `cycles` with the time to read transformed weights from memory, as a network must.

    `weights` is the cycles that reading them from the last cache would take. Part of the other work
    overlaps the reading.
    """
    return max(cycles, costs.memory_slowdown * weights + costs.cold_work_share * cycles)
