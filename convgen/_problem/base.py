"""What convolutions and GEMMs have in common: dtypes, the epilogue and the list of operands."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convgen._checks import Checks, assign
from convgen._errors import ProblemError
from convgen._problem.dtypes import NUMPY, dtype_name, itemsize
from convgen._problem.epilogue import Epilogue

check = Checks(ProblemError)

# Kernels compare coordinates in 32-bit lanes, and add a window's reach to them first.
MAX_EXTENT = 2**30
# Byte offsets are 64-bit. No machine holds this much, and offsets stay far from overflowing.
MAX_TENSOR_BYTES = 2**46


@dataclass(frozen=True)
class TensorSpec:
    """An operand or result. `column_major` says that its last two axes are stored swapped."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    column_major: bool = False

    @property
    def storage_shape(self) -> tuple[int, ...]:
        """The shape of the C-ordered array that holds the elements."""
        if self.column_major:
            return (*self.shape[:-2], self.shape[-1], self.shape[-2])
        return self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)


class BaseProblem(ABC):
    dtype: str
    accumulator: str
    out_dtype: str
    epilogue: Epilogue
    input_zero_point: int
    precision: str
    strict: bool

    @abstractmethod
    def _factors(self) -> tuple[TensorSpec, TensorSpec]:
        """The two operands that are multiplied."""

    @property
    @abstractmethod
    def _channel_axis(self) -> int:
        """The axis of the result along which `scale` and `bias` run."""

    @property
    @abstractmethod
    def result(self) -> TensorSpec: ...

    @cached_property
    def operands(self) -> tuple[TensorSpec, ...]:
        """What a kernel takes, in order."""
        channels = (self.result.shape[self._channel_axis],)
        extras = (
            (self.epilogue.scale, TensorSpec("scale", channels, "f32")),
            (self.epilogue.bias, TensorSpec("bias", channels, self.out_dtype)),
            (self.epilogue.beta != 0, replace(self.result, name="residual")),
        )
        return (*self._factors(), *(spec for wanted, spec in extras if wanted))

    def _set_numerics(
        self,
        dtype: Any,
        accumulator: Any,
        out_dtype: Any,
        epilogue: Epilogue,
        input_zero_point: int,
        precision: str,
        strict: bool,
    ) -> None:
        """Check and set the fields that do not describe the geometry, which must be set."""
        dtype = dtype_name("dtype", dtype)
        for name, value in ("accumulator", accumulator), ("out_dtype", out_dtype):
            if value is not None and dtype_name(name, value) != dtype:
                raise ProblemError(f"{name}={value!r} must be the operands' dtype, {dtype}.")
        _check_epilogue(epilogue, dtype)
        if check.integer("input_zero_point", input_zero_point):
            raise ProblemError(f"input_zero_point={input_zero_point} must be 0 for {dtype}.")
        if check.choice("precision", precision, ("full", "tf32")) == "tf32":
            if dtype != "f32":
                raise ProblemError(f"precision='tf32' rounds f32 operands, and these are {dtype}.")
            if strict:
                raise ProblemError("strict=True rules out precision='tf32'. Drop one of them.")
        assign(
            self,
            dtype=dtype,
            accumulator=dtype,
            out_dtype=dtype,
            epilogue=epilogue,
            input_zero_point=0,
            precision=precision,
            strict=check.flag("strict", strict),
        )
        for spec in (*self.operands, self.result):
            if max(spec.shape) > MAX_EXTENT or spec.nbytes > MAX_TENSOR_BYTES:
                raise ProblemError(
                    f"{spec.name} would have shape {spec.shape}. An axis may hold {MAX_EXTENT:,} "
                    f"elements and a tensor {MAX_TENSOR_BYTES:,} bytes."
                )

    def _numeric_defaults(self) -> dict[str, object]:
        return {
            "dtype": "f32",
            "accumulator": self.dtype,
            "out_dtype": self.dtype,
            "epilogue": Epilogue(),
            "input_zero_point": 0,
            "precision": "full",
            "strict": False,
        }


def _check_epilogue(epilogue: object, dtype: str) -> None:
    if not isinstance(epilogue, Epilogue):
        raise ProblemError(f"epilogue={epilogue!r} must be an Epilogue.")
    if epilogue.output_zero_point:
        raise ProblemError(f"output_zero_point={epilogue.output_zero_point} must be 0 for {dtype}.")
    for name, value in ("alpha", epilogue.alpha), ("beta", epilogue.beta):
        if abs(value) > float(np.finfo(NUMPY[dtype]).max):
            raise ProblemError(f"{name}={value!r} must be within the range of {dtype}.")
