"""A GPU, opened once for the life of the process, and the arrays that live on it."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

import iree.runtime as rt
import numpy as np

from convgen._errors import OperandError, TargetError
from convgen._problem.dtypes import NUMPY
from convgen._runtime.arrays import Array
from convgen._runtime.module import vm_instance
from convgen._target import drivers

# DLPack's numbers for kinds of device.
_DLPACK_HOST = (1, 0)
_DLPACK_KINDS = {"cuda": 2, "vulkan": 7}

_ELEMENTS = {
    NUMPY["f64"]: rt.HalElementType.FLOAT_64,
    NUMPY["f32"]: rt.HalElementType.FLOAT_32,
    NUMPY["f16"]: rt.HalElementType.FLOAT_16,
    NUMPY["bf16"]: rt.HalElementType.BFLOAT_16,
    NUMPY["f8e4m3"]: rt.HalElementType.FLOAT_8_E4M3_FN,
    NUMPY["f8e5m2"]: rt.HalElementType.FLOAT_8_E5M2,
    NUMPY["i32"]: rt.HalElementType.SINT_32,
    NUMPY["i8"]: rt.HalElementType.SINT_8,
    NUMPY["u8"]: rt.HalElementType.UINT_8,
}
_RESIDENT = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
_OPENING = threading.Lock()


class Device:
    """Its work is synchronous, and one thread's at a time."""

    def __init__(self, kind: str, ordinal: int, listing: dict[str, Any]) -> None:
        self.kind, self.ordinal, self.name = kind, ordinal, listing["name"]
        if kind == "cuda":
            self.limits = drivers.cuda_limits(ordinal)
        else:
            self.limits = drivers.vulkan_limits(bytes.fromhex(listing["path"].removeprefix("GPU-")))
        try:
            self.hal = rt.get_driver(kind).create_device(listing)
        except (RuntimeError, ValueError) as error:
            raise drivers.missing(kind, f"{self.name} cannot be opened ({error})") from None
        self.module = rt.create_hal_module(vm_instance(), self.hal)
        self._process, self._lock = os.getpid(), threading.RLock()

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise TargetError(f"{self} was opened before a fork. Start processes with 'spawn'.")
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if isinstance(error, RuntimeError):  # how IREE reports a lost or a full device
            raise TargetError(f"{self} failed: {error}") from error

    def upload(self, array: Array) -> DeviceArray:
        """A copy of a dense host array."""
        if array.dtype == NUMPY["f4e2m1"]:
            raise OperandError("An f4e2m1 array stays on the device only as a bound operand.")
        if array.dtype not in _ELEMENTS:
            raise OperandError(f"The array has dtype {array.dtype}, which no kernel takes.")
        # No buffer may be empty, and Python's buffers know none of the narrow floats.
        contents = (array if array.size else np.zeros(1, array.dtype)).view(f"u{array.itemsize}")
        with self:
            buffer = self.hal.allocator.allocate_buffer_copy(*_RESIDENT, self.hal, contents)
        view = rt.HalBufferView(buffer, array.shape, _ELEMENTS[array.dtype])
        return DeviceArray(self, view, array.dtype)

    def download(self, source: DeviceArray, target: Array) -> None:
        """Copy what is stored into a host array of the storage shape."""
        if not target.size:
            return
        memory = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
        usage = rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING
        with self:
            buffer = source._view.get_buffer()
            staging = self.hal.allocator.allocate_buffer(memory, usage, buffer.byte_length())
            self.copy(buffer, staging)
            bits = staging.map().asarray(target.shape, np.dtype(f"u{target.itemsize}"))
            np.copyto(target, bits.view(target.dtype))

    def copy(self, source: Any, target: Any) -> None:
        with self:
            done = self.hal.create_semaphore(0)
            self.hal.queue_copy(source, target, [], [(done, 1)])
            done.wait(1)

    def __str__(self) -> str:
        return f"{self.kind}:{self.ordinal} ({self.name})"


class DeviceArray:
    """An array in a GPU's memory. `Kernel.to_device` makes one, as does a call that gets one."""

    def __init__(
        self, device: Device, view: Any, dtype: np.dtype[Any], swapped: bool = False
    ) -> None:
        self._device, self.dtype, self._swapped = device, dtype, swapped
        # Freeing a buffer after its device crashes. A tuple always frees its last item first.
        self._owned = device.hal, view

    @property
    def _view(self) -> Any:
        return self._owned[1]

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(self._view.shape)
        return (*shape[:-2], shape[-1], shape[-2]) if self._swapped else shape

    @property
    def device(self) -> str:
        """As `load` takes it."""
        return f"{self._device.kind}:{self._device.ordinal}"

    @property
    def mT(self) -> DeviceArray:
        """The same memory with the last two axes swapped, as a "col" layout takes it."""
        if len(self.shape) < 2:
            raise OperandError(f"An array of shape {self.shape} has no two axes to swap.")
        return DeviceArray(self._device, self._view, self.dtype, not self._swapped)

    def numpy(self) -> Array:
        """A copy on the host."""
        array = np.empty(self._view.shape, self.dtype)
        self._device.download(self, array)
        return array.mT if self._swapped else array

    def copy(self) -> DeviceArray:
        """A copy on the same device."""
        device, source = self._device, self._view.get_buffer()
        with device:
            buffer = device.hal.allocator.allocate_buffer(*_RESIDENT, source.byte_length())
            device.copy(source, buffer)
        view = rt.HalBufferView(buffer, self._view.shape, self._view.element_type)
        return DeviceArray(device, view, self.dtype, self._swapped)

    def _assign(self, source: DeviceArray) -> None:
        """Overwrite the elements. A change of layout goes through the host."""
        if source._swapped != self._swapped:
            host = source.numpy()
            source = self._device.upload(np.ascontiguousarray(host.mT if self._swapped else host))
        self._device.copy(source._view.get_buffer(), self._view.get_buffer())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray can reach the host only as a copy.")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_KINDS[self._device.kind], self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Every call has finished when it returns, so no `stream` has anything to wait for."""
        if dl_device == _DLPACK_HOST and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        here = dl_device in (None, self.__dlpack_device__()) and not copy
        if not here or self._swapped or self._device.kind != "cuda":
            raise BufferError(
                "Only a row-major array on CUDA can be shared where it is. For a copy on the "
                "host use .numpy(), or from_dlpack(array, device='cpu')."
            )
        return self._device.hal.create_dlpack_capsule(self._view, *self.__dlpack_device__())

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype} on {self.device}>"


def open_device(kind: str, name: str | None) -> Device:
    """The device called `kind` or `kind:ordinal`. With no ordinal, real GPUs come first."""
    prefix, colon, ordinal = (kind if name is None else str(name)).partition(":")
    if prefix != kind or (colon and not ordinal.isdecimal()):
        raise TargetError(f"device={name!r} must be {kind!r} or like '{kind}:0' for this artifact.")
    with _OPENING:
        listed = _listed(kind)
        if colon and int(ordinal) >= len(listed):
            known = ", ".join(f"'{kind}:{n}' ({each['name']})" for n, each in enumerate(listed))
            raise TargetError(f"device={name!r} must be one of {known}.")
        return _open(kind, int(ordinal) if colon else _preferred(kind))


@functools.cache
def _listed(kind: str) -> list[dict[str, Any]]:
    try:
        listed: list[dict[str, Any]] = rt.get_driver(kind).query_available_devices()
    except (RuntimeError, ValueError) as error:
        raise drivers.missing(kind, str(error).splitlines()[0].rpartition("; ")[2]) from None
    if not listed:
        raise drivers.missing(kind, "the driver lists none")
    return listed


@functools.cache
def _preferred(kind: str) -> int:
    def rank(ordinal: int) -> tuple[bool, bool]:
        info = rt.get_driver(kind).dump_device_info(_listed(kind)[ordinal]["device_id"])
        return "type: cpu" in info, "type: discrete" not in info

    return min(range(len(_listed(kind))), key=rank) if kind == "vulkan" else 0


@functools.cache
def _open(kind: str, ordinal: int) -> Device:
    return Device(kind, ordinal, _listed(kind)[ordinal])
