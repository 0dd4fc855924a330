"""Times whole networks beside their peers, and measures what else they cost."""

import contextlib
import itertools
import json
import math
import statistics
import tempfile
from argparse import Namespace
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import convgen
from convgen._cli.peers.runtimes import PEERS
from convgen._driver.devices import processor
from convgen._driver.workers import Worker
from convgen._problem.verification import relative_error
from tools.bench import environment, iree_tools
from tools.bench.networks import drawn, losses, quantising, zoo
from tools.bench.timing import take_turns, working_peers
from tools.errors import ScriptError

# The relative distance from ONNX Runtime's result past which a network is not timed. Narrow dtypes
# round after every layer, and random weights let that grow.
_TOLERANCES = {"f32": 1e-3, "bf16": 0.5, "int8": 0.5}
_BLOCK_SECONDS, _TOOL_SECONDS = 0.1, 600
# The turns in which a file is loaded.
_LOADS = 5
# A dynamic axis goes up to this multiple of its typical length.
_DYNAMIC_GROWTH = 4
_NAME_WIDTH, _KINDS_SHOWN = 46, 16


def run(options: Namespace) -> None:
    print(f"{processor()}, {convgen.Target(options.target)}, {options.dtype}. Medians, in ms.")
    rooflines = {
        n: losses.measured_roofline(n, options.dtype, options.target) for n in options.threads
    }
    for threads, (flops, bandwidth, _) in rooflines.items():
        print(f"{threads} threads: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s.")
    rows, lost = defaultdict[Any, list[dict[str, float]]](list), Counter[str]()
    for name, batch in itertools.product(_names(options), options.batches):
        try:
            model, x, artifact = _compiled(name, batch, options, options.dtype)
        except convgen.ProblemError as refusal:
            print(f"{name:{_NAME_WIDTH}} is refused: {refusal}", flush=True)
            continue
        for threads in options.threads:
            ours = artifact.load(threads=threads)
            floats = None if options.dtype == "f32" else _compiled(name, batch, options, "f32")[2]
            row = _timed(name, ours, floats, model, x, threads, options)
            if not row:
                print(f"{name:{_NAME_WIDTH}} runs on no peer that is held to {options.target}.")
                continue
            times = losses.step_times(artifact, ours.profile(x), rooflines[threads])
            row["roofline"] = 1e3 * sum(step.least for step in times)
            row["its ratio"] = row["ratio"] * row["convgen"] / row["roofline"]
            row |= _costs(artifact, model, x, threads, row["convgen"]) if options.costs else {}
            if not rows:
                print(f"{'network':{_NAME_WIDTH}} batch threads", *(f"{key:>11}" for key in row))
            cells = (f"{number:11.2f}" for number in row.values())
            print(f"{name:{_NAME_WIDTH}} {batch:5} {threads:7}", *cells, flush=True)
            for step in times[: options.steps]:
                print(
                    f"{1e3 * step.lost:10.3f} of {1e3 * step.seconds:.3f}", step.name, step.subject
                )
            rows[batch, threads].append(row)
            lost.update(losses.shares_lost(times))
    _summarise(rows, lost)


def _summarise(rows: dict[Any, list[dict[str, float]]], lost: Counter[str]) -> None:
    for (batch, threads), some in rows.items():
        ratios, limits = ([row[key] for row in some] for key in ("ratio", "its ratio"))
        print(
            f"Batch {batch}, {threads} threads: {statistics.geometric_mean(ratios):.2f}× the best "
            f"peer, least {min(ratios):.2f}×. The roofline is at "
            f"{statistics.geometric_mean(limits):.2f}×, least {min(limits):.2f}×."
        )
        if gains := [row["over f32"] for row in some if "over f32" in row]:
            mean = statistics.geometric_mean(gains)
            print(f"That is {mean:.2f}× convgen's own f32, least {min(gains):.2f}×.")
    print("The mean share of a network's time that each kind of step loses against the roofline:")
    for kind, share in lost.most_common(_KINDS_SHOWN):
        print(f"{share / sum(map(len, rows.values())):7.1%} {kind}")


def _names(options: Namespace) -> list[str]:
    if unknown := {name for name in options.names if "/" not in name} - zoo.NETWORKS.keys():
        raise ScriptError(f"{min(unknown)} is not one of {', '.join(zoo.NETWORKS)}.")
    if options.draw:
        return [*options.names, *itertools.islice(drawn.labels(options.seed), options.draw)]
    return options.names or [name for name in zoo.NETWORKS if name != "resnet18"]


def _compiled(name: str, batch: int, options: Namespace, dtype: str) -> tuple[bytes, Any, Any]:
    """Return a network's ONNX file, an input, and convgen's artifact."""
    model, x = (drawn if "/" in name else zoo).exported(name, batch, options.dynamic)
    model = quantising.quantised(model, x) if dtype == "int8" else model
    shape = [
        convgen.Dynamic(_DYNAMIC_GROWTH * n, n) if options.dynamic and axis != 1 else n
        for axis, n in enumerate(x.shape)
    ]
    narrowed = "bf16" if dtype == "bf16" else None
    network = convgen.Network.from_onnx(model, shapes={"x": shape}, dtype=narrowed)
    return model, x, convgen.compile(network, target=options.target)


def _timed(
    name: str, ours: Any, floats: Any, model: bytes, x: Any, threads: int, options: Namespace
) -> dict[str, float]:
    """Time a model in turns with the peers, and with its artifact in f32 if that is given."""
    peers = working_peers(model, threads, x)
    error = relative_error(ours(x), peers["onnxruntime"]())
    if not error <= _TOLERANCES[options.dtype]:
        raise ScriptError(f"{name} has a relative error of {error:.2g}, so it was not timed.")
    if environment.holds_peers_back(convgen.Target(options.target)):
        del peers["onnxruntime"]  # It has no switch for that.
    if not peers:
        return {}
    calls = {"convgen": partial(ours, x)} | peers
    calls |= {"f32": partial(floats.load(threads=threads), x)} if floats else {}
    seconds = take_turns(calls, options.rounds, block=_BLOCK_SECONDS)
    row = {who: 1e3 * seconds.get(who, math.nan) for who in ("convgen", *PEERS)}
    row["ratio"] = min(map(seconds.__getitem__, peers)) / seconds["convgen"]
    return row | ({"over f32": seconds["f32"] / seconds["convgen"]} if floats else {})


def _costs(artifact: Any, model: bytes, x: Any, threads: int, ms: float) -> dict[str, float]:
    """Measure the load, the file and the memory beside ONNX Runtime's, and plain IREE's time."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, given = (Path(folder, name) for name in ("m.vmfb", "m.onnx", "x.npy"))
        artifact.save(ours)
        theirs.write_bytes(model)
        np.save(given, x)
        turns = [
            [_in_a_fresh_process(p, x, threads) for p in (ours, theirs)] for _ in range(_LOADS)
        ]
        columns = "load", "MiB", "peer's load", "peer's MiB"
        costs = dict(zip(columns, np.median(turns, 0).ravel().tolist(), strict=True))
        costs["file's size"] = ours.stat().st_size / len(model)
        flags = f"--module={ours}", "--function=main", f"--input=@{given}", "--device=local-task"
        how = f"--task_topology_group_count={threads}", "--benchmark_format=json"
        report = iree_tools.run("iree-benchmark-module", *flags, *how, seconds=_TOOL_SECONDS)
    return costs | {"plain IREE": json.loads(report)["benchmarks"][0]["real_time"] / ms}


def _in_a_fresh_process(path: Path, x: Any, threads: int) -> Any:
    with contextlib.closing(Worker()) as worker:
        function = "tools.bench.memory:costs_of_network"
        return worker.call(function, str(path), x, threads, seconds=_TOOL_SECONDS)
