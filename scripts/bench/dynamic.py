"""What a dynamic batch or m costs, beside the kernel for that one size."""

import statistics
from argparse import Namespace
from itertools import product

import numpy as np

from convgen import Conv, Dynamic, Target
from convgen._devices import processor
from convgen._tuning.stopwatch import as_applications_call
from scripts.bench.cases import chosen_cases
from scripts.bench.forms import random_operands
from scripts.bench.measure import check_result, expected_result
from scripts.bench.timing import take_turns
from scripts.compiling import Problem, compile_all

# How many times as large a call the dynamic kernel is built to take.
_HEADROOM = 32


def run(options: Namespace) -> None:
    pairs = {case: _pair(case.problem, options.batch) for case in chosen_cases(options)}
    compiled = compile_all((each for pair in pairs.values() for each in pair), options.target)
    print(f"{processor()}, {Target(options.target)}, batch {options.batch}.")
    print(f"{'layer':28}{'pass':16}threads  fixed ms  dynamic ms  ratio")
    ratios = []
    for threads, (case, pair) in product(options.threads, pairs.items()):
        operands = random_operands(pair[0])
        expected, calls = expected_result(pair[0], operands, threads), {}
        for name, problem in zip(("fixed", "dynamic"), pair, strict=True):
            kernel = compiled[problem].artifact.load(threads=threads)
            calls[name] = as_applications_call(kernel, operands)
            check_result(f"{case.name}: {name}", np.asarray(calls[name]()), expected)
        fixed, dynamic = take_turns(calls, options.rounds).values()
        ratios.append(dynamic / fixed)
        times = f"{1e3 * fixed:10.3f}{1e3 * dynamic:12.3f}{ratios[-1]:7.2f}"
        print(f"{case.name:28}{case.pass_name:16}{threads:7}{times}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nDynamic time over fixed: geometric mean {mean:.2f}, most {max(ratios):.2f}.")


def _pair(problem: Problem, batch: int) -> tuple[Problem, Problem]:
    size = batch if isinstance(problem, Conv) else problem.result.shape[-2]
    return problem.at(size), problem.at(Dynamic(max=_HEADROOM * size))
