"""What IREE's own pipeline makes of a problem.

It can take minutes, so it runs in child processes under a time limit, outside the turns.
"""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convgen import Gemm, Target
from scripts.bench import iree_tools
from scripts.bench.peers.stock_module import arranged_weight, conv_module, gemm_module
from scripts.compiling import Array, Problem

_COMPILE_SECONDS = 30
_RUN_SECONDS = 3


def measure(
    problem: Problem, operands: Sequence[Array], target: Target, threads: int
) -> tuple[Array, float] | None:
    """The result and the seconds of a call, or None if IREE fails or runs out of time."""
    if isinstance(problem, Gemm):
        module = gemm_module(problem)
        specs = zip(problem.operands, operands, strict=True)
        inputs = [array.T if spec.column_major else array for spec, array in specs]
    else:
        module, inputs = conv_module(problem), list(operands)
        if problem.op != "backward_weight":
            inputs[1] = arranged_weight(problem, inputs[1])
    inputs = [array.reshape(shape) for array, shape in zip(inputs, module.shapes, strict=True)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            result, seconds = _run(Path(folder), module.source, inputs, target, threads)
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
        return None
    return result.reshape(problem.result.shape), seconds


def _run(
    folder: Path, source: str, inputs: Sequence[Array], target: Target, threads: int
) -> tuple[Array, float]:
    module, result = folder / "module.vmfb", folder / "result.npy"
    tuning = ("--iree-opt-level=O3", "--iree-opt-data-tiling")
    module.write_bytes(iree_tools.compile_module(source, target, _COMPILE_SECONDS, *tuning))
    flags = [f"--module={module}", "--function=main"]
    if threads == 1:
        flags += ["--device=local-sync"]
    else:
        flags += ["--device=local-task", f"--task_topology_group_count={threads}"]
    for number, array in enumerate(inputs):
        np.save(folder / f"{number}.npy", np.ascontiguousarray(array))
        flags.append(f"--input=@{folder}/{number}.npy")
    iree_tools.run("iree-run-module", *flags, f"--output=@{result}", seconds=_RUN_SECONDS)
    timing = ("--benchmark_min_time=0.1s", "--benchmark_format=json", "--time_unit=ns")
    report = iree_tools.run("iree-benchmark-module", *flags, *timing, seconds=4 * _RUN_SECONDS)
    return np.load(result), json.loads(report)["benchmarks"][0]["real_time"] * 1e-9
