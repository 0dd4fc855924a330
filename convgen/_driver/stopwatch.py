"""Checks kernels and times them. The tuner runs this in a worker, which may crash."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from convgen._problem import Problem
from convgen._problem.dtypes import STORED, is_integer
from convgen._problem.verification import (
    Expected,
    network_error_bound,
    random_operands,
    relative_error,
)
from convgen._program.header import Header
from convgen._runtime.artifact import load, load_bytes
from convgen._runtime.kernel import Kernel
from convgen._runtime.model import Model
from convgen._support.errors import CompileError
from convgen._support.files import locked_folder

Call = Callable[[], Any]

# One kernel's turn is long enough for threads to wake and caches to fill, and short enough for the
# CPU's clock speed to hold.
_TURN_SECONDS = 0.012
# Longer than a scheduler tick, because the CPU time of other threads is updated only at a tick.
_IDLE_PROBE_SECONDS = 0.011
_IDLE_PROBES = 50
# The calls in one turn of a network, and the relative difference that any two builds may have.
_PROFILE_ROUNDS, _LEAST_NETWORK_BOUND = 3, 1e-3


def alone() -> AbstractContextManager[None]:
    """Return a lock that excludes all other timings on this machine, of any user or cache."""
    cores = Path("/sys/devices/system/cpu")
    return locked_folder(cores if cores.is_dir() else Path("/"))


def as_applications_call(kernel: Kernel, operands: Sequence[Any], size: Any = None) -> Call:
    """Return the call as an application would make it: on the device, with any weight bound."""
    problem, size = kernel.problem, size or kernel.problem._typical_size
    given = {spec.name: operand for spec, operand in zip(kernel.operands, operands, strict=True)}
    second = problem.operands[1]
    if problem._is_timed_bound and second.name in given:
        kernel = kernel.bind(**{second.name: given.pop(second.name)})
    if kernel.target.kind != "cpu":
        return functools.partial(kernel, *map(kernel.to_device, given.values()), size=size)
    out = kernel(*given.values(), size=size)
    out[...] = 0x5A if is_integer(problem.out_dtype) else np.nan  # so that a skipped element shows
    return functools.partial(kernel, *given.values(), out=out)


def wait_until_idle() -> None:
    """Wait for the last contender's threads, which spin and would take cores from the next."""
    for _ in range(_IDLE_PROBES):
        busy = time.process_time()
        time.sleep(_IDLE_PROBE_SECONDS)
        if time.process_time() - busy < _IDLE_PROBE_SECONDS / 10:
            return


def take_turns(calls: Sequence[Call], rounds: int, pause: Call = lambda: None) -> list[list[float]]:
    """Time the calls in alternation, so that whatever slows the machine slows them all."""
    seconds: list[list[float]] = [[] for _ in calls]
    for number in range(rounds):
        for place in range(len(calls))[:: -1 if number % 2 else 1]:
            pause()
            seconds[place].append(_turn(calls[place]))
    return seconds


@functools.lru_cache(1)
def _data(problem: Problem) -> tuple[list[Any], Expected]:
    operands = random_operands(problem)
    return operands, Expected(problem._typical, operands)


def prepare(problem: Problem) -> None:
    """Draw a problem's operands and compute its reference, ahead of the first race."""
    _data(problem)


def race(
    vmfbs: list[bytes], rounds: int, device: str | None, threads: int | None
) -> list[list[float]]:
    """Check each kernel's answer, then return the seconds that each takes in each round."""
    kernels, bits = zip(*(_checked(vmfb, device, threads) for vmfb in vmfbs), strict=True)
    if len(set(bits)) > 1:
        raise CompileError("It sums in another order, which strict=True rules out.")
    # The weights are bound anew for each race, since their address can favour a kernel by chance.
    operands, _ = _data(kernels[0].problem)
    return take_turns([as_applications_call(kernel, operands) for kernel in kernels], rounds)


@functools.lru_cache(3)  # the inferred kernel, the leader and its challenger
def _checked(vmfb: bytes, device: str | None, threads: int | None) -> tuple[Kernel, bytes]:
    kernel = load_bytes(vmfb, "The candidate", None, device, threads)
    operands, expected = _data(kernel.problem)
    result = np.asarray(as_applications_call(kernel, operands)())
    if not (error := expected.error(result)) <= expected.bound:
        raise CompileError(f"Its error is {error:.2g}, where {expected.bound:.2g} is allowed.")
    return kernel, result.tobytes() if kernel.problem.strict else b""


def _turn(call: Call) -> float:
    """Return the median seconds of back-to-back calls. The first is dropped if others follow."""
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _TURN_SECONDS:
        call()
        stamps.append(time.perf_counter())
    seconds = np.diff(stamps).tolist()
    return float(statistics.median(seconds[1:] or seconds))


def random_inputs(header: Header, seed: int) -> list[Any]:
    """Draw inputs of the typical size. Integers are 0 or 1, as they may be indices."""
    inputs = header.users_inputs
    allowed: list[Any] = [variable.allowed for variable in header.variables]
    typical = [(n.typical or n.max) // n.step for n in allowed] or [0]
    draw, specs = np.random.default_rng(seed % 2**64), [s.at(*typical) for s in inputs]
    values = (
        draw.standard_normal(s.shape) if "f" in s.dtype else draw.integers(2, size=s.shape)
        for s in specs
    )
    return [np.asarray(x, STORED[s.dtype]) for x, s in zip(values, specs, strict=True)]


def race_networks(
    paths: Sequence[Path], turns: int, device: str | None, threads: int | None
) -> list[list[dict[str, float]]]:
    """Hold each build of a network to the first one's results. Returns each turn's profiles."""
    models = [load(path, device=device, threads=threads, seed=0) for path in paths]
    inputs = random_inputs(header := models[0]._header, 0)
    first, *others = (y if isinstance(y := model(*inputs), tuple) else (y,) for model in models)
    bound = max(network_error_bound(header.float_and_weight_dtypes), _LEAST_NETWORK_BOUND)
    for results in others:
        if not (error := max(map(relative_error, results, first))) <= bound:
            raise CompileError(f"Its results differ by {error:.2g}, where {bound:.2g} is allowed.")
    timed = [[_profile(model, inputs) for model in models] for _ in range(turns)]
    return list(map(list, zip(*timed, strict=True)))


def _profile(model: Model, inputs: Sequence[Any]) -> dict[str, float]:
    """Time a model's steps, less the cost of stopping after each, which would favour fewer."""
    steps = model._profile(inputs, {}, _PROFILE_ROUNDS)
    whole = _turn(lambda: model(*inputs))
    stop = (sum(steps.values()) - whole) / max(len(steps), 1)
    stop = min(max(stop, 0), 0.9 * min(steps.values(), default=0))
    return {name: seconds - stop for name, seconds in steps.items()}
