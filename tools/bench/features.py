"""What a feature costs, beside the plain kernel for the same layer."""

import statistics
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from convgen import Conv, Dynamic, Epilogue, Target
from convgen._driver.devices import processor
from convgen._driver.stopwatch import as_applications_call
from convgen._problem.verification import Expected, random_operands
from convgen._problem.window import PADDING_MODES
from tools.bench.cases import chosen_cases
from tools.bench.measure import check_result
from tools.bench.timing import take_turns
from tools.compiling import Problem, compile_all
from tools.errors import ScriptError

# How many times as large a call a dynamic kernel is built to take: in its batch, and along an axis.
_BATCH_HEADROOM, _SIZE_HEADROOM = 32, 4
_CHEAP = {
    "prelu": Epilogue(activation="where(y > 0, y, slope * y)", extra={"slope": "channel"}),
    "leaky_relu": Epilogue(activation="leaky_relu"),
    "hardswish": Epilogue(activation="hardswish"),
    "gate": Epilogue(activation="relu(y) * gate", extra={"gate": "image_channel"}),
}

# What is compared, the plain problem, and the one that has the feature.
Pairs = Iterator[tuple[str, Problem, Problem]]


def _dynamic(problem: Problem, options: Namespace) -> Pairs:
    size = options.batch if isinstance(problem, Conv) else problem.result.shape[-2]
    yield "dynamic", problem.at(size), problem.at(Dynamic(max=_BATCH_HEADROOM * size))


def _sizes(problem: Problem, options: Namespace) -> Pairs:
    if isinstance(problem, Conv):
        size = [window.size for window in problem._windows]
        dynamic = problem.at(size=[Dynamic(_SIZE_HEADROOM * n, n) for n in size])
        for scale in options.scales:
            yield f"size*{scale:g}", problem.at(size=[round(scale * n) for n in size]), dynamic


def _padding(problem: Problem, options: Namespace) -> Pairs:
    if isinstance(problem, Conv) and any(map(any, problem.padding)):
        for mode in options.modes or PADDING_MODES[1:]:
            yield mode, problem, replace(problem, padding_mode=mode)


def _epilogues(problem: Problem, _: Namespace) -> Pairs:
    if not problem._is_weight_gradient:
        relu = replace(problem, epilogue=Epilogue(bias=True, activation="relu"))
        for name, epilogue in _CHEAP.items():
            yield name, relu, replace(problem, epilogue=replace(epilogue, bias=True))


FEATURES = {"dynamic": _dynamic, "sizes": _sizes, "padding": _padding, "epilogues": _epilogues}


def run(options: Namespace) -> None:
    make = FEATURES[options.mode]
    rows = [(case, *pair) for case in chosen_cases(options) for pair in make(case.problem, options)]
    compiled = compile_all((each for row in rows for each in row[2:]), options.target)
    print(f"{processor()}, {Target(options.target)}.")
    print(f"{'layer':28}{'pass':16}{'feature':12}threads  plain ms   with it ms  ratio")
    ratios = defaultdict(list)
    for threads, (case, label, plain, featured) in product(options.threads, rows):
        kernels = (compiled[each].artifact.load(threads=threads) for each in (plain, featured))
        calls = {str(number): _call(kernel, plain) for number, kernel in enumerate(kernels)}
        _check(f"{case.name}: {label}", _like(featured, plain), plain, *calls.values())
        without, with_it = take_turns(calls, options.rounds).values()
        ratios[label, case.pass_name].append(with_it / without)
        times = f"{1e3 * without:10.3f}{1e3 * with_it:13.3f}{with_it / without:7.2f}"
        print(f"{case.name:28}{case.pass_name:16}{label:12}{threads:7}{times}", flush=True)
    print("\nTime with the feature over time without it:")
    for (label, name), each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{label:12}{name:16}geometric mean {mean:.2f}, most {max(each):.2f}")


def _like(problem: Problem, plain: Problem) -> Problem:
    """Return the problem at the extents of the plain one."""
    if isinstance(plain, Conv):
        return problem._with_extents((plain.batch, *plain.size))
    return problem.at(plain.m)


def _call(kernel: Any, plain: Problem) -> Any:
    size = plain.size if isinstance(plain, Conv) and kernel.problem._untold else None
    return as_applications_call(kernel, random_operands(_like(kernel.problem, plain)), size)


def _check(name: str, problem: Problem, plain: Problem, without: Any, with_it: Any) -> None:
    """Hold the result to the plain kernel's if they compute the same, and else to the reference."""
    if problem == plain:
        check_result(name, np.asarray(with_it()), np.asarray(without()))
        return
    expected = Expected(problem, random_operands(problem))
    if not (error := expected.error(with_it())) <= expected.bound:
        raise ScriptError(f"{name} is off by {error:.2g}.")
