"""The blueprints of a CPU, with the cost model's estimates."""

import re
from collections.abc import Iterator
from dataclasses import replace

from convgen._blueprint import Blueprint
from convgen._core.integers import ceil_div, round_up
from convgen._core.search_space import (
    PlanFacts,
    Ranking,
    SearchSpace,
    block,
    doubled_and_halved,
    with_side,
)
from convgen._core.view import extent
from convgen._cpu import planner
from convgen._cpu.methods.depthwise.staged import StagedStep
from convgen._cpu.methods.depthwise.unstaged import UnstagedStep
from convgen._cpu.methods.direct.gemv import GemvStep
from convgen._cpu.methods.direct.method import DirectStep
from convgen._cpu.methods.implicit_gemm.method import GemmStep
from convgen._cpu.methods.winograd.method import WinogradStep
from convgen._cpu.steps import Step


class CpuSearchSpace(SearchSpace):
    def ranked(self, asked: Blueprint) -> Ranking:
        chosen: Ranking = {planner.plan(self.problem, asked, self.target).blueprint: None}
        if not self.problem.result.size:
            return chosen
        return chosen | planner.ranked(self.problem, asked, self.target)

    def facts(self, filled: Blueprint) -> PlanFacts:
        plan = planner.plan(self.problem, filled, self.target)
        grids = [(_words(type(step).__name__), extent(step.grid)) for step in plan.steps]
        used = next(filter(None, map(_used_lanes, plan.steps)), None)
        return PlanFacts(grids, 1, plan.scratch_bytes, plan.workspaces, used and 1 - used)

    def neighbours(self, filled: Blueprint) -> Ranking:
        _, cost = self.best(filled)
        # A block that has outgrown the problem is the same kernel, at the very same cost.
        return {
            each: its
            for each, its in self.legal(_changes(filled)).items()
            if its != cost or each.tile != filled.tile
        }


def _changes(filled: Blueprint) -> Iterator[Blueprint]:
    """No run of a sum gets longer: inference keeps them short enough for the error bound."""
    tile, partition = filled.tile, filled.partition
    if not (tile and partition and filled.split_k):
        return
    for each in doubled_and_halved(partition, (0, 1)):
        yield replace(filled, partition=each)
    yield replace(filled, partition=with_side(partition, 2, -(-partition[2] // 2)), split_k=None)
    yield replace(filled, split_k=2 * filled.split_k)
    rows = [with_side(tile, 0, tile[0] + step) for step in (-1, 1) if tile[0] + step]
    unrolled = [with_side(tile, 2, k) for k in (1, 2, 4) if block(filled)[2] % k == 0]
    for each in *rows, *doubled_and_halved(tile, [1]), *unrolled:
        m, n, k = map(ceil_div, block(filled), each)
        yield replace(filled, tile=each, partition=(m, n, k))


def _used_lanes(step: Step) -> float | None:
    """Along the axis that the step's vectors run on."""
    match step:
        case GemmStep():
            length, width = step.operands.shape[1], step.choice.tile[1]
        case WinogradStep():
            length, width = step.tiled.shape[1], step.choice.tile[1]
        case DirectStep():
            length, width = step.rows.sliding.positions[-1].extent, step.choice.tile[1]
        case GemvStep():
            length, width = step.contraction.shape[2], step.choice.tile[2]
        case StagedStep() | UnstagedStep():
            lanes = round_up(step.lanes.vectors * step.machine.lanes, step.choice.tile[1])
            return extent(step.lanes.channels) / lanes
        case _:
            return None
    return length / round_up(length, width) if length else None


def _words(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r" \1", name).lower()
