"""Times calls in turns, so that whatever slows the machine slows them all."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from convgen._cli.peers.runtimes import PEERS
from convgen._driver.stopwatch import wait_until_idle
from convgen._driver.workers import Worker, WorkerError

Call = Callable[[], object]

_BLOCK_SECONDS, _TRIAL_SECONDS = 0.015, 600
# A contender this much slower than the best of its rivals cannot win, and sits out.
_OUTCLASSED = 1.6


def take_turns(
    calls: Mapping[str, Call],
    rounds: int,
    rivals: Collection[str] = (),
    block: float = _BLOCK_SECONDS,
) -> dict[str, float]:
    """The median seconds of each call. Of `rivals`, only the fastest is timed in every round."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    running = set(calls)
    for _ in range(rounds):
        for name, call in calls.items():
            if name in running:
                samples[name] += _block(call, block)
        best = {name: min(samples[name]) for name in rivals}
        running -= {name for name in rivals if best[name] > _OUTCLASSED * min(best.values())}
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _block(call: Call, seconds: float) -> list[float]:
    """Back-to-back calls. The first wakes threads and fills caches, and counts only if long."""
    wait_until_idle()
    first = _seconds(call)
    if first > 2 * seconds:
        return [first]
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or not samples:
        samples.append(_seconds(call))
    return samples


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def working_peers(model: bytes | str, threads: int, *inputs: Any) -> dict[str, Callable[[], Any]]:
    """Return a call of each peer that can run an ONNX model. OpenVINO cannot read them all."""
    able = (who for who in PEERS if who != "openvino" or _survives(who, model, inputs))
    return {who: partial(PEERS[who](model, threads), *inputs) for who in able}


def _survives(peer: str, model: bytes | str, inputs: Sequence[Any]) -> bool:
    """Try a peer in a process of its own, as some quantised models crash OpenVINO."""
    worker = Worker()
    try:
        worker.call(f"{__name__}:_call_once", peer, model, inputs, seconds=_TRIAL_SECONDS)
    except WorkerError:
        return False
    worker.close()
    return True


def _call_once(peer: str, model: bytes | str, inputs: Sequence[Any]) -> None:
    PEERS[peer](model, 1)(*inputs)
