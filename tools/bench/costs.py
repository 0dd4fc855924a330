"""Refits the CPU cost model to this machine, and prints the record for its family.

It draws layers, so that no benchmark table shapes the model, and times several of each layer's
blueprints on one thread. Only the ratios within a layer are fitted, since those decide a ranking.
Every third layer is held out, to show whether the new figures choose better than the old.
"""

import itertools
import random
import statistics
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

import convgen
from convgen import Blueprint, Conv, Target
from convgen._codegen.cpu import planner
from convgen._codegen.cpu.costs import FAMILIES, Costs, Policy, family
from convgen._codegen.cpu.method import Method
from convgen._codegen.cpu.steps import Choice, PackWeights
from convgen._driver.devices import processor
from convgen._driver.stopwatch import alone, race
from tools.bench.drawing import drawn_layers
from tools.compiling import Problem, usable_cores

FITTED = [each.name for each in fields(Costs)[len(fields(Policy)) :]]

_HELD_OUT_EVERY = 3  # layers
# A blueprint that is estimated to take more times as long as the best could never be chosen.
_RIVAL_TIME_RATIO = 3
# Moving a figure by a factor of e counts as an error of this much in one log time. It holds the
# figures that few timings depend on to their old values.
_PRIOR_WEIGHT = 0.15
_MOST_FACTOR = 16  # by which a figure may grow or shrink
_STEP = 0.02  # share of a figure, for the finite differences
_ITERATIONS = 8


@dataclass(frozen=True)
class Layer:
    """A layer holds the measured seconds of each of its candidates."""

    candidates: Sequence[tuple[Method, Choice]]
    seconds: NDArray[Any]

    def cycles(self, costs: Costs) -> NDArray[Any]:
        return np.array([estimate(*each, costs) for each in self.candidates])

    def errors(self, costs: Costs) -> NDArray[Any]:
        """Return the log of estimated over measured time, less what the candidates share."""
        errors = np.log(self.cycles(costs) / self.seconds)
        return np.asarray(errors - errors.mean())

    def regret(self, costs: Costs) -> float:
        """Return how many times as long the model's choice takes as the fastest candidate."""
        return float(self.seconds[self.cycles(costs).argmin()] / self.seconds.min())


def run(options: Namespace) -> None:
    target = Target(options.target)
    print(f"{processor()}, {target}, {options.count} layers from seed {options.seed}.")
    problems = itertools.islice(draw_problems(options.seed), options.count)
    layers = [_measure(each, target, options.candidates, options.rounds) for each in problems]
    held_out, old = layers[::_HELD_OUT_EVERY], FAMILIES[family(target)]
    fitted = [layer for number, layer in enumerate(layers) if number % _HELD_OUT_EVERY]
    new = fit(fitted, old)
    print(f"\n{'layers':10}{'figures':9}{'rms error':>10}{'mean regret':>13}{'worst':>7}")
    for name, some in ("fitted", fitted), ("held out", held_out):
        for label, costs in (("old", old), ("new", new)) if some else ():
            print(f"{name:10}{label:9}{_summary(some, costs)}")
    changed = (name for name in FITTED if getattr(new, name) != getattr(Costs(), name))
    lines = "".join(f"        {name}={getattr(new, name):g},\n" for name in changed)
    print(f'\nFor FAMILIES in the CPU\'s costs.py:\n    "{family(target)}": Costs(\n{lines}    ),')


def draw_problems(seed: int) -> Iterator[Problem]:
    """Yield drawn layers in the passes and layouts that networks have, without end."""
    pick = random.Random(seed).choice
    for _, problem in drawn_layers(seed):
        if isinstance(problem, Conv):
            op = pick(["forward", "forward", "backward_data", "backward_weight"])
            layout = pick(["channels_last", "channels_last", "channels_first"])
            yield replace(problem, op=op, layout=layout)
        elif pick([True, False]):
            yield problem


def rivals(problem: Problem, target: Target, count: int) -> list[Blueprint]:
    """Pick blueprints from the top of each method's ranking, and ever more sparsely down it."""
    ranking = list(planner.ranked(problem, Blueprint(), target))
    by_method: dict[str | None, list[Blueprint]] = {}
    for blueprint, cycles in ranking:
        if cycles <= _RIVAL_TIME_RATIO * ranking[0][1]:
            by_method.setdefault(blueprint.method, []).append(blueprint)
    places = [3**power - 1 for power in range(count)]
    picked = [each[place] for place in places for each in by_method.values() if place < len(each)]
    return picked[:count]


def candidate(problem: Problem, filled: Blueprint, target: Target) -> tuple[Method, Choice]:
    ((_, method),) = planner.eligible(problem, filled, target)
    return method, Choice.of(filled)


def estimate(method: Method, choice: Choice, costs: Costs) -> float:
    """Return the cycles that one thread spends on a call, if `costs` are right."""
    warm = replace(costs, memory_slowdown=0)  # calls in a loop keep their weights in cache
    method = replace(method, machine=replace(method.machine, costs=warm))
    ahead = PackWeights if method.weights_are_bound else ()
    return sum(s.cycles for s in planner.steps_of(method, choice) if not isinstance(s, ahead))


def fit(layers: Sequence[Layer], old: Costs, prior_weight: float = _PRIOR_WEIGHT) -> Costs:
    """Find a factor for each figure that makes the estimates agree best with the timings."""

    def errors(factors: dict[str, float]) -> NDArray[Any]:
        scaled: dict[str, Any] = {name: getattr(old, name) * by for name, by in factors.items()}
        return np.concatenate([layer.errors(replace(old, **scaled)) for layer in layers])

    def residuals(factors: NDArray[Any]) -> NDArray[Any]:
        prior = prior_weight * np.log(factors)
        return np.concatenate([errors(dict(zip(seen, factors, strict=True))), prior])

    before = errors({})
    if not (seen := [name for name in FITTED if not np.allclose(errors({name: 2}), before)]):
        return old
    start, limits = np.ones(len(seen)), (1 / _MOST_FACTOR, _MOST_FACTOR)
    best = least_squares(residuals, start, bounds=limits, diff_step=_STEP, max_nfev=_ITERATIONS).x
    moved = ((name, by) for name, by in zip(seen, best, strict=True) if abs(by - 1) > _STEP)
    rounded: dict[str, Any] = {name: float(f"{getattr(old, name) * by:.3g}") for name, by in moved}
    return replace(old, **rounded)


def _measure(problem: Problem, target: Target, count: int, rounds: int) -> Layer:
    blueprints = rivals(problem, target, count)
    with ThreadPoolExecutor(usable_cores()) as pool:
        built = list(pool.map(lambda b: convgen.compile(problem, b, target=target), blueprints))
    with alone():
        samples = race([artifact.vmfb for artifact in built], rounds, None, 1)
    seconds = np.median(samples, axis=1)
    print(f"{1e3 * seconds.min():9.3f} to {1e3 * seconds.max():7.3f} ms  {problem}", flush=True)
    return Layer([candidate(problem, each, target) for each in blueprints], seconds)


def _summary(layers: Sequence[Layer], costs: Costs) -> str:
    error = np.sqrt(np.mean(np.concatenate([layer.errors(costs) for layer in layers]) ** 2))
    regrets = [layer.regret(costs) for layer in layers]
    return f"{error:10.1%}{statistics.geometric_mean(regrets):13.3f}{max(regrets):7.2f}"
