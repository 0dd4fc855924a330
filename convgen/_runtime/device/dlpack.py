"""Reads and writes DLPack capsules of device memory.

IREE's own conversions know no strides, offsets, versions or 8-bit floats, and check no device.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._problem.dtypes import NUMPY
from convgen._runtime.device.layout import Layout

# DLPack's numbers for kinds of device.
HOST = (1, 0)
KINDS = {"cuda": 2, "vulkan": 7, "cuda managed": 13}
VERSION = (1, 0)

# By code, bits and lanes. DLPack's f4 comes two to a byte.
_TYPES: dict[tuple[int, ...], np.dtype[Any]] = {
    **{(0, bits, 1): np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{(1, bits, 1): np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{(2, bits, 1): np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    (4, 16, 1): NUMPY["bf16"],
    (10, 8, 1): NUMPY["f8e4m3"],
    (12, 8, 1): NUMPY["f8e5m2"],
    (17, 4, 2): NUMPY["f4e2m1"],
}
_LABELS = {dtype: label for label, dtype in _TYPES.items()}
_READ_ONLY_OR_COPIED = 3
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("kind", c_int32),
        ("ordinal", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("manager", c_void_p * 2),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_is_named = _python("PyCapsule_IsValid", ctypes.c_int, ctypes.py_object, c_char_p)
_pointer = _python("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_capsule = _python("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
_allocate_zeros = _python("PyMem_RawCalloc", c_void_p, ctypes.c_size_t, ctypes.c_size_t)


def opened(capsule: Any) -> tuple[DLTensor, int]:
    """Its tensor and flags, valid while it lives. It is not consumed, so it frees them itself."""
    if not _is_named(capsule, _VERSIONED):
        return DLTensor.from_address(_pointer(capsule, _PLAIN)), 0
    managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
    if managed.version[0] != VERSION[0]:
        raise BufferError(f"it is in DLPack {managed.version[0]}, and convgen reads {VERSION[0]}")
    return managed.tensor, managed.flags


def read(capsule: Any) -> tuple[Layout, bool]:
    """With whether a write would reach the exporter's array."""
    tensor, flags = opened(capsule)
    if (label := (tensor.code, tensor.bits, tensor.lanes)) not in _TYPES:
        raise BufferError(f"no kernel takes its dtype, which DLPack calls {label}")
    dtype, axes = _TYPES[label], range(tensor.rank)
    shape = tuple(tensor.shape[axis] for axis in axes)
    layout = Layout.row_major(tensor.data + tensor.offset, shape, dtype)
    if tensor.strides:
        layout = replace(layout, strides=tuple(tensor.strides[n] * dtype.itemsize for n in axes))
    return layout, not flags & _READ_ONLY_OR_COPIED


def export(layout: Layout, owner: Any, device: tuple[int, int], max_version: Any) -> Any:
    """numpy makes the capsule, since its deleter is safe on any thread and as Python exits."""
    capsule = layout.outline(owner).__dlpack__(
        **{"max_version": max_version} if max_version else {}
    )
    tensor, _ = opened(capsule)
    tensor.kind, tensor.ordinal = device
    tensor.code, tensor.bits, tensor.lanes = _LABELS[layout.dtype]
    return capsule


class Loans:
    """Makes capsules of bare bytes, which own nothing. Each must be consumed before the next.

    IREE looks for a capsule's deleter when it drops the buffer, which may be later and on another
    thread. So there is one structure, with no deleter, and it is never freed.
    """

    def __init__(self) -> None:
        self._tensor = DLTensor.from_address(_allocate_zeros(2, ctypes.sizeof(DLTensor)))
        self._tensor.code, self._tensor.bits, self._tensor.lanes = _LABELS[NUMPY["u8"]]
        self._tensor.rank, self._tensor.shape = 1, ctypes.pointer(c_int64())

    def capsule(self, address: int, size: int) -> Any:
        self._tensor.data, self._tensor.shape[0] = address, size
        return _capsule(ctypes.addressof(self._tensor), _PLAIN, None)
