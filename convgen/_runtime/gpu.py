"""Runs a GPU artifact by calling its `main`, with host arrays moved to the device and back."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import iree.runtime as rt
import numpy as np

from convgen._errors import OperandError, TargetError
from convgen._header import Header
from convgen._problem import TensorSpec
from convgen._problem.dtypes import NUMPY, bits, packing
from convgen._runtime.arrays import Array, as_numpy, check_matches
from convgen._runtime.device import Device, DeviceArray, open_device
from convgen._runtime.kernel import Kernel
from convgen._runtime.module import vm_instance
from convgen._target.gpu import runs_on


def start(module: Any, header: Header, device: str | None, threads: int | None) -> GpuRunner:
    if threads is not None:
        raise TargetError(f"threads={threads!r} applies to CPUs only. Leave threads=None.")
    opened = open_device(header.target.kind, device)
    _check_device(opened, header)
    with opened:
        context = rt.VmContext(vm_instance(), [opened.module, module])
    return GpuRunner(opened, header, context, module.lookup_function("main"))


def _check_device(device: Device, header: Header) -> None:
    target, limits = header.target, device.limits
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
    for spec in (*header.problem.operands, header.problem.result):
        if not packing(spec.dtype) and bits(spec.dtype) not in limits.element_bits:
            raise TargetError(f"{device} has no {spec.dtype}, which {spec.name} is. Use 'f32'.")
    for name, size in header.launch["buffer_bytes"].items():
        if size > limits.buffer_bytes:
            raise TargetError(
                f"{name} has {size:,} bytes, and a buffer of {device} at most "
                f"{limits.buffer_bytes:,}. Use a smaller batch or split_k."
            )


@dataclass(frozen=True)
class GpuRunner:
    """Its operands may be on the host or on the device."""

    device: Device
    header: Header
    context: Any
    main: Any
    bound: dict[str, DeviceArray] = field(default_factory=dict)

    def bind(self, operands: dict[str, Any]) -> GpuRunner:
        copies = {
            name: each.copy() if isinstance(each, DeviceArray) else self.device.upload(each)
            for name, each in operands.items()
        }
        return replace(self, bound=self.bound | copies)

    def run(self, operands: dict[str, Any], result: Array, extent: int) -> None:
        if result.size:
            self.device.download(self.compute(operands, extent), result)

    def compute(self, operands: dict[str, Any], extent: int) -> DeviceArray:
        """The result, in its storage shape."""
        problem, given = self.header.problem, self.bound | operands
        dtype = NUMPY[problem.result.dtype]
        if not problem.result.size or (not extent and problem.result.dynamic_axis is not None):
            empty = (problem.at(extent) if problem._dynamic else problem).result
            return self.device.upload(np.empty(empty.storage_shape, dtype))
        arguments, results = rt.VmVariantList(len(given)), rt.VmVariantList(1)
        for spec in problem.operands:
            array = given[spec.name]
            resident = array if isinstance(array, DeviceArray) else self.device.upload(array)
            arguments.push_ref(resident._view)
        with self.device:
            self.context.invoke(self.main, arguments, results)
        return DeviceArray(self.device, results.get_as_object(0, rt.HalBufferView), dtype)


class GpuKernel(Kernel):
    """A kernel whose result stays on the device when an operand of the call is there."""

    _runner: GpuRunner

    def __call__(self, *operands: Any, out: Any = None, **named: Any) -> Any:
        resident = any(isinstance(each, DeviceArray) for each in (*operands, *named.values()))
        if not isinstance(out, DeviceArray) and not (resident and out is None):
            return super().__call__(*operands, out=out, **named)
        given = self._by_name(operands, named)
        sized = self._sized or self._size(given)
        spec = sized.result
        if out is not None:
            self._check_resident(spec, out, "out")
        result = self._runner.compute(self._checked(given, sized), sized.extent)
        result = result.mT if spec.column_major else result
        if out is None:
            return result
        out._assign(result)
        return out

    def to_device(self, array: Any) -> DeviceArray:
        host = array.numpy() if isinstance(array, DeviceArray) else as_numpy("array", array)
        if host.ndim > 1 and host.mT.flags.c_contiguous and not host.flags.c_contiguous:
            return self._runner.device.upload(host.mT).mT
        return self._runner.device.upload(np.asarray(host, order="C"))

    def _operand(self, spec: TensorSpec, value: Any) -> Any:
        if not isinstance(value, DeviceArray):
            return super()._operand(spec, value)
        self._check_resident(spec, value, spec.name)
        array = value.mT if spec.column_major else value
        return super()._operand(spec, value.numpy()) if array._swapped else array

    def _check_resident(self, spec: TensorSpec, array: DeviceArray, name: str) -> None:
        check_matches(spec, array, name)
        if array._device is not self._runner.device:
            raise OperandError(
                f"{name} is on {array.device} and the kernel on {self._runner.device}. "
                "Move it with kernel.to_device."
            )
