"""Peak memory and the time of a load, which are measured in a fresh process."""

import importlib
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import convgen
from convgen._cli.peers.runtimes import onnx_runtime


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_mebibytes() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def costs_of_network(path: str, x: Any, threads: int) -> tuple[float, float]:
    """Load a vmfb or an ONNX file, and run it. Returns the load's ms and the process's peak MiB."""
    is_ours = path.endswith(".vmfb")
    importlib.import_module("iree.runtime" if is_ours else "onnxruntime")
    load, start = convgen.load if is_ours else onnx_runtime, time.perf_counter()
    run = load(path, threads=threads)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(x)
    return 1e3 * seconds, peak_mebibytes()
