"""Times the published models beside OpenVINO and ONNX Runtime."""

import statistics
from argparse import Namespace
from collections import defaultdict
from functools import partial
from typing import Any

import onnxruntime

import convgen
from convgen._cli.peers.runtimes import PEERS
from convgen._driver.devices import processor
from convgen._problem.verification import relative_error
from tools.bench.published.models import MODELS, Published
from tools.bench.timing import take_turns, working_peers
from tools.errors import ScriptError

_BLOCK_SECONDS = 0.1


def run(options: Namespace) -> None:
    if unknown := set(options.names) - MODELS.keys():
        raise ScriptError(f"{min(unknown)} is not one of {', '.join(MODELS)}.")
    onnxruntime.set_default_logger_severity(3)  # It warns of a stale shape in every call.
    print(f"{processor()}, {convgen.Target('cpu')}. Times are medians in ms.")
    columns, ratios = ("error", "convgen", *PEERS, "ratio"), defaultdict(list)
    print(f"{'model':16} threads", *(f"{column:>12}" for column in columns))
    for name in options.names or MODELS:
        artifact = convgen.compile(MODELS[name].network())
        for threads in options.threads:
            row = _timed(
                name, MODELS[name], artifact.load(threads=threads), threads, options.rounds
            )
            cells = (f"{row[key]:12.3g}" if key in row else f"{'fails':>12}" for key in columns)
            print(f"{name:16} {threads:7}", *cells, flush=True)
            ratios[threads].append(row["ratio"])
    for threads, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{threads} threads: {mean:.2f}× the best peer, least {min(found):.2f}×.")


def _timed(name: str, model: Published, ours: Any, threads: int, rounds: int) -> dict[str, float]:
    inputs, oracle = model.inputs(), model.oracle()
    feeds = inputs | model.constants
    checked = convgen.compile(model.network(model.checked)).load() if model.tamed else ours
    expected, results = oracle.run(None, feeds)[0], checked(**inputs)
    result = results[0] if isinstance(results, tuple) else results
    error, bound = relative_error(result, expected), model.tolerance
    if model.original:
        exact = MODELS[model.original].oracle().run(None, feeds)[0]
        error, bound = relative_error(result, exact), bound * relative_error(expected, exact)
    if model.tamed:
        bound *= relative_error(model.oracle(optimised=False).run(None, feeds)[0], expected)
    if not error <= bound:
        raise ScriptError(f"{name} has a relative error of {error:.2g}, so it was not timed.")
    in_order = [feeds[value.name] for value in oracle.get_inputs()]
    peers = working_peers(str(model.path), threads, *in_order)
    seconds = take_turns({"convgen": partial(ours, **inputs)} | peers, rounds, block=_BLOCK_SECONDS)
    ratio = min(seconds[who] for who in peers) / seconds["convgen"]
    return {who: 1e3 * time for who, time in seconds.items()} | {"error": error, "ratio": ratio}
