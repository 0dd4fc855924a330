"""Whether int8 makes a layer faster: by the planner's estimate, or by a timing on this CPU."""

import functools
import statistics
from dataclasses import replace
from typing import Any, NamedTuple

from convgen._codegen.backends import search_space
from convgen._driver.networks import compile_network
from convgen._driver.quantizing.samples import Sample
from convgen._frontends.network import Network
from convgen._problem import Epilogue, Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.placement import SMALL_WEIGHT, Placement
from convgen._target import Target

# A layer stays in floats unless int8 takes less than this share of its time.
WORTHWHILE = 0.9
# The turns in which a network's steps are timed, with floats and with integers.
_TURNS = 7


def why_not_faster(problem: Problem, target: Target, limit: int) -> str | None:
    plain = replace(problem, epilogue=Epilogue(bias=True))
    numerics: dict[str, Any] = {"dtype": ("u8", "i8"), "accumulator": "i32", "out_dtype": "u8"}
    narrow = replace(problem, **numerics, epilogue=Epilogue(scale=True, bias=True))
    on_cpu, is_linear = target.kind == "cpu", not hasattr(problem, "kernel")
    placed = Placement((), on_cpu and is_linear, on_cpu and limit <= SMALL_WEIGHT)
    (_, before), (filled, after) = (
        search_space(placed.applied_to(p), target).best(Blueprint()) for p in (plain, narrow)
    )
    if not (before and after):
        return "int8 would not run on tensor cores" if filled.tile_kind == "register" else None
    ratio = after / before
    return f"int8 is estimated to take {ratio:.2f} times as long" if ratio > WORTHWHILE else None


class _Times(NamedTuple):
    layers: dict[str, float]
    whole: float


class Race:
    """Times quantised forms of a network in turns with the network itself."""

    def __init__(self, network: Network, sample: Sample) -> None:
        self._network, self._sample = network, sample

    @functools.cached_property
    def _floats(self) -> Any:
        return _compiled(self._network)

    def by_layer(self, small: Network) -> dict[str, float]:
        """Return each layer's time over its time in floats, where both are known."""
        before, after = self._times(small)
        return {n: after.layers[n] / t for n, t in before.layers.items() if t and n in after.layers}

    def in_all(self, small: Network) -> float:
        before, after = self._times(small)
        return after.whole / before.whole

    def _times(self, small: Network) -> list[_Times]:
        artifacts = self._floats, _compiled(small)
        models = [artifact.load() for artifact in artifacts]
        turns = [[model.profile(*self._sample) for model in models] for _ in range(_TURNS)]
        return list(map(_medians, artifacts, zip(*turns, strict=True)))


def _compiled(network: Network) -> Any:
    return compile_network(network, None, [Target("cpu")], tuned=True)


def _medians(artifact: Any, profiles: tuple[dict[str, float], ...]) -> _Times:
    """Return the seconds of each layer and of the whole. A chain's are shared out by the work."""
    layers, seconds = artifact.problem.layers, dict[str, float]()
    for row in (row for row in artifact._rows() if row["name"] in profiles[0]):
        whole = statistics.median(profile[row["name"]] for profile in profiles)
        work = {n: layers[n].flops for n in row.get("layers", [row["name"]]) if n in layers}
        seconds |= {n: whole * flops / sum(work.values()) for n, flops in work.items() if flops}
    return _Times(seconds, statistics.median(sum(profile.values()) for profile in profiles))
