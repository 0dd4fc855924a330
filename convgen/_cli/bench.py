"""The command `bench`: times kernels or a network, alone or beside other installed libraries."""

import statistics
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from convgen._cli import flags, sweeps
from convgen._cli.building import CONV
from convgen._cli.command import UNCHECKED, Command, UsageError, add_csv, show_rows
from convgen._cli.peers import installed
from convgen._cli.running import add_kernels, checked, described, fail_if_wrong, kernels
from convgen._driver import stopwatch
from convgen._driver.stopwatch import random_inputs
from convgen._frontends.layer_tables import cells
from convgen._problem import Gemm, Problem
from convgen._problem.verification import random_operands
from convgen._runtime.kernel import Kernel
from convgen._runtime.model import Model
from convgen._support.cores import usable_cores
from convgen._support.progress import progress

_ROUNDS = 15
# How many of a network's slowest steps are printed. The JSON and the CSV have every step.
_SHOWN_STEPS = 10
_TIMES = ("threads", "milliseconds", "least", "most")
_COMPARISON = ("peer", "peer_milliseconds", "speedup")


def _rounds(text: str) -> int:
    if (count := cells.integer(text)) < 1:
        raise ValueError("must be at least 1")
    return count


def _configure(parser: ArgumentParser) -> None:
    counted = "how many turns to time (default: %(default)s)"
    parser.add_argument(
        "--rounds", type=flags.typed(_rounds), default=_ROUNDS, metavar="N", help=counted
    )
    parser.add_argument(
        "--peers", action="store_true", help="also time the libraries that are installed"
    )
    add_csv(parser)
    add_kernels(parser, tables=True, sweeps=True)


def _bench(options: Namespace) -> None:
    loaded = []
    for label, point in sweeps.points(options):
        threads = point.threads or usable_cores()
        for name, kernel in kernels(point, several=True).items():
            loaded.append((f"{name} {label}".strip(), label, kernel, threads))
    comparison = _COMPARISON * options.peers
    if isinstance(loaded[0][2], Model):
        rows = [row for entry in loaded for row in _network(options, *entry[1:])]
        show_rows(options, rows, ("name", "shape", *_TIMES, *comparison), several=True)
        return
    with progress("Timing", len(loaded) * (2 - options.no_check)) as bar:
        rows = []
        for name, _, kernel, threads in loaded:
            rows.append(described(name, kernel) | _kernel(options, kernel, threads) | UNCHECKED)
            bar.advance()
        # Every kernel is timed before any is checked, since the reference leaves threads spinning.
        for row, (*_, kernel, _) in zip(rows, () if options.no_check else loaded, strict=False):
            operands = random_operands(kernel.problem, specs=kernel.operands)
            result = np.asarray(stopwatch.as_applications_call(kernel, operands)())
            row |= checked(kernel, operands, result)
            bar.advance()
    columns = "name", "shape", *_TIMES, "gflops", *comparison, "error", "blueprint"
    show_rows(options, rows, columns, several=len(rows) > 1)
    fail_if_wrong(rows)


def _kernel(options: Namespace, kernel: Kernel, threads: int) -> dict[str, Any]:
    problem = kernel.problem._typical
    operands = random_operands(kernel.problem, specs=kernel.operands)
    call: Any = stopwatch.as_applications_call(kernel, operands)
    peers: Iterable[installed.Named] = ()
    is_plain = kernel.target.kind == "cpu" and not kernel._header.signature
    if options.peers and is_plain and installed.is_comparable(problem):
        # Drop `out=`, so that the kernel allocates its result in each call, as the peers do.
        call = partial(call.func, *call.args, size=kernel.problem._typical_size)
        peers = installed.for_problem(problem, operands, call(), threads)
    elif options.peers:
        warnings.warn(
            f"{problem} has no peers. They take f32 on a CPU, with no epilogue, the usual order of "
            "weights, and equal padding of zeros on both sides.",
            stacklevel=1,
        )
    row = _timed(call, list(peers), options.rounds)
    row.update(shape=_shape(problem), threads=threads if kernel.target.kind == "cpu" else None)
    return row | {"gflops": problem.flops / row["milliseconds"] / 1e6}


def _network(
    options: Namespace, label: str, model: Model, threads: int
) -> Iterator[dict[str, Any]]:
    on_cpu, inputs = model.target.kind == "cpu", random_inputs(model._header, 0)
    call = partial(model, *map(model.to_device, inputs))
    peers: Iterable[installed.Named] = ()
    if options.peers:
        if not (on_cpu and options.subject.lower().endswith(".onnx")):
            raise UsageError("For a network, --peers needs its .onnx file and a CPU.")
        first = results[0] if isinstance(results := call(), tuple) else results
        peers = installed.for_network(options.subject, inputs, first, threads)
    whole = _timed(call, list(peers), options.rounds) | {"threads": threads if on_cpu else None}
    whole["shape"] = ", ".join(cells.spell(x.shape) for x in inputs if x.shape)
    yield {"name": f"(all) {label}".strip()} | whole
    with stopwatch.alone():
        steps = sorted(model.profile(*call.args).items(), key=lambda step: -step[1])
    for name, seconds in steps if options.json or options.csv else steps[:_SHOWN_STEPS]:
        yield {"name": name} | dict.fromkeys(whole) | {"milliseconds": 1e3 * seconds}


def _timed(call: stopwatch.Call, peers: list[installed.Named], rounds: int) -> dict[str, Any]:
    """Time a call in turns with its peers, and return its median, its range and the best peer."""
    calls = [call, *(peer_call for _, peer_call in peers)]
    pause = stopwatch.wait_until_idle if peers else lambda: None
    with stopwatch.alone():
        kernel_ms, *peers_ms = (
            1e3 * np.array(turns) for turns in stopwatch.take_turns(calls, rounds, pause)
        )
    median = float(statistics.median(kernel_ms))
    row: dict[str, Any] = {
        "milliseconds": median,
        "least": float(min(kernel_ms)),
        "most": float(max(kernel_ms)),
    }
    if not peers:
        return row | {"rounds": rounds} | dict.fromkeys(_COMPARISON)
    best, name = min(
        (float(statistics.median(t)), n) for t, (n, _) in zip(peers_ms, peers, strict=True)
    )
    return row | {
        "rounds": rounds,
        "peer": name,
        "peer_milliseconds": best,
        "speedup": best / median,
    }


def _shape(problem: Problem) -> str:
    if isinstance(problem, Gemm):
        return f"{problem.batch} of " * bool(problem.batch) + f"{problem.m}x{problem.n}x{problem.k}"
    images = f"{problem.batch}x{cells.spell(problem.size)}"
    channels = f"{problem.in_channels} to {problem.out_channels}"
    return f"{images}, {channels}, by {cells.spell(problem.kernel)}"


BENCH = Command(
    "bench",
    "time a kernel, a network, a bundle or a table of layers. A flag may list values to sweep",
    "(KIND | FILE.vmfb | FILE.onnx | --layers FILE) [FLAG...]",
    (
        f"convgen bench {CONV} --peers",
        "convgen bench --layers layers.csv --batch 1,8 --threads 1,2 --csv times.csv",
    ),
    _configure,
    _bench,
)
