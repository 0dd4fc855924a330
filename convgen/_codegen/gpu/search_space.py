"""The search space of GPU blueprints. The planner ranks them, but reports no estimated time."""

import contextlib
from collections.abc import Iterator
from typing import Any

from convgen._codegen.core.nest import PLAIN, Cuts
from convgen._codegen.core.search_space import (
    PlanFacts,
    Ranking,
    SearchSpace,
    block,
    doubled_and_halved,
)
from convgen._codegen.gpu import planner
from convgen._codegen.gpu.completion import method_for, ranked
from convgen._codegen.gpu.launch import Setting
from convgen._problem.blueprint import ALGORITHMS, METHODS, SWIZZLES, TILE_KINDS, Blueprint
from convgen._support.errors import BlueprintError
from convgen._support.integers import round_up

_CHOICES: dict[str, tuple[Any, ...]] = {
    "algorithm": ALGORITHMS,
    "swizzle": SWIZZLES,
    "prefetch": (False, True),
    "partition_buffering": ("single", "double"),
    "persistent": (False, True),
}
# How many blocks are ranked for each tile kind and algorithm.
_BLOCKS = 3
# When a field changes and the result is illegal, these dependent fields are inferred again.
_FOLLOWERS = {
    "algorithm": ("fillers", "prefetch", "swizzle"),
    "partition": ("depth", "prefetch", "swizzle"),
    "stage": ("depth", "prefetch", "swizzle", "fillers"),
    "tile": ("depth", "prefetch", "swizzle"),
}


class GpuSearchSpace(SearchSpace):
    def ranked(self, asked: Blueprint) -> Ranking:
        best = dict([self.best(asked)])
        return best | self.legal(ranked(Setting(self.problem, self.target), asked, _BLOCKS))

    def best(self, asked: Blueprint) -> tuple[Blueprint, float | None]:
        return planner.plan(self.problem, asked, self.target).info.blueprint, None

    def starts(self) -> Ranking:
        others = (
            *(Blueprint(method=method) for method in METHODS),
            *(Blueprint(tile_size=size) for size in ("min", "max")),
            *(Blueprint(tile_kind=kind) for kind in TILE_KINDS),
            *(Blueprint(algorithm=algorithm) for algorithm in ALGORITHMS),
        )
        return super().starts() | self.legal(others)

    def facts(self, filled: Blueprint) -> PlanFacts:
        plan = planner.plan(self.problem, filled, self.target)
        launches = {name: kernel.launch for name, kernel in plan.kernels.items()}
        external = {spec.name for spec in (*self.problem.operands, self.problem.result)}
        buffers = plan.info.launch["buffer_bytes"]
        return PlanFacts(
            grids=[(name, launch.workgroups) for name, launch in launches.items()],
            threads=next((launch.threads for launch in launches.values()), 0),
            stage_bytes=max((launch.shared_bytes for launch in launches.values()), default=0),
            workspace_bytes={name: size for name, size in buffers.items() if name not in external},
            wasted_lanes=self._wasted_lanes(filled),
        )

    def cuts(self, filled: Blueprint) -> Cuts:
        return (None, "batch", None) if filled.method == "depthwise" else PLAIN

    def neighbours(self, filled: Blueprint) -> Ranking:
        found: Ranking = {}
        for field, value in _changes(filled):
            changed = filled._given() | {field: value}
            for fields in changed, changed | dict.fromkeys(_FOLLOWERS.get(field, ())):
                with contextlib.suppress(BlueprintError):
                    if legal := self.legal([Blueprint(**fields)]):
                        found |= legal
                        break
        return found

    def _wasted_lanes(self, filled: Blueprint) -> float | None:
        if not (method := method_for(Setting(self.problem, self.target), filled)).parts:
            return None
        (m, n), (rows, columns, _) = method.block_extents(), block(filled)
        return 1 - m * n / (round_up(m, rows) * round_up(n, columns))


def _changes(filled: Blueprint) -> Iterator[tuple[str, Any]]:
    for field, value in filled._given().items():
        if field in ("tile", "partition", "stage"):
            others: Any = doubled_and_halved(value)
        elif field in ("split_k", "fillers"):
            others = 2 * value, value // 2
        elif field == "depth":
            others = value + 1, value - 1
        else:
            others = _CHOICES.get(field, ())
        yield from ((field, other) for other in others if other != value)
