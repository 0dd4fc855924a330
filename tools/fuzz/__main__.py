"""Draws problems, blueprints, scripts, linalg and networks, and holds each to a reference.

CPU kernels run between forbidden pages, Vulkan ones on the device present, and CUDA ones in the
PTX emulator. The kind `qemu` is for AArch64 and older x86-64 CPUs, `bytes` for int8 stems and
depthwise layers, `nodes` for single nodes from ONNX's schemas, and `narrow` for quantised graphs.
`torch` is for inference under `torch.compile`, and `training` for PyTorch's gradients. `library`,
`session` and `quantize` take a graph through `save_library`, `InferenceSession` and `quantize`.
A failure is shrunk, and printed in a form that tests/tools/fuzz/test_found.py takes.
"""

import argparse
import itertools
import os
import secrets
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

from convgen._support.cores import usable_cores
from tools.fuzz import campaign
from tools.fuzz.cases import CASES
from tools.fuzz.tally import Tally


def parser():
    top = argparse.ArgumentParser(prog="scripts/run fuzz", description=__doc__)
    add = top.add_argument
    add("--cases", type=int, default=300, help="distinct ones to pass (default: %(default)s)")
    add("--seed", type=int, default=secrets.randbelow(10**9), help="default: a new one")
    add(
        "--targets",
        nargs="+",
        choices=CASES,
        default=[
            "cpu",
            "vulkan",
            "cpu",
            "onnx",
            "bytes",
            "cuda",
            "cpu",
            "linalg",
            "nodes",
            "chains",
            "narrow",
            "library",
        ],
        help="kinds that take turns (default: %(default)s)",
    )
    add("--jobs", type=int, default=usable_cores(), help="processes (default: one per core)")
    add("--failures", type=int, default=10, help="stop after so many (default: %(default)s)")
    add("--no-shrink", action="store_true", help="report failures as they were drawn")
    add("--tally", type=Path, help="a file of the cases that passed, to stop and go on later")
    return top


def main(options):
    print(f"Seed {options.seed}", flush=True)
    runs = zip(itertools.cycle(options.targets), itertools.count(options.seed))
    passed, failures, running = Tally(options.tally), 0, set()
    with ProcessPoolExecutor(options.jobs) as executor:
        while (more := len(passed) < options.cases and failures < options.failures) or running:
            for run in itertools.islice(runs, more * (options.jobs - len(running))):
                running.add(executor.submit(campaign.run, *run, shrink=not options.no_shrink))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for outcome in (future.result() for future in done):
                passed.add(outcome.passed)
                if outcome.failure:
                    failures += 1
                    print("\nFAILED {}\n{}".format(*outcome.failure), flush=True)
            print(f"{len(passed)} passed, {failures} failed", file=sys.stderr, flush=True)
    print("Passed:", passed)
    return bool(failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="convgen-fuzz-") as cache:
        os.environ["CONVGEN_CACHE_DIR"] = cache
        sys.exit(main(parser().parse_args()))
