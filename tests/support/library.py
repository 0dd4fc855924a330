"""Calls what `save_library` wrote, as a C program would."""

import contextlib
import ctypes

import numpy as np


class _Tensor(ctypes.Structure):
    _fields_ = ("data", ctypes.c_void_p), ("rank", ctypes.c_int), ("shape", ctypes.c_int64 * 8)


@contextlib.contextmanager
def opened(path, dtypes, threads=0):
    """Yields a function from the inputs to the outputs of these dtypes, or else to the status."""
    library, handle, name = ctypes.CDLL(path), ctypes.c_void_p(), path.stem.removeprefix("lib")

    def call(*arrays):
        inputs = (_Tensor * len(arrays))(*((x.ctypes.data, x.ndim, x.shape) for x in arrays))
        outputs = (_Tensor * len(dtypes))()
        if status := library[f"{name}_run"](handle, inputs, outputs):
            return status
        results = [np.empty(y.shape[: y.rank], t) for y, t in zip(outputs, dtypes, strict=True)]
        for result, y in zip(results, outputs, strict=True):
            ctypes.memmove(result.ctypes.data, y.data, result.nbytes)
        return results

    assert library[f"{name}_open"](ctypes.byref(handle), threads) == 0
    yield call
    library[f"{name}_close"](handle)
