"""A kernel on a CPU, whose fixed cost decides the speed of small problems."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convgen._problem import TensorSpec
from convgen._problem.dtypes import NUMPY
from convgen._runtime.arrays import ALIGN_FROM_BYTES, FIRST_FIELDS, empty
from convgen._runtime.cpu import CpuRunner
from convgen._runtime.kernel import Kernel


class CpuKernel(Kernel):
    """The usual call of a fixed problem, on dense NumPy arrays by position, takes a short way."""

    _runner: CpuRunner

    def __call__(self, *operands: Any, out: Any = None, size: Any = None, **named: Any) -> Any:
        if out is size is None and not named and (result := self._short_way(operands)) is not None:
            return result
        return super().__call__(*operands, out=out, size=size, **named)

    @functools.cached_property
    def _short_way(self) -> Callable[[tuple[Any, ...]], Any]:
        """Return a function that makes such a call, and gives None for any other."""
        specs, spec = self.operands, self.problem.result
        is_plain = self._fixed and not (self._header.signature or spec.column_major)
        if not is_plain or any(each.flat or not each.size for each in specs):
            return lambda _: None
        usual, start, ndarray = list(map(_usual, specs)), self._runner.starter(()), np.ndarray
        allocate: Any = np.empty if spec.nbytes < ALIGN_FROM_BYTES else empty
        result_shape, result_dtype = spec.shape, NUMPY[spec.dtype]

        def call(operands: tuple[Any, ...]) -> Any:
            if len(operands) != len(usual):
                return None
            addresses = []
            for array, (shape, strides, dtype, alignment) in zip(operands, usual):  # noqa: B905
                if type(array) is not ndarray or array.dtype is not dtype:
                    return None
                addresses.append(address := FIRST_FIELDS[id(array) >> 3])
                if array.shape != shape or array.strides != strides or address % alignment:
                    return None
            result = allocate(result_shape, result_dtype)
            addresses.append(FIRST_FIELDS[id(result) >> 3])
            start(addresses)
            return result

        return call


def _usual(spec: TensorSpec) -> tuple[Any, ...]:
    """Return the shape, the strides, the dtype and the alignment of a dense operand."""
    shape, dtype = spec.storage_shape, NUMPY[spec.dtype]
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    strides[-2:] = strides[:-3:-1] if spec.column_major else strides[-2:]
    return spec.shape, tuple(strides), dtype, dtype.itemsize
