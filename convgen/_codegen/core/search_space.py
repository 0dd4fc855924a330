"""What the tuner and `explain` ask of a planner."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

from convgen._codegen.core.nest import Cuts
from convgen._problem import Problem
from convgen._problem.blueprint import PRESETS, Blueprint, Triple
from convgen._support.errors import BlueprintError, TargetError
from convgen._target import Target

# Filled blueprints, each with its estimated time in the planner's own unit, if it has estimates.
Ranking = dict[Blueprint, float | None]


class WinogradTiles(TypedDict):
    """The shape of the matrix product that Winograd computes at each of `points` points."""

    m: int
    n: int
    k: int
    points: int
    # Which of "m" and "k" counts tiles, and the share of the tiles' outputs that are dropped.
    along: str
    dropped: float


@dataclass(frozen=True)
class PlanFacts:
    """The figures of a plan that `explain` reports."""

    # For each step on a CPU, or kernel on a GPU: its items or workgroups.
    grids: list[tuple[str, int]]
    # The threads and the stages' memory of one item or workgroup.
    threads: int
    stage_bytes: int
    workspace_bytes: dict[str, int]
    # The share of the largest multiply's products that reach no result, if it has one.
    wasted_lanes: float | None
    winograd: WinogradTiles | None = None


@dataclass(frozen=True)
class SearchSpace(ABC):
    """One problem's legal blueprints, as the target's planner judges them."""

    problem: Problem
    target: Target

    @abstractmethod
    def ranked(self, asked: Blueprint) -> Ranking:
        """Rank the ways to fill in `asked`, the best first, or raise the planner's refusal."""

    @abstractmethod
    def facts(self, filled: Blueprint) -> PlanFacts: ...

    @abstractmethod
    def cuts(self, filled: Blueprint) -> Cuts:
        """Say which of a product's loops each entry of the blueprint's triples counts along."""

    @abstractmethod
    def neighbours(self, filled: Blueprint) -> Ranking:
        """Return the legal blueprints that differ from `filled` by one small change."""

    @abstractmethod
    def best(self, asked: Blueprint) -> tuple[Blueprint, float | None]:
        """Return the first entry of `ranked`, for less work."""

    @cached_property
    def inferred(self) -> Blueprint:
        return self.best(Blueprint())[0]

    def may_replace_inferred(self, filled: Blueprint) -> bool:
        """Say whether `filled` keeps the order of summation that a strict problem must keep."""

        def order(blueprint: Blueprint) -> tuple[object, ...]:
            return blueprint.method, blueprint.tile_kind, blueprint.split_k, block(blueprint)[2]

        return not self.problem.strict or order(filled) == order(self.inferred)

    def starts(self) -> Ranking:
        """Return where tuning begins: the planner's whole ranking, then the presets."""
        return self.ranked(Blueprint()) | self.legal(map(Blueprint.preset, PRESETS))

    def legal(self, asked: Iterable[Blueprint]) -> Ranking:
        """Fill in each of these blueprints in the best way, and drop those that are refused."""
        found: Ranking = {}
        for blueprint in asked:
            with contextlib.suppress(BlueprintError, TargetError):
                found.update([self.best(blueprint)])
        return found


def block(filled: Blueprint) -> Triple:
    """Return the (M, N, K) that one item or workgroup multiplies at a time."""
    factors = [factor for factor in (filled.tile, filled.partition, filled.stage) if factor]
    m, n, k = (math.prod(factor[axis] for factor in factors) for axis in range(3))
    return m, n, k


def with_side(triple: Triple, axis: int, side: int) -> Triple:
    m, n, k = (side if place == axis else old for place, old in enumerate(triple))
    return m, n, k


def doubled_and_halved(triple: Triple, axes: Iterable[int] = range(3)) -> Iterator[Triple]:
    for axis in axes:
        for side in {2 * triple[axis], (triple[axis] + 1) // 2} - {triple[axis]}:
            yield with_side(triple, axis, side)
