"""Compiles many problems, one on each core."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

import convgen

Problem = convgen.Conv | convgen.Gemm
Array = NDArray[Any]


@dataclass(frozen=True)
class Compiled:
    artifact: convgen.Artifact
    seconds: float


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def compile_all(problems: Iterable[Problem], target: str = "cpu") -> dict[Problem, Compiled]:
    """Each distinct problem's artifact. Building IR holds the GIL, hence processes."""
    distinct = list(dict.fromkeys(problems))
    console = Console(stderr=True)
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        done = pool.map(partial(_compile, target=target), distinct)
        if console.is_terminal:
            done = iter(track(done, "Compiling", len(distinct), console=console, transient=True))
        return dict(zip(distinct, done, strict=True))


def _compile(problem: Problem, target: str) -> Compiled:
    importlib.import_module("iree.compiler.ir")  # paid once a process, so not part of the time
    start = time.perf_counter()
    try:
        artifact = convgen.compile(problem, target=target)
    except Exception as error:
        error.args = (f"{problem}: {error}",)
        raise
    return Compiled(artifact, time.perf_counter() - start)
