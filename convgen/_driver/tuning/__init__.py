"""`tune` and `tune_many`: find the fastest blueprint by timing, and keep it for `compile`."""

import functools
import math
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from threading import Event
from typing import Any

from convgen._driver import devices, kernels
from convgen._driver.cache import records
from convgen._driver.cache.records import Record
from convgen._driver.stopwatch import alone
from convgen._driver.tuning.options import Outcome, TuningOptions
from convgen._driver.tuning.trials import Trials
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime import device as gpu_device
from convgen._support.cores import usable_cores
from convgen._support.errors import TargetError
from convgen._support.progress import progress
from convgen._target import Target, as_target
from convgen._target.cpu import AMX, missing_features

# The most candidates that compile at once. A larger batch would be picked on too few timings.
_LARGEST_BATCH = 16


def tune(
    problem: Problem | Network,
    *,
    target: str | Target = "cpu",
    budget: float = 30.0,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return the fastest blueprint found in `budget` seconds, which `compile` uses from then on.

    `device` and `threads` are those of `load`, for the kernels that are timed. A network's layers
    are timed in place, and its result maps their names to their blueprints.
    """
    options = TuningOptions(as_target(target), budget, device, threads)
    if isinstance(problem, Network):
        return {name: outcome.blueprint for name, outcome in tune_network(problem, options).items()}
    return tune_each([problem], options)[0].blueprint


def tune_network(network: Network, options: TuningOptions) -> dict[str, Outcome]:
    from convgen._driver.tuning.network import NetworkSearch  # here, as it needs the planners

    name = _device_name(options.target, options.device)
    with progress("Tuning", options.budget) as bar, pool.interruptible(), alone():
        outcomes = NetworkSearch(
            network, options, name, lambda spent: bar.show(spent, "Tuning")
        ).run()
    if outcomes and not any(outcome.timed for outcome in outcomes.values()):
        message = f"budget={options.budget} s was too short to time another blueprint of any layer."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return outcomes


def tune_many(
    problems: Iterable[Problem],
    *,
    target: str | Target = "cpu",
    budget: float = 30.0,
    device: str | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
) -> list[Blueprint]:
    """Tune each problem, with `budget` for each. A machine tunes one at a time."""
    options = TuningOptions(as_target(target), budget, device, threads)
    return [outcome.blueprint for outcome in tune_each(problems, options, executor)]


def tune_each(
    problems: Iterable[Problem], options: TuningOptions, executor: Executor | None = None
) -> list[Outcome]:
    listed = kernels.listed(problems, executor)
    distinct, outcomes = list(dict.fromkeys(listed)), {}

    def done(problem: Problem, outcome: Outcome) -> None:
        outcomes[problem] = outcome
        if outcome.record:
            records.keep(outcome.record)  # The executor may have tuned on another machine.
        elif problem.flops:
            what = "more than one blueprint of " * bool(outcome.timed)
            message = f"budget={options.budget} s was too short to time {what}{problem}."
            message += " No record is kept."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        bar.advance()

    with progress("Tuning", len(distinct) if executor else 0) as bar, pool.interruptible():
        if executor:
            pool.spread(functools.partial(_tune, options), distinct, executor, done)
        else:
            for number, problem in enumerate(distinct, 1):
                label = f"Tuning {number} of {len(distinct)}" if distinct[1:] else "Tuning"
                done(problem, _tune(options, problem, None, label))
    return [outcomes[problem] for problem in listed]


def _tune(options: TuningOptions, problem: Problem, stop: Event | None, label: str = "") -> Outcome:
    # These are imported here, so that loading an artifact needs no planner.
    from convgen._codegen.backends import search_space
    from convgen._driver.tuning.search import Search

    target, budget = options.target, float(options.budget)
    name, space = _device_name(target, options.device), search_space(problem, target)
    earlier, kept = records.find(problem, target, name), list[Record]()

    def report(search: Search) -> None:
        """Store a winner at once. An earlier record stays until its blueprint has been timed."""
        assert search.leader
        record = Record(problem, target, name, **vars(search.leader))
        waits = any(b not in search.measured | search.rejected for b in incumbent)
        if search.has_compared and not waits and record not in kept:
            kept.append(record)
            records.keep(record)
        gain, timed = record.inferred_seconds / record.seconds, len(search.measured)
        bar.show(budget - trials.left(), f"{label}: {timed} timed, the best at {gain:.2f}×")

    with progress(f"{label}: waiting for another timing", budget if label else 0) as bar, alone():
        bar.show(0, label)
        trials = Trials(problem, target, options.device, options.threads, time.monotonic() + budget)
        search = Search(space, trials, min(2 * usable_cores(), _LARGEST_BATCH), report)
        legal = space.legal([earlier.blueprint] if earlier else [])
        incumbent = {b: cost for b, cost in legal.items() if space.may_replace_inferred(b)}
        try:
            if problem.flops:
                search.run(incumbent)
        finally:
            trials.close()
    record = kept[-1] if kept else earlier if incumbent else None
    blueprint = record.blueprint if record else search.inferred
    measured = search.measured if search.leader else {}
    timed = {b: (seconds, search.estimates[b]) for b, seconds in measured.items()}
    unit = search.leader.inferred_seconds if search.leader else math.nan
    return Outcome(blueprint, search.inferred, record, timed, search.rejected, unit)


def _device_name(target: Target, device: str | None) -> str:
    """Name the device to tune on, or raise `TargetError` if this machine has none."""
    if target.kind != "cpu":
        return str(gpu_device.open_device(target.kind, device).name)
    if missing := missing_features(target.features, AMX.issubset(target.features)):
        raise TargetError(
            f"Tuning runs kernels, and this CPU lacks {missing} of {target}. "
            "Tune on a machine that has them, and import its records."
        )
    return devices.processor()
