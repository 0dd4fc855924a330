"""Ranks networks' steps by the time that they lose against this machine's roofline."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from convgen import Conv, Gemm, Target
from convgen._codegen.cpu.arithmetic import dot_for
from convgen._driver.roofline import Roofline
from tools.bench.peak import PeakMeter

# Each thread reads an array of so many bytes, which no cache holds. The best of some tries counts.
_STREAMED_BYTES, _TRIES = 2**27, 5


def measured_roofline(threads: int, dtype: str, name: str) -> Roofline:
    """Measure the peak and the rate of reading memory. The threads' L2s count as the cache.

    A narrow dtype's peak is that of f32, times the products that its instruction has in a lane.
    """
    target = Target(name)
    arrays = [np.ones(_STREAMED_BYTES // 4, np.int32) for _ in range(threads)]
    assert target.caches
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            list(pool.map(np.max, arrays))
            seconds.append(time.perf_counter() - start)
    peak = 1e9 * PeakMeter(target, threads).gflops(_TRIES)
    dot = dot_for(Gemm(1, 1, 1, dtype=("u8", "i8") if dtype == "int8" else dtype), target)
    peak *= dot.group if dot else 1
    return Roofline(peak, threads * _STREAMED_BYTES / min(seconds), threads * target.caches[1])


class StepTime(NamedTuple):
    name: str
    kind: str
    seconds: float
    least: float
    # Its problem, or its operators and shape.
    subject: str

    @property
    def lost(self) -> float:
        return max(self.seconds - self.least, 0)


def step_times(artifact: Any, profile: dict[str, float], roofline: Roofline) -> list[StepTime]:
    """Return each step's time beside its roofline, the greatest loss first."""
    rows, work = {row["name"]: row for row in artifact._rows()}, artifact._work()
    times = [
        StepTime(
            name, _kind(rows[name]), seconds, roofline.seconds(work[name]), _subject(rows[name])
        )
        for name, seconds in profile.items()
    ]
    return sorted(times, key=lambda step: -step.lost)


def shares_lost(times: list[StepTime]) -> Counter[str]:
    """Return the share of a network's time that each kind of step loses."""
    total, shares = sum(step.seconds for step in times), Counter[str]()
    for step in times:
        shares[step.kind] += step.lost / total  # type: ignore[assignment]
    return shares


def _kind(row: dict[str, Any]) -> str:
    if row["kind"] != "layer":
        return f"{row['kind']}: {_operators(row)}" if "shape" in row else str(row["kind"])
    problem = row["problem"]
    if not isinstance(problem, Conv):
        return "matrix product"
    if problem.groups > 1:
        return "depthwise" if problem.groups == problem.in_channels else "grouped"
    if problem.in_channels <= 4:
        return "stem"
    return "pointwise" if set(problem.kernel) == {1} else f"dense, {row['blueprint'].method}"


def _operators(row: dict[str, Any]) -> str:
    return " ".join(dict.fromkeys(node.split()[0] for node in row["fused"]))


def _subject(row: dict[str, Any]) -> str:
    return str(row.get("problem") or f"{_operators(row)} {row.get('shape', '')}")
