"""The Winograd method: its legal forms F(m, r), and the blocks that keep the error bound."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property

from convgen._codegen.core.nest import Cuts
from convgen._codegen.core.view import extent
from convgen._codegen.cpu.method import ConvMethod, cuts
from convgen._codegen.cpu.methods.winograd.patches import (
    TiledContraction,
    fewest_products,
    output_counts,
    sliding_taps,
    tiled,
)
from convgen._codegen.cpu.methods.winograd.steps import (
    TransformFilter,
    WinogradStep,
    in_network,
    least_step_cycles,
)
from convgen._codegen.cpu.steps import Choice, Step
from convgen._problem import Conv
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError
from convgen._support.integers import ceil_div, round_up

# The error that a plan may be expected to have: the promised bound, less a margin for the model.
ALLOWED_ERROR = {"f32": 0.6e-5, "f64": 0.6e-13}
# How many forms F(m, r), of those that multiply least, are weighed in full.
_FORMS_WEIGHED = 4
# Transforms are unrolled, so the planner limits their points to what compiles in seconds. If
# patches must be transposed first, each point counts `points / _POINTS_PER_TRANSPOSE` times.
_MAX_WRITTEN_OUT, _POINTS_PER_TRANSPOSE = 300, 18
# The most and the least elements along a block's M, N and K, and the K that tiles are ranked for.
_BLOCK, _GRADIENT_BLOCK = ((72, 12), (1024, 32), (256, 32)), ((256, 32), (256, 32), (96, 16))
_USUAL_K = 64


class Winograd(ConvMethod):
    """The method that trades multiplications for additions, where taps slide over the data."""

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
        """Return the counts of outputs that a tile may have along each axis.

        An axis whose windows may meet only padding is not transformed. The sums of such a call must
        be exactly zero, but a tile that reached past the call's last output could meet the input,
        and would leave rounding errors in them.
        """
        assert isinstance(self.problem, Conv)
        axes = zip(sliding_taps(self.parts[0]), self.problem._windows, strict=True)
        return [output_counts(1 if window.may_miss_input else taps) for taps, window in axes]

    @cached_property
    def _tiled(self) -> Callable[[tuple[int, ...]], list[TiledContraction]]:
        """Return a function that cuts every live part into the tiles of a form."""
        others = self.live_parts[1:]
        return cache(
            lambda form: [self._largest(form), *(tiled(self.machine, p, form) for p in others)]
        )

    @cached_property
    def _largest(self) -> Callable[[tuple[int, ...]], TiledContraction]:
        """Return a function that cuts only the largest part, by which forms are compared."""
        return cache(lambda form: tiled(self.machine, self.parts[0], form))

    def least_cycles(self, asked: Blueprint) -> float:
        """Count the fewest products of any form, and one transform of the data and the result."""
        costs, lanes, cycles = self.machine.costs, self.machine.lanes, 0.0
        per_vector = costs.point_cycles + costs.element_cycles
        per_vector += self.machine.far_cycles(lanes) * costs.in_place_exposed
        for part in self.live_parts:
            s, n = part.window, part.shape[1]
            padding = 1 if part.sums_positions else round_up(n, lanes) / n
            cycles += fewest_products(part, self._counts) * padding / (costs.fmas_per_cycle * lanes)
            vectors = sum(ceil_div(c.extent, lanes) for c in (s.data_channel, s.plain_channel))
            cycles += extent((s.image, s.group, *s.positions)) * vectors * per_vector
        return costs.winograd_time_ratio * cycles

    def least_product_cycles(self, choice: Choice) -> float:
        assert choice.winograd
        packs, parts = self._packs(choice), self._tiled(choice.winograd)
        return sum(least_step_cycles(self.machine, t, choice, packs) for t in parts)

    def cut_loops(self, choice: Choice) -> Cuts:
        return None, None if self.parts[0].sums_positions else "n", None

    def _forms(self, asked: Blueprint) -> list[tuple[int, ...]]:
        legal = [form for form in itertools.product(*self._counts) if max(form) > 1]
        if asked.winograd and asked.winograd not in legal:
            most = tuple(counts[-1] for counts in self._counts)
            raise BlueprintError(
                f"winograd={asked.winograd} must give each axis from 1 up to {most} outputs per "
                f"tile, and some axis more than 1. Use winograd={most}."
            )

        def work(form: tuple[int, ...]) -> float:
            t, costs = self._largest(form), self.machine.costs
            moved = [t.lhs, t.out] + [t.rhs] * (not self.weights_are_bound)
            transforms = sum(p.count * p.cycles for p in moved)
            weights = self.machine.far_cycles(t.points * t.shape[1] * t.shape[2])
            cycles = t.points * math.prod(t.shape) / (costs.fmas_per_cycle * self.machine.lanes)
            cycles += costs.shortlist_transform_ratio * transforms
            cycles += costs.shortlist_weights_exposed * weights
            return in_network(costs, cycles, weights * self.weights_are_bound)

        def compiles_quickly(form: tuple[int, ...]) -> bool:
            t = self._largest(form)
            transposes = any(p.slides and p.is_strided for p in (t.lhs, t.rhs, t.out))
            weight = max(1, transposes * t.points / _POINTS_PER_TRANSPOSE)
            return len(self.live_parts) * t.points * weight <= _MAX_WRITTEN_OUT

        if asked.winograd:
            return [asked.winograd]
        return sorted(filter(compiles_quickly, legal), key=work)[:_FORMS_WEIGHED]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        inexact, found = None, False
        errors: dict[tuple[object, ...], float] = {}  # by all of a choice that the error depends on
        for choice, t in self._blockings(asked):
            if (key := (choice.winograd, choice.block[2], choice.split_k)) not in errors:
                errors[key] = WinogradStep(self.machine, choice, t).error(
                    self.k_growth(choice.split_k)
                )
            if errors[key] > ALLOWED_ERROR[self.machine.dtype]:
                inexact = choice
            else:
                found = True
                yield choice
        if inexact and not found:
            raise BlueprintError(
                f"winograd={inexact.winograd} with partition={inexact.partition} would round too "
                "much to keep the error bound. Use fewer outputs per tile, or less K in a block."
            )

    def _blockings(self, asked: Blueprint) -> Iterator[tuple[Choice, TiledContraction]]:
        groups = extent(self.parts[0].batch)
        for form in self._forms(asked):
            t = self._tiled(form)[0]
            (m, n, k), by_rows = t.shape, t.lhs_by_rows
            for tile in self.shortlist(asked, self.outer_product_tiles((m, n, min(k, _USUAL_K)))):
                steps = *tile[:2], self.machine.lanes if by_rows else 1
                sides = zip(t.shape, steps, _BLOCK if by_rows else _GRADIENT_BLOCK, strict=True)
                sizes = [cuts(whole, step, *limits) for whole, step, limits in sides]
                for partition in self.partitions(asked, tile, *sizes):
                    unsplit = Choice(tile, partition, 1, form)
                    choices = self.with_splits(asked, unsplit, t.shape, groups)
                    yield from ((choice, t) for choice in (choices[:1] if by_rows else choices))

    def step(self, number: int, choice: Choice, start: int) -> Step:
        assert choice.winograd
        t = self._tiled(choice.winograd)[number]
        step = WinogradStep(self.machine, choice, t)
        if self._packs(choice):
            packed = TransformFilter(self.machine, start, t, choice.tile[1], step.block[2])
            return WinogradStep(self.machine, choice, t, packed)
        return step

    def _packs(self, choice: Choice) -> bool:
        """Say whether to transform the weights ahead. All parts agree, as `bind` needs."""
        assert choice.winograd
        t = self.model._largest(choice.winograd)
        return t.lhs_by_rows and choice.split_k == 1 and self.reuses_weights(t.shape[0], choice)


METHOD = Winograd
