"""Times a call from the host, and its kernels on the device.

A call from Python can take longer than its kernel, and events around it would count that wait. So
kernels are timed by the profiler.
"""

import time
from collections.abc import Callable
from statistics import median

from torch.profiler import ProfilerActivity, profile

Call = Callable[[], object]

_SECONDS, _LEAST_CALLS, _MOST_CALLS = 0.02, 3, 30


def on_host(call: Call) -> tuple[float, int]:
    """The median seconds of a call that waits for its work, and how many such calls were made."""
    call()
    seconds: list[float] = []
    while len(seconds) < (_MOST_CALLS if sum(seconds) < _SECONDS else _LEAST_CALLS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return median(seconds), len(seconds)


def on_device(call: Call, calls: int, kind: str = "CUDA") -> tuple[float, list[str]] | None:
    """The median seconds of all that a call runs, and their names. None if records were lost."""
    with profile(activities=[getattr(ProfilerActivity, kind)]) as profiler:
        for _ in range(calls):
            call()
    events = [each for each in profiler.events() if each.device_type.name == kind]
    events.sort(key=lambda each: each.time_range.start)
    if not events or len(events) % calls:
        return None
    per_call = len(events) // calls
    spans = [each.time_range.elapsed_us() / 1e6 for each in events]
    sums = [sum(spans[n : n + per_call]) for n in range(0, len(spans), per_call)]
    return median(sums), [each.name for each in events[:per_call]]
