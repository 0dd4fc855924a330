"""Runs a GPU artifact on arrays that are on its device, and moves there those that are not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import iree.runtime as rt
import numpy as np

from convgen._errors import OperandError, TargetError
from convgen._header import INTO, Header
from convgen._problem import TensorSpec
from convgen._problem.dtypes import NUMPY, bits, packing
from convgen._problem.dynamic import Extents
from convgen._runtime.arrays import Array, as_numpy, check_matches, check_writable
from convgen._runtime.device import Device, DeviceArray, open_device
from convgen._runtime.device.tensor_maps import TensorMaps
from convgen._runtime.kernel import Kernel
from convgen._runtime.module import vm_instance
from convgen._target import Target
from convgen._target.gpu import runs_on


def start(module: Any, header: Header, device: str | None, threads: int | None) -> GpuRunner:
    specs, buffers = (
        (*header.problem.operands, header.problem.result),
        header.launch["buffer_bytes"],
    )
    gpu, context = opened(module, header.target, specs, buffers, device, threads)
    maps = TensorMaps(gpu, described) if (described := header.launch.get("tensor_maps")) else None
    return GpuRunner(gpu, header, context, module.lookup_function(INTO), maps)


def opened(
    module: Any,
    target: Target,
    specs: Sequence[TensorSpec],
    buffer_bytes: Mapping[str, int],
    device: str | None,
    threads: int | None,
) -> tuple[Device, Any]:
    """Open a device that can run a module on such tensors, and return it with a context."""
    if threads is not None:
        raise TargetError(f"threads={threads!r} applies to CPUs only. Leave threads=None.")
    gpu = open_device(target.kind, device)
    _check_device(gpu, target, specs, buffer_bytes)
    with gpu:
        return gpu, rt.VmContext(vm_instance(), [gpu.module, module])


def to_device(device: Device, array: Any) -> DeviceArray:
    array = device.borrow("array", array)
    if isinstance(array, DeviceArray) and array._device is device:
        return array.copy()
    host = array.numpy() if isinstance(array, DeviceArray) else as_numpy("array", array)
    if host.ndim > 1 and host.mT.flags.c_contiguous and not host.flags.c_contiguous:
        return device.upload(host.mT).mT
    return device.upload(np.asarray(host, order="C"))


def check_resident(device: Device, array: DeviceArray, name: str) -> None:
    if array._device is not device:
        raise OperandError(
            f"{name} is on {array.device} and the kernel on {device}. "
            "Move it with kernel.to_device."
        )


def _check_device(
    device: Device, target: Target, specs: Sequence[TensorSpec], buffer_bytes: Mapping[str, int]
) -> None:
    limits = device.limits
    if target.kind == "cuda" and not runs_on(target.model, limits.capability):
        major, minor = limits.capability
        raise TargetError(
            f"The artifact was compiled for {target}, and {device} is sm_{major}{minor}. "
            "Compile it with target='cuda'."
        )
    for name in ("shared_memory", "max_threads", "subgroup_size"):
        assumed, real = getattr(target, name), getattr(limits, name)
        if assumed and (assumed != real if name == "subgroup_size" else assumed > real):
            raise TargetError(
                f"The artifact assumes {name}={assumed}, and {device} has {real}. "
                f"Compile it for Target({target.name!r}, {name}={real})."
            )
    if lacking := [name for name in target.features if name not in limits.features]:
        raise TargetError(
            f"The artifact assumes features={lacking}, and {device} has {list(limits.features)}. "
            "Compile it for one of those, or for none."
        )
    for spec in specs:
        if not packing(spec.dtype) and bits(spec.dtype) not in limits.element_bits:
            raise TargetError(f"{device} has no {spec.dtype}, which {spec.name} is. Use 'f32'.")
    for name, size in buffer_bytes.items():
        if size > limits.buffer_bytes:
            raise TargetError(
                f"{name} has {size:,} bytes, and a buffer of {device} at most "
                f"{limits.buffer_bytes:,}. Use a smaller batch or split_k."
            )


@dataclass(frozen=True)
class GpuRunner:
    """This runs a GPU kernel on operands that may be on the host or on the device."""

    device: Device
    header: Header
    context: Any
    into: Any
    maps: TensorMaps | None
    bound: dict[str, DeviceArray] = field(default_factory=dict)

    def bind(self, operands: dict[str, Any]) -> GpuRunner:
        copies = {
            name: each.copy() if isinstance(each, DeviceArray) else self.device.upload(each)
            for name, each in operands.items()
        }
        return replace(self, bound=self.bound | copies)

    def run(self, operands: dict[str, Any], result: Array, extents: Extents) -> None:
        with self.device:
            resident = self.device.empty(result.shape, result.dtype)
            self.compute(operands, resident, extents)
            self.device.download(resident, result)

    def compute(self, operands: dict[str, Any], result: DeviceArray, extents: Extents) -> None:
        """Write `result`, which has the storage shape and overlaps no operand."""
        if 0 in result.shape:
            return
        given = self.bound | {
            name: each if isinstance(each, DeviceArray) else self.device.upload(each)
            for name, each in operands.items()
        }
        arrays = [given[spec.name] for spec in self.header.problem.operands]
        if self.maps:
            arrays.append(self.maps.of(given, extents[0] if extents else 0))
        self.device.invoke(self.context, self.into, [*arrays, result])


class GpuKernel(Kernel):
    """This kernel's result stays on the device when an operand of the call is there."""

    _runner: GpuRunner

    def __call__(self, *operands: Any, out: Any = None, size: Any = None, **named: Any) -> Any:
        given = self._borrowed(self._by_name(operands, named))
        target = self._runner.device.borrow("out", out)
        resident = given.values() if out is None else [target]
        if not any(isinstance(each, DeviceArray) for each in resident):
            return super().__call__(out=out, size=size, **given)
        sized = self._size(given, target, size)
        arrays, spec = self._checked(given, sized), sized.result
        if out is not None:
            target = self._stored(spec, target, "out")
            if not target._layout.dense and not target._column_major:
                check_writable(target._layout.outline())
        in_place = out is not None and target._layout.usable and not _clobbers(target, arrays)
        device = self._runner.device
        result = target if in_place else device.empty(spec.storage_shape, NUMPY[spec.dtype])
        self._runner.compute(arrays, result, sized.extents)
        if out is None:
            return result.mT if spec.column_major else result
        if not in_place:
            target._assign(result)
        return out

    def bind(self, **operands: Any) -> Kernel:
        return super().bind(**self._borrowed(operands))

    def to_device(self, array: Any) -> DeviceArray:
        return to_device(self._runner.device, array)

    def _borrowed(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: self._runner.device.borrow(name, each) for name, each in given.items()}

    def _operand(self, spec: TensorSpec, value: Any) -> Any:
        if not isinstance(value, DeviceArray) or packing(spec.dtype):
            return super()._operand(spec, value)
        array = self._stored(spec, value, spec.name)
        return array if array._layout.usable else array._dense_copy()

    def _stored(self, spec: TensorSpec, array: DeviceArray, name: str) -> DeviceArray:
        """Check `array`, and view it in the storage shape."""
        check_matches(spec, array, name)
        check_resident(self._runner.device, array, name)
        return array.mT if spec.column_major else array


def _clobbers(result: DeviceArray, operands: dict[str, Any]) -> bool:
    """Say whether `result` overlaps an operand. On a GPU even the residual must not."""
    return any(
        isinstance(each, DeviceArray) and each._overlaps(result) for each in operands.values()
    )
