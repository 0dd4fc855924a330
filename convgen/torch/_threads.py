"""Borrows PyTorch's OpenMP team. Its idle threads spin, and would starve a second pool."""

import ctypes
import os
from pathlib import Path

import torch

from convgen._program.job import MAX_THREADS
from convgen._runtime.team import Parallel


def _openmp() -> Parallel | None:
    """Find `GOMP_parallel` in PyTorch's OpenMP runtime. Intel's and LLVM's have it too."""
    if "parallel backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2)
        return signature(("GOMP_parallel", library))
    except (AttributeError, OSError):
        return None


def count() -> int:
    """Return how many threads PyTorch lets an operator use."""
    return min(torch.get_num_threads(), MAX_THREADS)


def _forget() -> None:
    """Stop using OpenMP in a forked child, which would wait for ever for its parent's workers."""
    global parallel
    parallel = None


# None where kernels must use convgen's own threads.
parallel = _openmp()
os.register_at_fork(after_in_child=_forget)
