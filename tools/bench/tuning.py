"""What a tune gains over the inferred blueprint, for each layer. It starts from an empty cache."""

import os
import statistics
import tempfile
import time
from argparse import Namespace
from itertools import product

import convgen
from convgen import Target
from convgen._driver.devices import processor
from convgen._driver.stopwatch import alone, as_applications_call
from convgen._driver.tuning import tune_each
from convgen._driver.tuning.options import Outcome, TuningOptions
from convgen._problem.verification import random_operands
from tools.bench.cases import Case, chosen_cases
from tools.bench.timing import take_turns

# From this gain on, the cost model has something to learn.
_NOTABLE = 1.1


def run(options: Namespace) -> None:
    cases = chosen_cases(options)
    target, gains = Target(options.target), []
    print(f"{processor()}, {target}, {options.budget:g} s for each layer.")
    print(f"{'layer':28}{'pass':16}threads  tuned for s  timed  inferred ms  tuned ms   gain")
    for threads, case in product(options.threads, cases):
        with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
            os.environ["CONVGEN_CACHE_DIR"] = folder
            gains.append(_tune(case, TuningOptions(target, options.budget, None, threads), options))
    print(
        f"\nGain: geometric mean {statistics.geometric_mean(gains):.2f}, most {max(gains):.2f}, "
        f"above {_NOTABLE:.2f} in {sum(gain > _NOTABLE for gain in gains)} of {len(gains)}."
    )


def _tune(case: Case, how: TuningOptions, options: Namespace) -> float:
    start = time.perf_counter()
    (outcome,) = tune_each([case.problem], how)
    spent = time.perf_counter() - start
    before, after = _seconds(case, how, outcome, options.rounds)
    print(
        f"{case.name:28}{case.pass_name:16}{how.threads:7}{spent:13.1f}{len(outcome.timed):7}"
        f"{1e3 * before:13.3f}{1e3 * after:10.3f}{before / after:7.2f}"
    )
    print(f"    inferred  {outcome.inferred}")
    print(f"    winner    {outcome.blueprint}")
    if options.candidates:
        for blueprint, (measured, estimated) in sorted(outcome.timed.items(), key=lambda x: x[1]):
            print(f"    measured {measured:4.2f}, estimated {estimated:4.2f}  {blueprint}")
    for blueprint, why in outcome.rejected.items():
        print(f"    rejected  {blueprint}: {why}")
    print(end="", flush=True)
    return before / after


def _seconds(case: Case, how: TuningOptions, outcome: Outcome, rounds: int) -> tuple[float, float]:
    """Of the inferred blueprint and the winner, timed afresh: the tuner's own figure picked it."""
    operands, calls = random_operands(case.problem), {}
    for blueprint in {outcome.inferred, outcome.blueprint}:
        artifact = convgen.compile(case.problem, blueprint, target=how.target)
        calls[repr(blueprint)] = as_applications_call(artifact.load(threads=how.threads), operands)
    with alone():
        seconds = take_turns(calls, rounds)
    return seconds[repr(outcome.inferred)], seconds[repr(outcome.blueprint)]
