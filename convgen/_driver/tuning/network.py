"""Tunes a network in place: first which layers are chained, and then each layer's blueprint.

A trial is the whole network with some choices changed. Its steps are timed one by one, in turns
with those of a baseline. So one trial tests many choices, each with the caches as a call has them.
"""

import contextlib
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from convgen._codegen.backends import search_space
from convgen._codegen.core.search_space import Ranking, SearchSpace
from convgen._driver.cache import records
from convgen._driver.cache.records import Record
from convgen._driver.network_artifact import NetworkArtifact
from convgen._driver.network_tuning import LayerChoice, network_key
from convgen._driver.networks import compile_network
from convgen._driver.tuning.forecast import most_promising
from convgen._driver.tuning.options import Outcome, TuningOptions
from convgen._driver.workers import Worker, WorkerError
from convgen._frontends.network import Network
from convgen._graph.graph import Chain, Layer, Step
from convgen._graph.passes.chain import runs
from convgen._graph.passes.place import placement
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._support.cores import usable_cores
from convgen._support.errors import BlueprintError, CompileError

Choices = Mapping[Problem, LayerChoice]

# A choice wins if its steps take less than this share of the baseline's time, in every turn.
_MARGIN, _TURNS = 0.98, 3
# A trial changes so many blueprints for each core. Linking takes about as long as they do.
_CHANGES_PER_CORE = 6
# A blueprint that is estimated at this many times the inferred one's time is not compiled.
_HOPELESS = 2.0
# The shares of the budget for the trials of chains, and for all trials. The rest is for the check.
_CHAINS_SHARE, _TRIALS_SHARE = 0.4, 0.9
# The rows in a band of a run that the planner does not chain, and the time limit of a race.
_TRIAL_ROWS, _RACE_SECONDS = 7, 600


class _Race(NamedTuple):
    """A baseline and a trial, and for each the seconds of its steps in every turn."""

    artifacts: tuple[NetworkArtifact, NetworkArtifact]
    profiles: list[list[dict[str, float]]]

    def seconds(self, side: int, problem: Problem | None = None) -> list[float]:
        """Add up the steps that either side has the problem's layers in, or else all steps."""
        sides = [{step.name: _names(step) for step in a._graph.steps} for a in self.artifacts]
        names = {n for a in self.artifacts for n, layer in _problems(a) if layer == problem}
        # A chain of one side may overlap one of the other, which overlaps the next: go round twice.
        for together in 2 * [*sides[0].values(), *sides[1].values()]:
            names |= together if together & names else set()
        steps = [step for step, layers in sides[side].items() if not problem or layers & names]
        return [sum(profile[step] for step in steps) for profile in self.profiles[side]]

    def ratio(self, problem: Problem | None = None) -> float:
        """Return the trial's time over the baseline's. A win counts only as its worst turn."""
        turns = zip(self.seconds(1, problem), self.seconds(0, problem), strict=True)
        ratios = [trial / baseline if baseline else 1 for trial, baseline in turns]
        return max(ratios) if statistics.median(ratios) < 1 else statistics.median(ratios)


@dataclass
class _Site:
    """The layers that share a problem, and the blueprints that have been timed for them."""

    layer: Layer
    baseline: NetworkArtifact
    seconds: float
    is_chained: bool
    # Times relative to the baseline's blueprint.
    measured: dict[Blueprint, float] = field(default_factory=dict)
    rejected: dict[Blueprint, str] = field(default_factory=dict)

    @property
    def first(self) -> Blueprint:
        blueprint: Blueprint = self.baseline.blueprint[self.layer.name]
        return blueprint

    @property
    def leader(self) -> Blueprint:
        winners = [b for b, ratio in self.measured.items() if ratio < _MARGIN]
        return min(winners, key=self.measured.__getitem__, default=self.first)

    @cached_property
    def _space(self) -> SearchSpace:
        target = self.baseline.target
        placed = placement(self.layer, target.kind == "cpu").applied_to(self.layer.problem)
        return search_space(placed, target)

    @cached_property
    def _ranking(self) -> Ranking:
        return self._space.ranked(Blueprint(split_k=1 if self.is_chained else None))

    def estimates(self) -> dict[Blueprint, float]:
        ranking, unit = self._ranking, next(iter(self._ranking.values()))
        ranking |= self._space.neighbours(self.leader)
        return {b: cost / unit if cost and unit else 1.0 for b, cost in ranking.items()}

    def challenger(self) -> Blueprint | None:
        estimates, measured = self.estimates() | {self.first: 1.0}, self.measured | {self.first: 1}
        untried = [
            blueprint
            for blueprint, estimate in estimates.items()
            if estimate < _HOPELESS and blueprint not in measured and blueprint not in self.rejected
            if self._space.may_replace_inferred(blueprint)
            if not self.is_chained or blueprint.split_k == 1
        ]
        return next(iter(most_promising(estimates, measured, untried, 1)), None)


class NetworkSearch:
    """One tuning of a network on the device that is called `device_name`."""

    def __init__(
        self,
        network: Network,
        options: TuningOptions,
        device_name: str,
        show: Callable[[float], None],
    ) -> None:
        self._network, self._options, self._device_name = network, options, device_name
        self._start, self._trial_seconds, self._show = time.monotonic(), 0.0, show
        self._worker = Worker()

    def run(self) -> dict[str, Outcome]:
        """Search, and store the winners if the whole network gains. Returns outcomes by layer."""
        with contextlib.closing(self):
            inferred = self._compiled({})
            chains = self._chains(inferred)
            sites = self._sites(self._compiled(chains) if chains else inferred)
            try:
                while self._has_time(_TRIALS_SHARE) and self._try_blueprints(sites, chains):
                    pass
            finally:  # Ctrl-C keeps the winners so far.
                leaders = {p: site.leader for p, site in sites.items() if site.leader != site.first}
                final = self._keep(inferred, _with_blueprints(chains, leaders))
        return {
            name: self._outcome(sites.get(p), final, name) for name, p in _compiled_problems(final)
        }

    def close(self) -> None:
        self._worker.close()

    def _chains(self, inferred: NetworkArtifact) -> Choices:
        """Try every chain with no bands, with taller ones and with shorter, and try new chains."""
        graph, whole = inferred._graph, self._network.layers
        chains = [step for step in graph.steps if isinstance(step, Chain)]
        planned = {whole[chain.name]: chain.bands.rows for chain in chains}
        unchained = [graph.steps[first].problem for first, _ in runs(graph, lambda _: True)]
        trials = [
            {whole[layer.name]: 0 for chain in chains for layer in chain.layers[:-1]},
            {problem: 2 * rows for problem, rows in planned.items()},
            dict.fromkeys(unchained, _TRIAL_ROWS) if graph.stage == "chain" else {},
            {problem: rows // 2 for problem, rows in planned.items() if rows > 1},
        ]
        best: dict[Problem, tuple[float, int]] = {}
        for trial in filter(None, trials):
            if not self._has_time(_CHAINS_SHARE):
                break
            with contextlib.suppress(BlueprintError, CompileError):
                race = self._race(inferred, {p: LayerChoice(rows=n) for p, n in trial.items()})
                for problem, rows in trial.items():
                    if (ratio := race.ratio(problem)) < best.get(problem, (_MARGIN,))[0]:
                        best[problem] = ratio, rows
        return {problem: LayerChoice(rows=rows) for problem, (_, rows) in best.items()}

    def _sites(self, baseline: NetworkArtifact) -> dict[Problem, _Site]:
        (profile, *_), sites = self._profiles([baseline])[0], dict[Problem, _Site]()
        for step in baseline._graph.steps:
            for layer in (layers := list(_layers(step))):
                site = _Site(layer, baseline, 0, isinstance(step, Chain))
                sites.setdefault(layer.problem, site).seconds += profile[step.name] / len(layers)
        return sites

    def _try_blueprints(self, sites: dict[Problem, _Site], chains: Choices) -> bool:
        """Give a challenger to the sites with the most time for each trial that they have had."""
        trial, taken = dict[Problem, Blueprint](), set[str]()
        for site in sorted(sites.values(), key=_urgency, reverse=True):
            steps, problem = site.baseline._graph.steps, site.layer.problem
            names = {s.name for s in steps if any(x.problem == problem for x in _layers(s))}
            has_room = len(trial) < _CHANGES_PER_CORE * usable_cores() and taken.isdisjoint(names)
            if has_room and problem.flops and (challenger := site.challenger()):
                trial[problem], taken = challenger, taken | names
        if not trial:
            return False
        try:
            race = self._race(site.baseline, _with_blueprints(chains, trial))
        except (BlueprintError, CompileError) as error:
            for problem, blueprint in trial.items():
                sites[problem].rejected[blueprint] = f"Its trial failed. {error}"
        else:
            for problem, blueprint in trial.items():
                sites[problem].measured[blueprint] = race.ratio(problem)
        return True

    def _keep(self, inferred: NetworkArtifact, choices: Choices) -> NetworkArtifact:
        """Store the choices if the whole network is faster so. Returns what `compile` now gives."""
        key, target = network_key(self._network), self._options.target
        earlier = records.of_network(key, target, self._device_name)
        current = compile_network(self._network, None, [target], True)
        if not choices or (race := self._race(inferred, choices)).ratio() >= 1:
            return current
        if current.blueprint != inferred.blueprint and self._race(current, choices).ratio() >= 1:
            return current
        for problem, (blueprint, rows) in choices.items():
            won, lost = (statistics.median(race.seconds(side, problem)) for side in (1, 0))
            if won and lost:
                where = problem, target, self._device_name
                records.keep(Record(*where, blueprint, won, lost, network=key, rows=rows))
        records.forget(record for record in earlier if record.problem not in choices)
        return compile_network(self._network, None, [target], True)

    def _outcome(self, site: _Site | None, final: NetworkArtifact, name: str) -> Outcome:
        blueprint = final.blueprint[name]
        if not site:
            return Outcome(blueprint, blueprint, None, {}, {}, math.nan)
        key, estimates = network_key(self._network), site.estimates() if site.measured else {}
        record = records.find(site.layer.problem, final.target, self._device_name, key)
        timed = {b: (ratio, estimates.get(b, 1)) for b, ratio in site.measured.items()}
        return Outcome(blueprint, site.first, record, timed, site.rejected, site.seconds)

    def _has_time(self, share: float) -> bool:
        self._show(spent := time.monotonic() - self._start)
        return spent + self._trial_seconds < share * self._options.budget

    def _compiled(self, choices: Choices) -> NetworkArtifact:
        return compile_network(self._network, None, [self._options.target], False, choices.get)

    def _race(self, baseline: NetworkArtifact, choices: Choices) -> _Race:
        start, artifacts = time.monotonic(), (baseline, self._compiled(choices))
        race = _Race(artifacts, self._profiles(artifacts))
        self._trial_seconds = time.monotonic() - start
        return race

    def _profiles(self, artifacts: Sequence[NetworkArtifact]) -> list[list[dict[str, float]]]:
        """Check and time some builds in a child process, where one that crashes does no harm."""
        self._worker = self._worker if self._worker.alive else Worker()
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.vmfb") for number in range(len(artifacts))]
            for artifact, path in zip(artifacts, paths, strict=True):
                artifact.save(path)
            how = _TURNS, self._options.device, self._options.threads
            try:
                function = "convgen._driver.stopwatch:race_networks"
                return list(self._worker.call(function, paths, *how, seconds=_RACE_SECONDS))
            except WorkerError as error:
                raise CompileError(f"The worker {error}.") from None


def _urgency(site: _Site) -> float:
    return site.seconds / (1 + len(site.measured) + len(site.rejected))


def _with_blueprints(chains: Choices, blueprints: Mapping[Problem, Blueprint]) -> Choices:
    changed = {p: chains.get(p, LayerChoice())._replace(blueprint=b) for p, b in blueprints.items()}
    return {**chains, **changed}


def _layers(step: Step) -> Iterator[Layer]:
    if isinstance(step, Layer):
        yield step
    for inner in step.layers if isinstance(step, Chain) else getattr(step, "steps", ()):
        yield from _layers(inner)


def _names(step: Step) -> set[str]:
    return {layer.name for layer in _layers(step)}


def _compiled_problems(artifact: NetworkArtifact) -> list[tuple[str, Problem]]:
    return [(name, layer.problem) for name, layer in artifact.layers.items()]


def _problems(artifact: NetworkArtifact) -> list[tuple[str, Problem]]:
    """List each layer's name with its whole problem, and in a chain with that of its bands too."""
    return [*artifact.problem.layers.items(), *_compiled_problems(artifact)]
