"""The base class of the CPU methods: what the planner needs to weigh one against another."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Self

from convgen._codegen.core.borders import BorderFold, borders_of
from convgen._codegen.core.contraction import Contraction, SlidingWindow
from convgen._codegen.core.lowering import contractions, typical_problem
from convgen._codegen.core.nest import Cuts
from convgen._codegen.core.split_k import MAX_PARTIAL_BYTES, has_fixed_order, partial_bytes
from convgen._codegen.core.view import Axis, extent
from convgen._codegen.cpu.halo import Halo, best_block
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.cpu.panels import GemmOperands
from convgen._codegen.cpu.steps import Choice, SplitKReduce, Step
from convgen._problem import Gemm, Problem
from convgen._problem.blueprint import PRESETS, Blueprint, Triple
from convgen._problem.dtypes import packing
from convgen._problem.dynamic import as_size
from convgen._problem.formula import Size, largest
from convgen._support.errors import BlueprintError
from convgen._support.integers import ceil_div, even_piece
from convgen._target import Target

MAX_UNROLL = 16
# An f32 sum of this many equal terms is still within 1e-5. Longer sums are cut into such blocks,
# and more than this many blocks into splits.
MAX_RUN = 576
# Of the register tiles that look best alone, how many are tried with every block.
_SHORTLIST = 5
# `tile_size` chooses among the tiles whose time is within this factor of the best tile's.
_FAIR_TIME_RATIO = 1.25
# With more rows a tile gains nothing, and their addresses crowd the scalar registers.
_TILE_ROWS, _TILE_VECTORS = range(1, 17), range(1, 9)
# Weights that more blocks than this read are packed once, and not staged by each.
_PACK_FROM_BLOCKS = 2
# With a dynamic size, a split grows to at most this multiple of its typical length.
_SPLIT_GROWTH = 3
# The counts of cores for which K may be split, so that each core has an item.
_SPLIT_FOR_CORES = (1, 2, 4, 8, 16, 32, 64)
# Into how many blocks `cuts` tries to cut an extent.
_BLOCK_COUNTS = sorted(factor << power for factor in (1, 6) for power in range(20))
# Where choices must not depend on the real batch or m, the model has at least this many images, and
# at least this many positions: as rows of the matrix, or as terms of a weight gradient's sum.
_TYPICAL_BATCH, _TYPICAL_ROWS, _TYPICAL_SUM = 8, 256, 8192


@dataclass(frozen=True)
class Method(ABC):
    """One way to compute a problem, whose contractions are `parts`."""

    problem: Problem
    parts: tuple[Contraction, ...]
    machine: Machine
    # If this method is another's `model`, the problem that will really be compiled.
    actual: Problem | None = None

    @classmethod
    def variants(cls, problem: Problem, asked: Blueprint, target: Target) -> Iterator["Method"]:
        """Yield each form of the method that the planner should weigh. Most methods have one."""
        yield cls(problem, contractions(problem), Machine.of(target, problem))

    @cached_property
    def model(self) -> Self:
        """Return this method on the problem for which blueprints are estimated.

        That problem has a typical size if the real one is dynamic, or if `strict` requires the same
        order of summation at every size. Otherwise it is the real problem.
        """
        problem = typical_problem(self.problem)
        positions = 1 if isinstance(problem, Gemm) else max(1, math.prod(problem.out_size))
        least = _TYPICAL_SUM if self.parts[0].sums_positions else _TYPICAL_ROWS
        moderate = max(_TYPICAL_BATCH, ceil_div(least, positions))
        if has_fixed_order(problem):
            problem = problem.at(moderate)
            if isinstance(problem, Gemm):
                problem = replace(problem, batch=problem.batch and 1)
        elif dynamic := self.problem._dynamic:
            problem = problem.at(dynamic.typical or min(moderate, dynamic.max))
        if self.actual or problem == self.problem:
            return self
        model = type(self)(problem, contractions(problem), self.machine, self.problem)
        return self if model.refusal() else model

    @cached_property
    def _growth(self) -> float:
        """Return the length of the largest call's sums, as a multiple of the model's."""
        if not (self.actual and (terms := extent(self.parts[0].k))):
            return 1
        return extent(contractions(self.actual)[0].k) / terms

    def more_splits(self, split_k: int) -> Size:
        """Count the splits that a weight gradient adds in a call far larger than the typical one.

        Its sums then stay short, and a small call does not pay for the splits of the largest.
        """
        problem = self.actual or self.problem
        if not (problem._extents[1:] and problem._is_weight_gradient):
            return 0
        pixels = math.prod(as_size(n.number, n.allowed) for n in problem._extents)
        room = MAX_PARTIAL_BYTES // partial_bytes(problem) - split_k
        per_split = ceil_div(_SPLIT_GROWTH * math.prod(problem._typical_extents), split_k)
        more = pixels // max(per_split, ceil_div(largest(pixels), max(room, 1)), 1)
        return more if room > 0 and largest(more) else 0

    def k_growth(self, split_k: int) -> float:
        """Return the length of a split in the largest call, as a multiple of the model's."""
        return max(1, self._growth * split_k / (split_k + largest(self.more_splits(split_k))))

    @cached_property
    def empty_parts(self) -> list[GemmOperands]:
        """Return the parts that no product reaches, which are written as empty sums."""
        # Groups become columns, or a depthwise result would be written a lane at a time.
        wide = (
            replace(c, batch=(Axis("batch", 1),), n=(*c.n[:-1], *c.batch, c.n[-1]))
            for c in self.parts[len(self.live_parts) :]
        )
        return [GemmOperands.of(self.machine, part) for part in wide]

    def least_cycles(self, asked: Blueprint) -> float:
        """Return a lower bound on all choices' estimates, to spare the planner listing them."""
        return 0

    def least_cycles_with(self, choice: Choice) -> float:
        """Return a lower bound on one choice's estimate, to spare the planner making its steps."""
        return self.least_product_cycles(choice) + self._reduce_cycles(choice.split_k)

    @cached_property
    def _reduce_cycles(self) -> Callable[[int], float]:
        """Return a function that estimates adding up the partial results of a count of splits."""
        machine, problem = self.machine, self.problem
        return cache(lambda splits: SplitKReduce(machine, problem, splits).cycles * (splits > 1))

    def least_product_cycles(self, choice: Choice) -> float:
        """Return a lower bound on the estimate of the steps that `step` would plan.

        A method with many choices overrides this with a bound that needs no steps.
        """
        return sum(self.step(number, choice, 0).cycles for number in range(len(self.live_parts)))

    @property
    def peak_cycles(self) -> float:
        """Return the time that all products take, with every lane of every multiply-add used."""
        per_cycle = self.machine.costs.fmas_per_cycle * self.machine.lanes * self.machine.group
        return sum(part.products for part in self.parts) / per_cycle

    @cached_property
    def folds(self) -> list[BorderFold]:
        return list(map(BorderFold, borders_of(self.problem)))

    def cut_loops(self, choice: Choice) -> Cuts:
        """Say which of the contraction's loops each entry of the tile counts along."""
        return None, None, None

    def refusal(self) -> str | None:
        """Say why the method cannot compute the problem, if it cannot."""
        return None

    @abstractmethod
    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        """Yield the ways worth weighing to fill in what `asked` leaves open."""

    @abstractmethod
    def step(self, number: int, choice: Choice, start: int) -> Step:
        """Plan `live_parts[number]`. Packed weights go from element `start` of their workspace."""

    @cached_property
    def live_parts(self) -> list[Contraction]:
        """Return the parts that the method multiplies. The others are written as empty sums."""
        return list(self.parts)

    @cached_property
    def weights_are_bound(self) -> bool:
        return self.problem._has_bound_weights

    def reuses_weights(self, rows: int, choice: Choice) -> bool:
        """Say whether packing the weights pays, for a product whose M is `rows`."""
        return self.weights_are_bound or rows > _PACK_FROM_BLOCKS * choice.block[0]

    @cached_property
    def has_packed_dtype(self) -> bool:
        """Say whether the weights must stay as narrow as they came, and be decoded at every use."""
        return packing(self.problem.operands[1].dtype) is not None

    def shortlist(self, asked: Blueprint, costs: dict[Triple, float]) -> list[Triple]:
        """Return the asked tile, or else the cheapest tiles, or the one that `tile_size` picks."""
        if asked.tile:
            self.check_tile(asked.tile)
            return [asked.tile]
        tiles = sorted(costs, key=costs.__getitem__)
        if not asked.tile_size:
            return tiles[:_SHORTLIST]
        fair = [tile for tile in tiles if costs[tile] <= _FAIR_TIME_RATIO * costs[tiles[0]]]
        return [(min if asked.tile_size == "min" else max)(fair, key=math.prod)]

    def outer_product_tiles(self, shape: Triple) -> dict[Triple, float]:
        """Estimate a product of `shape` in each tile that fits the registers."""
        machine, k_blocks = self.machine, max(1, ceil_div(shape[2], MAX_RUN))
        return {tile: machine.multiply_cycles(tile, shape, k_blocks) for tile in self.fitting_tiles}

    @cached_property
    def fitting_tiles(self) -> list[Triple]:
        """Return the outer-product tiles that fit the registers."""
        tiles = [(rows, n * self.machine.lanes, 1) for rows in _TILE_ROWS for n in _TILE_VECTORS]
        return [tile for tile in tiles if self.registers(tile) <= self.machine.registers]

    def registers(self, tile: Triple) -> int:
        """Count the registers for the sums, a row of the right operand and a broadcast."""
        return (tile[0] + 1) * (tile[1] // self.machine.lanes) + 1

    def check_tile(self, tile: Triple) -> None:
        lanes, registers = self.machine.lanes, self.machine.registers
        if tile[1] % lanes:
            rule = f"must have an N that is a multiple of the target's {lanes} vector lanes"
        elif self.registers(tile) > registers:
            rule = f"needs {self.registers(tile)} vector registers and the target has {registers}"
        elif tile[2] > MAX_UNROLL:
            rule = f"may unroll K at most {MAX_UNROLL} times"
        else:
            return
        raise BlueprintError(f"tile={tile} {rule}. Use tile={(4, lanes, 1)}.")

    def partitions(
        self, asked: Blueprint, tile: Triple, *block_sizes: Iterable[int]
    ) -> Iterable[Triple]:
        """Return the given partition, the preset's, or one for each mix of M, N and K sizes."""
        if asked.partition:
            return [asked.partition]
        if asked.preset_name:
            sizes = zip(PRESETS[asked.preset_name], tile, (1, 1, self.machine.group), strict=True)
            m, n, k = (max(1, round(block / size / group)) for block, size, group in sizes)
            return [(m, n, k)]
        counts = [
            sorted({max(1, ceil_div(size, step)) for size in sizes})
            for sizes, step in zip(block_sizes, tile, strict=True)
        ]
        return [(m, n, k) for m, n, k in itertools.product(*counts)]

    def with_splits(
        self, asked: Blueprint, unsplit: Choice, shape: Triple, batch: int
    ) -> list[Choice]:
        """Give a blocked product each count of splits that is worth weighing, the least first."""
        down, across, k_blocks = map(ceil_div, shape, unsplit.block)
        counts = self.splits(asked, batch * down * across, k_blocks)
        return [
            Choice(unsplit.tile, unsplit.partition, count, unsplit.winograd) for count in counts
        ]

    def splits(self, asked: Blueprint, items: int, k_blocks: int) -> Sequence[int]:
        """List the split counts worth weighing, for `items` that each walk `k_blocks` blocks."""
        if asked.split_k:
            return [asked.split_k]
        growth, affordable = self._split_limits
        least = max(1, math.ceil(k_blocks * growth / (MAX_RUN // 2)))
        if has_fixed_order(self.problem):
            return [least]
        most = max(1, min(max(k_blocks, least), affordable))
        return _split_counts(least, most, min(items, _SPLIT_FOR_CORES[-1]))

    @cached_property
    def _split_limits(self) -> tuple[float, int]:
        """Return `k_growth` without splits, and how many splits' partial results fit in memory."""
        return self.k_growth(1), MAX_PARTIAL_BYTES // partial_bytes(self.actual or self.problem)


class ConvMethod(Method):
    """A method that exploits the sliding window, and so cannot compute a GEMM."""

    @property
    def sliding(self) -> SlidingWindow:
        return self.parts[0].window

    @cached_property
    def live_parts(self) -> list[Contraction]:
        return [part for part in self.parts if part.products]

    def refusal(self) -> str | None:
        if isinstance(self.problem, Gemm) or not self.live_parts:
            return "needs a convolution that multiplies something"
        return self.limitation()

    def halo(self, number: int, width: int, tiles: int, whole_rows: bool) -> Halo:
        """Return the halo of `live_parts[number]`, with the block that is best for the model."""
        if (key := (number, width, tiles, whole_rows)) not in self._halos:
            typical, row_start = self.model.live_parts, self.machine.costs.halo_row_positions
            like = typical[min(number, len(typical) - 1)]
            block = best_block(like.window, width, tiles, whole_rows, row_start)
            self._halos[key] = Halo(self.live_parts[number], block)
        return self._halos[key]

    @cached_property
    def _halos(self) -> dict[tuple[int, int, int, bool], Halo]:
        """Return the halos made so far, by the arguments of `halo`. Many choices share each."""
        return {}

    @abstractmethod
    def limitation(self) -> str | None:
        """Say why the method cannot compute this convolution, if it cannot."""


@lru_cache(maxsize=1024)
def _split_counts(least: int, most: int, items: int) -> tuple[int, ...]:
    """Return the split counts, from `least` to `most`, that give each count of cores an item."""
    wanted = (ceil_div(cores, items) for cores in _SPLIT_FOR_CORES)
    return tuple(sorted({min(most, max(least, count)) for count in wanted}))


def cuts(total: int, step: int, most: int, least: int = 1) -> set[int]:
    """Return block sizes from about `least` to `most`, in whole steps, that cut `total` evenly."""
    steps, most = ceil_div(total, step), max(1, most // step)
    fewest = max(1, ceil_div(steps, most))
    sizes = set()
    for count in fewest, *(count for count in _BLOCK_COUNTS if count > fewest):
        if (size := max(1, ceil_div(steps, count)) * step) >= least:
            sizes.add(size)
        if size < least or size == step:  # no greater count gives another size
            break
    return sizes or {even_piece(steps, most) * step}
