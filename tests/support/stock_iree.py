"""Builds linalg with IREE's own pipeline, and runs modules with IREE's runtime alone."""

import iree.runtime as rt
import numpy as np
from iree.compiler import compile_str

import convgen
from convgen._problem.dtypes import STORED
from tests.support.numbers import NUMPY, laid_out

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
    "bool": "BOOL_8",
    **{f"{sign}{bits}": f"INT_{bits}" for sign in "iu" for bits in (8, 16, 32, 64)},
}
_NAMES = {np.dtype(kind): name for name, kind in STORED.items()}


def build(linalg):
    return compile_str(linalg, extra_args=FLAGS)


def run(vmfb, arguments, dtypes, function="main"):
    """What a function returns, in these dtypes, for ints and arrays in its arguments' shapes."""
    device, instance = rt.get_device("local-sync"), rt.VmInstance()
    module = rt.VmModule.copy_buffer(instance, vmfb)
    context = rt.VmContext(instance, [rt.create_hal_module(instance, device), module])
    given, results = rt.VmVariantList(len(arguments)), rt.VmVariantList(len(dtypes))
    for each in arguments:
        if isinstance(each, int):
            given.push_int(each)
        else:
            given.push_ref(_uploaded(device, np.asarray(each)))
    context.invoke(module.lookup_function(function), given, results)
    views = (results.get_as_object(n, rt.HalBufferView) for n in range(len(results)))
    return tuple(map(_downloaded, views, map(np.dtype, dtypes)))


def _uploaded(device, array):
    element = getattr(rt.HalElementType, _ELEMENTS[_NAMES[array.dtype]])
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    usage = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING
    return device.allocator.allocate_buffer_copy(*usage, device, bits, element)


def _downloaded(view, dtype):
    return view.map().asarray(view.shape, np.dtype(f"u{dtype.itemsize}")).copy().view(dtype)


def answer(problem, vmfb, operands, sizes=()):
    """The result of a problem's `main`, from the operands that a kernel takes."""

    def stored(spec, operand):
        return operand.data if isinstance(operand, convgen.Packed) else laid_out(spec, operand)

    arguments = [*map(stored, problem.operands, operands), *sizes]
    (result,) = run(vmfb, arguments, [NUMPY[problem.out_dtype]])
    return laid_out(problem.result, result)
