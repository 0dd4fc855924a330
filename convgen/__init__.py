"""convgen generates convolution and GEMM kernels, and runs them.

The names in `__all__` are the whole public interface. Only `compile` needs IREE's compiler.
"""

from convgen._blueprint import Blueprint
from convgen._errors import (
    ArtifactError,
    BlueprintError,
    CompileError,
    ConvgenError,
    OperandError,
    ProblemError,
    TargetError,
)
from convgen._problem import Conv, Dynamic, Epilogue, Gemm, TensorSpec
from convgen._problem.packed import Packed, pack
from convgen._problem.reference import reference
from convgen._runtime.artifact import Artifact, load
from convgen._runtime.device import DeviceArray
from convgen._runtime.kernel import Kernel
from convgen._target import Target

__all__ = [
    "Artifact",
    "ArtifactError",
    "Blueprint",
    "BlueprintError",
    "CompileError",
    "Conv",
    "ConvgenError",
    "DeviceArray",
    "Dynamic",
    "Epilogue",
    "Gemm",
    "Kernel",
    "OperandError",
    "Packed",
    "ProblemError",
    "Target",
    "TargetError",
    "TensorSpec",
    "compile",
    "load",
    "pack",
    "reference",
]


def compile(
    problem: Conv | Gemm, blueprint: Blueprint | None = None, *, target: str | Target = "cpu"
) -> Artifact:
    """Generate a kernel for `problem`. Whatever `blueprint` leaves open is inferred."""
    try:
        from convgen import _compile
    except ImportError as error:
        raise CompileError(
            f"Compiling needs IREE's compiler ({error}). Install iree-base-compiler==3.14.0."
        ) from error
    return _compile.compile(problem, blueprint, target)
