"""CUDA memory for arrays. IREE's own cannot tell its address or wait for another library."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Iterator
from typing import Any

from convgen._errors import TargetError
from convgen._runtime.device.array import Memory
from convgen._target.drivers import cuda, cuda_attribute, cuda_query

_NON_BLOCKING = 1
_MEMORY_POOLS_SUPPORTED, _RELEASE_THRESHOLD = 115, 4
# The part of the device's memory that is kept for later results. With none, each call maps its
# result anew. What is kept, other libraries' allocators lack.
_KEPT = 1 / 32


class Pool:
    """A pool has a device's primary context, a stream, and memory ordered on that stream."""

    def __init__(self, ordinal: int) -> None:
        device, self._process = cuda_query("cuDeviceGet", ordinal), os.getpid()
        self.context, self._handle = cuda_query("cuDevicePrimaryCtxRetain", device), 0
        with self.current():
            self.stream = cuda_query("cuStreamCreate", _NON_BLOCKING)
            if cuda_attribute(device, _MEMORY_POOLS_SUPPORTED):
                properties = (ctypes.c_int * 32)(1, 0, 1, ordinal)  # pinned, on this device
                self._handle = cuda_query("cuMemPoolCreate", properties)
                kept = ctypes.c_uint64(int(_KEPT * cuda_query("cuDeviceTotalMem", device)))
                cuda("cuMemPoolSetAttribute", self._handle, _RELEASE_THRESHOLD, ctypes.byref(kept))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        cuda("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            cuda_query("cuCtxPopCurrent")

    def allocate(self, size: int) -> tuple[Memory, int]:
        """Allocate memory in the current context, and return it with its address."""
        if self._handle:
            address = cuda_query("cuMemAllocFromPoolAsync", size, self._handle, self.stream)
        else:
            address = cuda_query("cuMemAlloc", size)
        memory = Memory(None)
        # Its attributes outlive it, so that the finaliser can tell whether it was lent.
        weakref.finalize(memory, self._free, address, vars(memory)).atexit = False
        return memory, address

    def _free(self, address: int, memory: dict[str, Any]) -> None:
        """Free memory. The collector calls this on any thread, so it never locks or raises."""
        if os.getpid() != self._process:
            return
        with contextlib.suppress(TargetError), self.current():
            if memory["lent"]:
                cuda("cuCtxSynchronize")
            if self._handle:
                cuda("cuMemFreeAsync", address, self.stream)
            else:
                cuda("cuMemFree", address)
