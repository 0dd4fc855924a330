"""Prints a line for each network: its times in turns, or its peak memory in fresh processes."""

import copy
import os
import statistics
import time
from argparse import Namespace
from collections.abc import Mapping

import torch

import convgen
import convgen.torch
from convgen._driver.devices import processor
from tools.bench.memory import apart, peak_mebibytes
from tools.bench.models.cases import WAYS, Step, training_step
from tools.bench.models.options import TRAINED
from tools.bench.networks import zoo
from tools.bench.timing import take_turns
from tools.errors import ScriptError

# Enough for the optimiser to have its state.
_WARM_STEPS = 2
# Several steps of inference, so that every contender is timed with its threads awake.
_BLOCK_SECONDS = 0.1
# The relative distance from eager's result past which a network is not timed.
_TOLERANCE = 1e-3
_SEEDS = 3
_COMPARED = (
    ("backend", "file"),
    ("fuse", "file"),
    ("frozen fuse", "file"),
    ("backend", "frozen"),
    ("eager", "backend"),
)


def run(options: Namespace) -> None:
    if unknown := set(options.names) - zoo.NETWORKS.keys():
        raise ScriptError(f"{min(unknown)} is not one of {', '.join(zoo.NETWORKS)}.")
    print(f"{processor()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}.")
    if options.work == "accuracy":
        from tools.bench.models.digits import accuracy

        for way in "backend", "convert", "eager":
            print(f"{way:10}", *(f"{accuracy(way, seed):.1%}" for seed in range(_SEEDS)))
        return
    measure = {"inference": _inference, "training": _training, "memory": _memory}[options.work]
    trains, rows = options.work != "inference", []
    for name in options.names or (TRAINED if trains else zoo.NETWORKS):
        torch.compiler.reset()
        batch = options.batch or (TRAINED.get(name, 1) if trains else 1)
        rows.append(row := measure(name, batch, options.rounds))
        if len(rows) == 1:
            print(f"{'network':16} batch", *(f"{column:>17}" for column in row))
        print(f"{name:16} {batch:5}", *(f"{n:17.2f}" for n in row.values()), flush=True)
    means = (statistics.geometric_mean(row[column] for row in rows) for column in rows[0])
    print(f"{'geometric mean':22}", *(f"{n:17.2f}" for n in means))


@torch.no_grad()
def _inference(name: str, batch: int, rounds: int) -> dict[str, float]:
    """Time the backend and a fused model, beside eager PyTorch and the network in a file."""
    model, x = zoo.built(name, batch)
    file = convgen.compile(convgen.Network.from_onnx(zoo.exported(name, batch)[0])).load()
    backend, fused = WAYS["backend"](model), convgen.torch.convert(copy.deepcopy(model), fuse=True)
    frozen = torch.compile(copy.deepcopy(model), backend="convgen", options={"freeze": True})
    steps: dict[str, Step] = {"backend": lambda: backend(x), "fuse": lambda: fused(x)}
    fused_frozen = convgen.torch.convert(copy.deepcopy(model), fuse=True, freeze=True)
    steps |= {"frozen": lambda: frozen(x), "frozen fuse": lambda: fused_frozen(x)}
    steps |= {"file": lambda: torch.from_numpy(file(x.numpy())), "eager": lambda: model(x)}
    first, seconds = _times(name, steps, rounds)
    row = {"backend, ms": 1e3 * seconds["backend"], "its first call, s": first["backend"]}
    return row | {f"{a} / {b}": seconds[a] / seconds[b] for a, b in _COMPARED}


def _training(name: str, batch: int, rounds: int) -> dict[str, float]:
    """Time a step in channels-last. Eager PyTorch counts with the faster of its two layouts."""
    steps = {way: training_step(name, batch, way) for way in WAYS}
    steps["eager, first"] = training_step(name, batch, "eager", channels_last=False)
    first, seconds = _times(name, steps, rounds)
    own, eager = seconds["backend"], min(seconds["eager"], seconds["eager, first"])
    row = {"backend, ms": 1e3 * own, "its first step, s": first["backend"]}
    row |= {"eager / backend": eager / own, "inductor / backend": seconds["inductor"] / own}
    return row | {"eager / convert": eager / seconds["convert"]}


def _times(
    name: str, steps: Mapping[str, Step], rounds: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Check each way's result, and return the seconds of its first step and of its median one."""
    first, results = {}, {}
    for way, step in steps.items():
        start, results[way] = time.perf_counter(), step()
        first[way] = time.perf_counter() - start
    for way, result in results.items():
        error = float((result - results["eager"]).norm() / results["eager"].norm())
        if not error <= _TOLERANCE:
            raise ScriptError(f"{name} has a relative error of {error:.2g} by {way}.")
    return first, take_turns(steps, rounds, block=_BLOCK_SECONDS)


def _memory(name: str, batch: int, rounds: int) -> dict[str, float]:
    """Measure the peak MiB of training in a fresh process, with the allocator as users have it."""
    for variable in [each for each in os.environ if each.startswith("MALLOC_")]:
        del os.environ[variable]
    return {f"{way}, MiB": apart(_peak_of_steps, name, batch, way, rounds) for way in WAYS}


def _peak_of_steps(name: str, batch: int, way: str, rounds: int) -> float:
    step = training_step(name, batch, way)
    for _ in range(_WARM_STEPS + rounds):
        step()
    return peak_mebibytes()
