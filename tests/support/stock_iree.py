"""Runs linalg through IREE's own pipeline, which shares no code with convgen's."""

import iree.runtime as rt
import numpy as np
from iree.compiler import compile_str

import convgen
from tests.support.numbers import NUMPY

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-disable-threading",
)
_ELEMENTS = {
    "f64": "FLOAT_64",
    "f32": "FLOAT_32",
    "f16": "FLOAT_16",
    "bf16": "BFLOAT_16",
    "f8e4m3": "FLOAT_8_E4M3_FN",
    "f8e5m2": "FLOAT_8_E5M2",
    "i32": "INT_32",
    "i8": "INT_8",
    "u8": "INT_8",
}
_NAMES = {np.dtype(kind): name for name, kind in NUMPY.items()}


def run(linalg, arrays, dtype, function="main"):
    """What a function returns, as `dtype`, for arrays in the shapes of its arguments."""
    device, instance = rt.get_device("local-sync"), rt.VmInstance()
    module = rt.VmModule.copy_buffer(instance, compile_str(linalg, extra_args=FLAGS))
    context = rt.VmContext(instance, [rt.create_hal_module(instance, device), module])
    arguments, results = rt.VmVariantList(len(arrays)), rt.VmVariantList(1)
    for array in map(np.asarray, arrays):
        element = getattr(rt.HalElementType, _ELEMENTS[_NAMES[array.dtype]])
        bits = np.array(array, order="C").view(f"u{array.itemsize}")
        usage = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING
        arguments.push_ref(device.allocator.allocate_buffer_copy(*usage, device, bits, element))
    context.invoke(module.lookup_function(function), arguments, results)
    view, size = results.get_as_object(0, rt.HalBufferView), np.dtype(dtype).itemsize
    return view.map().asarray(view.shape, np.dtype(f"u{size}")).copy().view(dtype)


def answer(problem, linalg, operands):
    """The result of a problem's `linalg` stage, from the operands that a kernel takes."""

    def stored(spec, operand):
        if isinstance(operand, convgen.Packed):
            return operand.data
        return operand.mT if spec.column_major else operand

    result = run(linalg, list(map(stored, problem.operands, operands)), NUMPY[problem.out_dtype])
    return result.mT if problem.result.column_major else result
