"""Tells whether weights are still what they were when they were packed."""

import ctypes
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

# Multiples of it, less their whole part, spread evenly and fall in with no tensor's axes.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_WORD_BYTES = 8

_version, _shape = operator.attrgetter("_version"), operator.attrgetter("shape")


class Snapshot:
    """A snapshot has each tensor's place, its version counter and a few of its elements.

    The counter misses writes through `.data`, numpy or a fused optimizer. Those change nearly every
    element, or clip the extremes, and so the samples catch them.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._is_counted = [not tensor.is_inference() for tensor in tensors]
        self._has_axes = [tensor.dim() > 1 for tensor in tensors]
        self._place = self._layout(tensors)
        words = np.concatenate([np.zeros(0, np.int64), *map(_sampled, tensors)]) // _WORD_BYTES
        first, last = (int(words.min()), int(words.max())) if words.size else (0, -1)
        # One array spans all the tensors, so that one gather reads every sample.
        memory: Any = (ctypes.c_int64 * (last + 1 - first)).from_address(first * _WORD_BYTES)
        self._memory, self._samples = np.frombuffer(memory, np.int64), np.unique(words) - first
        self._contents = self._read(tensors)

    def is_in_place(self, tensors: Sequence[Tensor]) -> bool:
        return self._layout(tensors) == self._place

    def catch_up(self, tensors: Sequence[Tensor]) -> bool:
        """Note what tensors that are in place now hold, and say whether that has changed."""
        before, self._contents = self._contents, self._read(tensors)
        return before != self._contents

    def _read(self, tensors: Sequence[Tensor]) -> tuple[list[int], bytes]:
        versions = list(map(_version, itertools.compress(tensors, self._is_counted)))
        return versions, self._memory.take(self._samples).tobytes()

    def _layout(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Most tensors are vectors, of which it is quicker to ask only where they start and end."""
        others = list(itertools.compress(tensors, self._has_axes))
        ends = *map(Tensor.data_ptr, tensors), *map(Tensor.numel, tensors)
        return [*ends, *map(_shape, others), *map(Tensor.stride, others)]


def _sampled(tensor: Tensor) -> Any:
    """Return the addresses of the largest and the least element, and of one for each doubling."""
    count = tensor.numel() if tensor.is_cpu else 0
    picked = (np.arange(count.bit_length()) * _GOLDEN_RATIO % 1 * count).astype(np.int64).tolist()
    if count and tensor.is_floating_point() and tensor.itemsize > 1:
        picked += [int(tensor.argmax()), int(tensor.argmin())]
    indices = np.unravel_index(np.array(picked, np.int64), [max(n, 1) for n in tensor.shape] or 1)
    offsets = sum(map(operator.mul, indices, tensor.stride() or [0]))
    return tensor.data_ptr() + offsets * tensor.itemsize
