"""Arrays on pages of their own: beside a forbidden one, or too many to be given memory."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from convgen import Packed, TensorSpec
from tests.support.numbers import laid_out

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_NO_ACCESS, _NO_RESERVE = 0, 0x4000


def untouched(spec):
    """f32 zeros that take memory only where they are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return np.ndarray(spec.shape, np.float32, mmap.mmap(-1, spec.nbytes, flags))


def guarded(spec, array, side):
    """A copy of an operand or result, with a forbidden page right "before" or "after" it."""
    if isinstance(array, Packed):
        as_bytes = TensorSpec(spec.name, (spec.nbytes,), "u8")
        return replace(array, data=guarded(as_bytes, array.data, side))
    if spec.flat:  # the kernel reads the runtime's own copy
        return array
    room = -(-spec.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for offset in 0, mmap.PAGESIZE + room:
        assert _mprotect(memory.ctypes.data + offset, mmap.PAGESIZE, _NO_ACCESS) == 0
    start = mmap.PAGESIZE + {"before": 0, "after": room - spec.nbytes}[side]
    copy = laid_out(spec, np.ndarray(spec.storage_shape, array.dtype, memory, start))
    copy[...] = array
    return copy
