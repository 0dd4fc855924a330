"""The blueprints of a CPU, with the cost model's estimates."""

from collections.abc import Iterator
from dataclasses import replace

from convgen._codegen.core.nest import Cuts
from convgen._codegen.core.search_space import (
    PlanFacts,
    Ranking,
    SearchSpace,
    block,
    doubled_and_halved,
    with_side,
)
from convgen._codegen.core.view import extent
from convgen._codegen.cpu import planner
from convgen._codegen.cpu.steps import Choice
from convgen._problem.blueprint import Blueprint
from convgen._support.integers import ceil_div


class CpuSearchSpace(SearchSpace):
    def ranked(self, asked: Blueprint) -> Ranking:
        return dict(planner.ranked(self.problem, asked, self.target))

    def best(self, asked: Blueprint) -> tuple[Blueprint, float | None]:
        return next(planner.ranked(self.problem, asked, self.target))

    def facts(self, filled: Blueprint) -> PlanFacts:
        plan = planner.plan(self.problem, filled, self.target)
        grids = [(step.name, extent(step.grid)) for step in plan.steps]
        step = next((step for step in plan.steps if step.vector_axis), None)
        wasted, tiles = (1 - step.useful_share, step.winograd_tiles) if step else (None, None)
        return PlanFacts(grids, 1, plan.scratch_bytes, plan.workspaces, wasted, tiles)

    def cuts(self, filled: Blueprint) -> Cuts:
        ((_, method),) = planner.eligible(self.problem, filled, self.target)
        return method.cut_loops(Choice.of(filled))

    def neighbours(self, filled: Blueprint) -> Ranking:
        _, cost = self.best(filled)
        # A block that has outgrown the problem is the same kernel, at the very same cost.
        return {
            blueprint: estimate
            for blueprint, estimate in self.legal(_changes(filled)).items()
            if estimate != cost or blueprint.tile != filled.tile
        }


def _changes(filled: Blueprint) -> Iterator[Blueprint]:
    """Vary a blueprint without making any run of a sum longer, to keep the error bound."""
    tile, partition = filled.tile, filled.partition
    if not (tile and partition and filled.split_k):
        return
    for resized in doubled_and_halved(partition, (0, 1)):
        yield replace(filled, partition=resized)
    yield replace(filled, partition=with_side(partition, 2, -(-partition[2] // 2)), split_k=None)
    yield replace(filled, split_k=2 * filled.split_k)
    rows = [with_side(tile, 0, tile[0] + step) for step in (-1, 1) if tile[0] + step]
    unrolled = [with_side(tile, 2, k) for k in (1, 2, 4) if block(filled)[2] % k == 0]
    for new_tile in *rows, *doubled_and_halved(tile, [1]), *unrolled:
        m, n, k = map(ceil_div, block(filled), new_tile)
        yield replace(filled, tile=new_tile, partition=(m, n, k))
