"""What convolutions and GEMMs have in common: dtypes, the epilogue and the list of operands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from convgen._checks import Checks, assign
from convgen._errors import OperandError, ProblemError
from convgen._problem import numerics
from convgen._problem.dtypes import is_wide_float
from convgen._problem.dynamic import Dynamic
from convgen._problem.epilogue import Epilogue
from convgen._problem.tensor import TensorSpec

check = Checks(ProblemError)

# Kernels compare coordinates in 32-bit lanes, and add a window's reach to them first.
MAX_EXTENT = 2**30
# Byte offsets are 64-bit. No machine holds this much, and offsets stay far from overflowing.
MAX_TENSOR_BYTES = 2**46


class BaseProblem(ABC):
    dtype: str | tuple[str, str]
    accumulator: str
    out_dtype: str
    epilogue: Epilogue
    input_zero_point: int
    precision: str
    strict: bool

    # The field that may be `Dynamic`.
    _SIZED: ClassVar[str]

    @abstractmethod
    def _factors(self) -> tuple[TensorSpec, TensorSpec]:
        """Return the two operands that are multiplied."""

    @property
    @abstractmethod
    def _channel_axis(self) -> int:
        """Return the axis of the result along which `scale` and `bias` run."""

    @property
    @abstractmethod
    def result(self) -> TensorSpec: ...

    @cached_property
    def operands(self) -> tuple[TensorSpec, ...]:
        """Return the tensors that a kernel takes, in order."""
        added = {name: self._like(kind) for name, kind in self.epilogue._operands.items()}
        if self.epilogue.bias and is_wide_float(self.out_dtype):
            added["bias"] = replace(added["bias"], dtype=self.out_dtype)
        return (*self._factors(), *(replace(spec, name=name) for name, spec in added.items()))

    def _like(self, kind: str) -> TensorSpec:
        """Describe an epilogue's operand of this kind."""
        result = self.result
        if kind == "image_channel":
            both = result.shape[0], result.shape[self._channel_axis]
            return TensorSpec(kind, both, "f32", False, 0 if result.dynamic_axis == 0 else None)
        shape = (result.shape[self._channel_axis],) * (kind == "channel")
        return result if kind == "result" else TensorSpec(kind, shape, "f32")

    def at(self, extent: int | Dynamic) -> Self:
        """Return the same problem with this as a convolution's `batch` or a GEMM's `m`."""
        return replace(self, **{self._SIZED: extent})  # type: ignore[type-var]

    @property
    def _dynamic(self) -> Dynamic | None:
        extent = getattr(self, self._SIZED)
        return extent if isinstance(extent, Dynamic) else None

    @property
    def _is_weight_gradient(self) -> bool:
        return self.result.name == "grad_weight"

    @property
    def _factor_dtypes(self) -> tuple[str, str]:
        return (self.dtype, self.dtype) if isinstance(self.dtype, str) else self.dtype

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
        first, second = numerics.factor_dtypes(dtype)
        dtype = first if first == second else (first, second)
        accumulator = numerics.accumulator_dtype(accumulator, first)
        out_dtype = numerics.result_dtype(out_dtype, first)
        numerics.check_epilogue(epilogue, accumulator, out_dtype)
        input_zero_point = check.integer("input_zero_point", input_zero_point)
        numerics.check_input_zero_point(input_zero_point, first)
        if check.choice("precision", precision, ("full", "tf32")) == "tf32":
            if dtype != "f32":
                raise ProblemError(f"precision='tf32' rounds f32 operands, and these are {dtype}.")
            if strict:
                raise ProblemError("strict=True rules out precision='tf32'. Drop one of them.")
        assign(
            self,
            dtype=dtype,
            accumulator=accumulator,
            out_dtype=out_dtype,
            epilogue=epilogue,
            input_zero_point=input_zero_point,
            precision=precision,
            strict=check.flag("strict", strict),
        )
        if taken := epilogue.extra.keys() & {spec.name for spec in (*self._factors(), self.result)}:
            raise ProblemError(f"extra={min(taken)!r} names another tensor. Choose another name.")
        if epilogue._of_kind("image_channel") and len(self.result.shape) < 3:
            raise ProblemError("extra: a GEMM has images only with a `batch`. Use 'result'.")
        for spec in (*self.operands, self.result):
            if max(spec.shape, default=0) > MAX_EXTENT or spec.nbytes > MAX_TENSOR_BYTES:
                raise ProblemError(
                    f"{spec.name} would have shape {spec.shape}. An axis may hold {MAX_EXTENT:,} "
                    f"elements and a tensor {MAX_TENSOR_BYTES:,} bytes."
                )
            if spec.flat and spec.dynamic_axis is not None and spec.size_per_extent < 2:
                raise ProblemError(
                    f"{self._SIZED}={self._dynamic}: {spec.name} is passed as bytes, and with "
                    "under two elements to each unit their count would not tell the size. "
                    f"Use a fixed {self._SIZED}."
                )

    def _numeric_defaults(self) -> dict[str, object]:
        return {
            "dtype": "f32",
            "accumulator": self.accumulator,
            "out_dtype": numerics.result_dtype(None, self._factor_dtypes[0]),
            "epilogue": Epilogue(),
            "input_zero_point": 0,
            "precision": "full",
            "strict": False,
        }


def extent_of(
    problem: BaseProblem, given: Mapping[str, Any], specs: Sequence[TensorSpec] = ()
) -> int:
    """Read a dynamic extent from the first given operand that has it. One of them must."""
    spec, axis = next(
        (spec, spec.dynamic_axis)
        for spec in specs or problem.operands
        if spec.dynamic_axis is not None and spec.name in given
    )
    value = given[spec.name]
    shape = tuple(value.shape if hasattr(value, "shape") else np.shape(value))
    if len(shape) != len(spec.shape) or shape[axis] > spec.shape[axis]:
        raise OperandError(
            f"{spec.name} has shape {shape} and must have {spec.shape}, or a smaller "
            f"{problem._SIZED} along axis {axis}: the problem has {problem._dynamic}."
        )
    return int(shape[axis])
