"""Prints a line for each case: its times in turns, or its peak memory in fresh processes."""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from convgen._devices import processor
from scripts.bench.models.cases import CASES, Case
from scripts.bench.models.options import COMPILERS, LAYOUTS
from scripts.bench.timing import take_turns

# Enough for the optimiser to have its state, and for a fused model to have run its recording.
_WARM_STEPS = 3
# Several steps of inference, so that every contender is timed with its threads awake.
_BLOCK_SECONDS = 0.1


def run(options: argparse.Namespace) -> None:
    cases = [case for case in CASES if case.name in options.models]
    print(f"{processor()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}.")
    if options.memory:
        _line(f"Peak resident MiB, {options.layout}", "convgen", "eager", "ratio")
        for case in cases:
            ours, eager = (peak_memory(case, options.layout, each) for each in (True, False))
            _line(case, f"{ours / 2**20:.0f}", f"{eager / 2**20:.0f}", f"{ours / eager:.2f}")
        return
    peers = [name for name in COMPILERS if name not in options.without]
    _line(f"Median ms (times convgen's, in {options.layout})", "convgen", *LAYOUTS, *peers)
    for case in cases:
        seconds = times(case, options.layout, [] if case.trains else peers, options.rounds)
        own = seconds.pop("convgen")
        others = (f"{each * 1e3:.1f} ({each / own:.2f})" for each in seconds.values())
        _line(case, f"{own * 1e3:.1f}", *others)


def times(case: Case, layout: str, peers: list[str], rounds: int) -> dict[str, float]:
    # Not in a process whose memory is measured: they bring ONNX Runtime and Inductor.
    from scripts.bench.measure import check_result
    from scripts.bench.models.peers import PEERS

    steps = {"convgen": case.converted(layout)}
    steps |= {each: case.eager(each) for each in LAYOUTS}
    steps |= {name: PEERS[name](case) for name in peers}
    logits = {}
    for name, step in steps.items():
        torch.manual_seed(0)  # for dropout
        logits[name] = step().numpy()
    for name in steps:
        check_result(f"{case} on {name}", logits[name], logits[layout])
    return take_turns(steps, rounds, block=_BLOCK_SECONDS)


def peak_memory(case: Case, layout: str, converted: bool) -> int:
    """In bytes, with the allocator as users have it. The compiler's processes do not count."""
    for name in [name for name in os.environ if name.startswith("MALLOC_")]:
        del os.environ[name]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_peak_of_steps, case, layout, converted).result()


def _peak_of_steps(case: Case, layout: str, converted: bool) -> int:
    step = case.converted(layout) if converted else case.eager(layout)
    for _ in range(_WARM_STEPS):
        step()
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def _line(title: object, *cells: str) -> None:
    print(f"{title!s:48}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
