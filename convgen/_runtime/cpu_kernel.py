"""A kernel on a CPU, whose fixed cost decides the speed of small problems."""

import functools
import math
from typing import Any

import numpy as np

from convgen._problem.dtypes import NUMPY
from convgen._runtime.arrays import address_of, empty
from convgen._runtime.cpu import CpuRunner, Starter
from convgen._runtime.kernel import Kernel


class CpuKernel(Kernel):
    """The usual call of a fixed problem, on dense NumPy arrays by position, takes a short way."""

    _runner: CpuRunner

    @functools.cached_property
    def _usual(self) -> list[tuple[Any, ...]]:
        """Return the shape, the strides and the dtype of each operand in such a call, if any."""
        if not self._fixed or self._header.signature or self._fixed.result.column_major:
            return []
        if any(spec.flat or not spec.size for spec in self.operands):
            return []
        usual = []
        for spec in self.operands:
            shape, dtype = spec.storage_shape, NUMPY[spec.dtype]
            strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
            strides[-2:] = strides[:-3:-1] if spec.column_major else strides[-2:]
            usual.append((spec.shape, tuple(strides), dtype, dtype.itemsize))
        return usual

    @functools.cached_property
    def _short_way(self) -> tuple[Starter, tuple[int, ...], Any]:
        result = self.problem.result
        return self._runner.starter(()), result.shape, NUMPY[result.dtype]

    def __call__(self, *operands: Any, out: Any = None, size: Any = None, **named: Any) -> Any:
        usual, addresses = self._usual, []
        if usual and len(operands) == len(usual) and out is size is None and not named:
            for array, (shape, strides, dtype, alignment) in zip(operands, usual):  # noqa: B905
                if type(array) is not np.ndarray or array.dtype is not dtype:
                    break
                addresses.append(address := address_of(array))
                if array.shape != shape or array.strides != strides or address % alignment:
                    break
            else:
                start, shape, dtype = self._short_way
                addresses.append(address_of(result := empty(shape, dtype)))
                start(addresses)
                return result
        return super().__call__(*operands, out=out, size=size, **named)
