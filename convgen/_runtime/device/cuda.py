"""A CUDA device, which shares memory with other libraries. IREE only launches on it.

IREE keeps its stream to itself, so order is kept on the host. Allocations, copies and the waits
for other libraries go on a stream of ours. That is drained before IREE is called, and IREE has
finished when it returns.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convgen._errors import OperandError, TargetError
from convgen._problem.dlpack import VERSION
from convgen._problem.dtypes import NUMPY
from convgen._problem.host import from_nibbles
from convgen._runtime.arrays import Array
from convgen._runtime.device import dlpack, strided
from convgen._runtime.device.array import DeviceArray, Memory
from convgen._runtime.device.base import Device
from convgen._runtime.device.layout import Layout
from convgen._runtime.device.pool import Pool
from convgen._target.drivers import cuda, cuda_limits, cuda_query


class CudaDevice(Device):
    kind = "cuda"

    def __init__(self, ordinal: int, listing: dict[str, Any]) -> None:
        limits, self._pool = cuda_limits(ordinal), Pool(ordinal)
        self._stream, self._loans = self._pool.stream, dlpack.Loans()
        with self._pool.current():  # or IREE would leave it as the caller's device
            super().__init__(ordinal, listing, limits)

    def __enter__(self) -> None:
        super().__enter__()
        try:
            cuda("cuCtxPushCurrent", self._pool.context)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.suppress(TargetError):  # a lost device has been reported, or will be
            cuda_query("cuCtxPopCurrent")
        super().__exit__(kind, error, traceback)

    def borrow(self, name: str, value: Any) -> Any:
        """Import a CUDA array. Its exporter makes our stream wait for its own current one."""
        if isinstance(value, DeviceArray | np.ndarray) or not hasattr(value, "__dlpack_device__"):
            return value
        kind, ordinal = value.__dlpack_device__()
        if kind not in (dlpack.KINDS["cuda"], dlpack.KINDS["cuda managed"]):
            return value
        if kind == dlpack.KINDS["cuda"] and ordinal != self.ordinal:
            raise OperandError(
                f"{name} is on cuda:{ordinal} and the kernel on {self}. "
                f"Move it, or load the kernel with device='cuda:{ordinal}'."
            )
        with self:
            try:
                layout, writable = dlpack.read(capsule := self._capsule(value))
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise OperandError(f"{name} cannot be read as a CUDA array: {error}") from error
        if name == "out" and (not writable or layout.dtype == NUMPY["f4e2m1"]):
            raise OperandError("out is read-only or packed. Pass another, or leave out=None.")
        if layout.dtype == NUMPY["f4e2m1"]:
            pairs = Layout(layout.address, layout.shape, layout.strides, NUMPY["u8"])
            codes = from_nibbles(np.atleast_1d(DeviceArray(self, Memory(capsule), pairs).numpy()))
            return codes.view(layout.dtype)
        if not layout.nbytes:  # it may have no address
            return self.empty(layout.shape, layout.dtype)
        return DeviceArray(self, Memory(capsule), layout)

    def _capsule(self, value: Any) -> Any:
        try:
            return value.__dlpack__(stream=self._stream, max_version=VERSION)
        except TypeError:  # an exporter from before DLPack 1.0
            return value.__dlpack__(stream=self._stream)

    def invoke(
        self, context: Any, function: Any, arrays: Sequence[DeviceArray], first: Sequence[int] = ()
    ) -> None:
        with self:
            self._reclaim(*arrays)
            cuda("cuStreamSynchronize", self._stream)
            super().invoke(context, function, arrays, first)

    def copy(self, source: DeviceArray, target: DeviceArray) -> None:
        with self:
            self._reclaim(source, target)
            self._copy(source._layout, target._layout)

    def _write(self, source: Array, target: DeviceArray) -> None:
        self._copy(Layout.of(source), target._layout)

    def _read(self, source: DeviceArray, target: Array) -> None:
        self._reclaim(source)
        self._copy(source._layout, Layout.of(target))

    def _copy(self, source: Layout, target: Layout) -> None:
        if source.dense and target.dense:
            cuda("cuMemcpyAsync", target.address, source.address, source.nbytes, self._stream)
        else:
            strided.copy(source, target, self.ordinal, self._stream)
        cuda("cuStreamSynchronize", self._stream)

    def _reclaim(self, *arrays: DeviceArray) -> None:
        """Wait for whoever was lent one of these arrays, and may be using it on any stream."""
        if any(each._memory.lent for each in arrays):
            cuda("cuCtxSynchronize")

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        memory, address = self._pool.allocate(math.prod(shape) * dtype.itemsize or 1)
        return DeviceArray(self, memory, Layout.row_major(address, shape, dtype))

    def _buffer(self, array: DeviceArray) -> Any:
        capsule = self._loans.capsule(array._layout.address, array._layout.nbytes or 1)
        return self.hal.from_dlpack_capsule(capsule).get_buffer()
