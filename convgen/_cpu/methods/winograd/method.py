"""Fused Winograd: the transforms run in cache, around one matrix product per point."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from convgen._blueprint import Blueprint, Triple
from convgen._core.integers import ceil_div
from convgen._core.view import Axes, Axis, blocked, extent
from convgen._cpu.method import ConvMethod, cuts
from convgen._cpu.methods.implicit_gemm.method import outer_product_tiles, tile_cycles, zero_steps
from convgen._cpu.methods.winograd.patches import (
    STRIP_TILES,
    TiledContraction,
    output_counts,
    sliding_taps,
    tiled,
)
from convgen._cpu.steps import Choice, PackWeights, Step, Tiling, blocks, clamped_block
from convgen._errors import BlueprintError
from convgen._problem.dtypes import NUMPY

# The error that a plan may be expected to have: the promised bound, less a margin for the model.
_ALLOWED_ERROR = {"f32": 0.6e-5, "f64": 0.6e-13}
# How many forms F(m, r), of those that multiply least, are weighed in full.
_FORMS_WEIGHED = 4
# Transforms are written out, and inference takes no more points than compile in a few seconds.
# Patches that must be transposed first cost more, and the more so the larger they are.
_MAX_WRITTEN_OUT, _POINTS_PER_TRANSPOSE = 300, 18
# Weights of this many times L2 stay in no cache, and come from memory for every block of tiles.
_UNCACHED_L2_MULTIPLE = 24
# How much slower a core streams from memory than from the last cache.
_MEMORY_SLOWDOWN = 3
# Where the two are estimated alike, Winograd measures this much slower than implicit GEMM.
_UNMODELLED = 1.1


@dataclass(frozen=True)
class TransformFilter(PackWeights):
    """Stores the transformed weights in the order in which the products read them."""

    tiled: TiledContraction
    width: int
    depth: int

    @cached_property
    def grid(self) -> Axes:
        _, n, k = self.tiled.shape
        return self.tiled.contraction.batch + blocks(k=(k, self.depth), panel=(n, self.width))

    @property
    def plane(self) -> int:
        """From one point's panel to the next point's."""
        return self.machine.pitch(self.depth * self.width + self.machine.lanes)

    @property
    def size(self) -> int:
        return extent(self.grid) * self.tiled.points * self.plane

    @property
    def cycles(self) -> float:
        rhs, machine = self.tiled.rhs, self.machine
        groups = extent(self.tiled.contraction.batch)
        return groups * rhs.count(machine.lanes) * rhs.cycles(machine) + machine.far_cycles(
            1.5 * self.size
        )


@dataclass(frozen=True)
class WinogradStep(Step):
    """An item transforms a block of the left operand, then walks the right one panel by panel."""

    tiled: TiledContraction
    choice: Choice
    packed: TransformFilter | None

    @cached_property
    def interval(self) -> int:
        return ceil_div(self.tiled.shape[2], self.choice.split_k)

    @cached_property
    def block(self) -> Triple:
        return clamped_block(self.choice, self.tiled.shape)

    @cached_property
    def grid(self) -> Axes:
        c, (block_m, block_n, _) = self.tiled.contraction, self.block
        across, down = blocked("n", c.n, block_n), blocked("m", c.m, block_m)
        return Axis("split", self.choice.split_k), *c.batch, across, down

    @property
    def keeps_block(self) -> bool:
        """Whether every panel's sums must wait for later blocks of K."""
        return self.interval > self.block[2]

    @cached_property
    def lhs_pitch(self) -> int:
        return self.machine.pitch(self.block[2] if self.tiled.lhs_by_rows else self.block[0])

    @cached_property
    def planes(self) -> dict[str, int]:
        """From one point's matrix to the next point's, in each stage."""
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
        strip = max(
            p.size * (p.strip_length(STRIP_TILES) + lanes)
            for p in (t.lhs, t.rhs, t.out)
            if p.slides
        )
        return {name: t.points * self.planes[name] * panels[name] for name in panels} | {
            "strip": strip * lanes
        }

    @cached_property
    def tiling(self) -> Tiling:
        (m, _, k), (rows, width, unroll), lanes = self.block, self.choice.tile, self.machine.lanes
        return Tiling(
            tiles=(Axis("point", self.tiled.points), *blocks(tile_m=(m, rows))),
            registers=(Axis("row", rows), Axis("vector", width // lanes), Axis("lane", lanes)),
            reductions=(Axis("k", k),),
            unroll=unroll,
        )

    @property
    def streams_weights(self) -> bool:
        """Whether the packed weights of an item are too many to stay in L2 for the next."""
        weights = self.tiled.points * self.block[1] * self.interval
        return (sum(self.stages.values()) + weights) * self.machine.itemsize > 0.8 * self.machine.l2

    def error(self, growth: float) -> float:
        """The relative error to expect on independent data, with K so many times as long.

        The constants are fitted to measurements.
        """
        rounding = float(np.finfo(NUMPY[self.machine.dtype]).eps) / 2
        additions = self.block[2] + growth * ceil_div(self.interval, self.block[2]) + 24
        return 0.3 * rounding * math.sqrt(additions) * self.tiled.amplification

    @cached_property
    def cycles(self) -> float:
        machine, t, splits = self.machine, self.tiled, self.choice.split_k
        (m, n, k), (block_m, block_n, block_k) = t.shape, self.block
        down, across = ceil_div(m, block_m), ceil_div(n, block_n)
        k_blocks = splits * ceil_div(self.interval, block_k)
        cycles = t.points * tile_cycles(machine, self.choice.tile, t.shape, k_blocks)
        cycles += 10 * t.points * down * k_blocks * ceil_div(n, self.choice.tile[1])
        for patches, times in (t.lhs, across), (t.rhs, 0 if self.packed else down), (t.out, splits):
            fetched = machine.far_cycles(patches.size * machine.lanes) / 4
            cycles += times * patches.count(machine.lanes) * (patches.cycles(machine) + fetched)
        # What does not fit in L2 beside the weights that stream through it is fetched again.
        held = sum(self.stages.values()) * machine.itemsize
        weights = t.points * block_n * self.interval * machine.itemsize if self.packed else 0
        streams = held + weights > 0.8 * machine.l2
        if self.packed:
            cycles += machine.far_cycles(t.points * n * k * (down if streams else 1)) / 3
        passing = t.points * block_k * self.choice.tile[1] * machine.itemsize * (weights > 0)
        missed = min(1.0, max(0.0, (held + passing) / machine.l2 - 0.7))
        touched = m * k * (across + ceil_div(n, self.choice.tile[1])) + 2 * m * n * k_blocks
        cycles += (
            missed * machine.far_cycles(t.points * (touched + (not self.packed) * n * k * down)) / 3
        )
        cold = machine.far_cycles(t.points * n * k) * bool(self.packed)
        if t.points * n * k * machine.itemsize > _UNCACHED_L2_MULTIPLE * machine.l2:
            cold *= down
        return _UNMODELLED * extent(t.contraction.batch) * _in_network(cycles, cold)


def _in_network(cycles: float, weights: float) -> float:
    """Transformed weights are large, and in a network they come from memory on every call.

    `weights` is what they would cost from the last cache. Half the other work hides behind them.
    """
    return max(cycles, _MEMORY_SLOWDOWN * weights + cycles / 2)


@dataclass(frozen=True)
class Winograd(ConvMethod):
    def limitation(self) -> str | None:
        if self.problem.strict:
            return "is ruled out by strict=True"
        if self.problem.accumulator == "i32":
            return "rounds, and sums of integers must be exact"
        if self.has_packed_dtype:
            return "would hold packed weights as f32, several times over"
        if all(len(counts) == 1 for counts in self._counts):
            return "needs an axis along which two or more taps slide over the same inputs"
        return None

    @cached_property
    def _counts(self) -> list[range]:
        return [output_counts(taps) for taps in sliding_taps(self.parts[0])]

    @cached_property
    def _tiled(self) -> Callable[[tuple[int, ...]], list[TiledContraction]]:
        return cache(lambda outputs: [tiled(p, outputs) for p in self.live_parts])

    def _forms(self, asked: Blueprint) -> list[tuple[int, ...]]:
        legal = [form for form in itertools.product(*self._counts) if max(form) > 1]
        if asked.winograd and asked.winograd not in legal:
            most = tuple(counts[-1] for counts in self._counts)
            raise BlueprintError(
                f"winograd={asked.winograd} must give each axis from 1 up to {most} outputs per "
                f"tile, and some axis more than 1. Use winograd={most}."
            )

        def work(form: tuple[int, ...]) -> float:
            t = self._tiled(form)[0]
            moved = [t.lhs, t.out] + [t.rhs] * (not self.weights_are_bound)
            transforms = sum(p.count(self.machine.lanes) * p.cycles(self.machine) for p in moved)
            weights = self.machine.far_cycles(t.points * t.shape[1] * t.shape[2])
            products = t.points * math.prod(t.shape) / (2 * self.machine.lanes)
            cycles = products + 1.5 * transforms + weights / 2
            return _in_network(cycles, weights * self.weights_are_bound)

        def compiles_quickly(form: tuple[int, ...]) -> bool:
            parts = self._tiled(form)
            t = parts[0]
            transposes = any(p.slides and p.is_strided for p in (t.lhs, t.rhs, t.out))
            weight = max(1, transposes * t.points / _POINTS_PER_TRANSPOSE)
            return len(parts) * t.points * weight <= _MAX_WRITTEN_OUT

        if asked.winograd:
            return [asked.winograd]
        return sorted(filter(compiles_quickly, legal), key=work)[:_FORMS_WEIGHED]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        groups, lanes, inexact, found = extent(self.parts[0].batch), self.machine.lanes, None, False
        for form in self._forms(asked):
            t = self._tiled(form)[0]
            (m, n, k), by_rows = t.shape, t.lhs_by_rows
            depths = cuts(k, lanes, 256, 32) if by_rows else cuts(k, 1, 96, 16)
            for tile in self.shortlist(asked, outer_product_tiles(self, (m, n, min(k, 64)))):
                down = cuts(m, tile[0], 72, 12) if by_rows else cuts(m, tile[0], 256, 32)
                across = cuts(n, tile[1], 1024 if by_rows else 256, 32)
                for partition in self.partitions(asked, tile, down, across, depths):
                    block_m, block_n, block_k = Choice(tile, partition, 1).block
                    items = groups * ceil_div(m, block_m) * ceil_div(n, block_n)
                    counts = self.splits(asked, items, ceil_div(k, block_k))
                    for splits in counts[:1] if by_rows else counts:
                        choice = Choice(tile, partition, splits, form)
                        error = WinogradStep(self.machine, t, choice, None).error(self.k_growth)
                        if error > _ALLOWED_ERROR[self.machine.dtype]:
                            inexact = choice
                        else:
                            found = True
                            yield choice
        if inexact and not found:
            raise BlueprintError(
                f"winograd={inexact.winograd} with partition={inexact.partition} would round too "
                "much to keep the error bound. Use fewer outputs per tile, or less K in a block."
            )

    def steps(self, choice: Choice) -> list[Step]:
        assert choice.winograd
        packings: list[PackWeights] = []
        products: list[Step] = []
        for t, typical in zip(
            *(m._tiled(choice.winograd) for m in (self, self.model)), strict=True
        ):
            step = WinogradStep(self.machine, t, choice, None)
            reused = self.weights_are_bound or typical.shape[0] > 2 * choice.block[0]
            if t.lhs_by_rows and reused and choice.split_k == 1:
                start = sum(packing.size for packing in packings)
                packed = TransformFilter(self.machine, start, t, choice.tile[1], step.block[2])
                packings.append(packed)
                step = WinogradStep(self.machine, t, choice, packed)
            products.append(step)
        return [*packings, *products, *zero_steps(self, choice.split_k)]
