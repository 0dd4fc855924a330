"""Runs a kernel on tensors' own memory and PyTorch's threads, for any batch."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from convgen._problem import Dynamic
from convgen._runtime.cpu import CpuRunner
from convgen._runtime.kernel import Kernel
from convgen._runtime.team import MAX_THREADS
from convgen.torch import _threads


class Launcher:
    """`limit` is the batch that the kernel was planned for. A larger one runs in slices."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.limit = cast(Dynamic, kernel.problem._dynamic).max
        self._runner = cast(CpuRunner, kernel._runner)

    def __call__(self, tensors: Sequence[Tensor], batch: int) -> None:
        """`tensors` are the operands and then the result, each as the problem lays it out."""
        if batch > self.limit:
            self._in_slices(tensors, batch)
            return
        threads = min(torch.get_num_threads(), MAX_THREADS)
        self._runner.run_at(list(map(Tensor.data_ptr, tensors)), batch, threads, _threads.parallel)

    def _in_slices(self, tensors: Sequence[Tensor], batch: int) -> None:
        specs, result = (*self.kernel.operands, self.kernel.problem.result), tensors[-1]
        batched = [spec.dynamic_axis is not None for spec in specs]
        # A weight gradient sums over the batch.
        wide = torch.promote_types(result.dtype, torch.float32)
        total = None if batched[-1] else torch.zeros_like(result, dtype=wide)
        for start in range(0, batch, self.limit):
            part = slice(start, start + self.limit)
            parts = [x[part] if cut else x for x, cut in zip(tensors, batched, strict=True)]
            self(parts, min(self.limit, batch - start))
            if total is not None:
                total += result
        if total is not None:
            result.copy_(total)
