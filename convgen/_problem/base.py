"""What convolutions and GEMMs have in common: dtypes, the epilogue and the list of operands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from convgen._problem import numerics
from convgen._problem.dtypes import is_wide_float, packing
from convgen._problem.dynamic import CallExtent, Dynamic, Extents
from convgen._problem.epilogue import Epilogue
from convgen._problem.tensor import TensorSpec
from convgen._support.checks import Checks, assign, is_sequence
from convgen._support.errors import OperandError, ProblemError

check = Checks(ProblemError)

# Kernels compare coordinates in 32-bit lanes after adding a window's span, which must not overflow.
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

    # The name of the field that holds a call's first extent: `batch` or `m`.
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
        """Describe an epilogue operand of this kind, which is one of `epilogue.KINDS`."""
        images, channels = self.result._sizes[0], self.result._sizes[self._channel_axis]
        sizes = {"image_channel": (images, channels), "channel": (channels,), "scalar": ()}
        return self.result if kind == "result" else TensorSpec._of(kind, sizes[kind], "f32")

    def at(self, extent: int | Dynamic) -> Self:
        """Return the same problem with `extent` as a convolution's `batch` or a GEMM's `m`."""
        return replace(self, **{self._SIZED: extent})  # type: ignore[type-var]

    @property
    def _dynamic(self) -> Dynamic | None:
        """Return the batch or m, if it is dynamic."""
        extent = getattr(self, self._SIZED)
        return extent if isinstance(extent, Dynamic) else None

    @cached_property
    def _extents(self) -> tuple[CallExtent, ...]:
        """Describe the extents that each call passes. A fixed problem has none."""
        return (CallExtent(self._SIZED, 0, self._dynamic),) if self._dynamic else ()

    @property
    def _untold(self) -> tuple[CallExtent, ...]:
        """Return the dynamic extents that cannot be derived from the operands' shapes."""
        dynamic = (extent for extent in self._extents if isinstance(extent.allowed, Dynamic))
        return tuple(extent for extent in dynamic if not extent.witness(self.operands))

    @property
    def _typical_extents(self) -> Extents:
        allowed = (extent.allowed for extent in self._extents)
        return tuple(n.typical or n.max if isinstance(n, Dynamic) else n for n in allowed)

    @property
    def _typical(self) -> Self:
        """Return the fixed problem that stands in for a dynamic one in timings and checks."""
        return self._with_extents(self._typical_extents)

    @property
    def _typical_size(self) -> Extents | None:
        """Return the `size=` argument of a typical call, or None if the shapes imply it."""
        return self._typical_extents[1:] if self._untold else None

    def _fields_but(self, *names: str) -> tuple[Any, ...]:
        """Return a key that problems share if they differ only in these fields."""
        return tuple(getattr(self, f.name) for f in fields(self) if f.name not in names)  # type: ignore[arg-type]

    def _with_extents(self, extents: Sequence[int | Dynamic]) -> Self:
        return self.at(extents[0]) if extents else self

    @property
    def _folds_padding(self) -> bool:
        """Say whether this is a data gradient whose padding repeats input elements.

        The gradient of the padding must then be added to those elements.
        """
        return False

    # Whether a network has found its constant weights to be small. See `placement.py`.
    _has_small_weights = False

    def _pitch(self, name: str) -> int | None:
        """Return the elements between neighbouring pixels of a tensor, or None if dense."""
        return None

    @property
    def _has_bound_weights(self) -> bool:
        """Say whether to expect that the weights are packed ahead, as they are for inference."""
        return getattr(self, "op", "") == "forward"

    @property
    def _is_timed_bound(self) -> bool:
        """Say whether timings bind the second operand in advance, as it must be a weight."""
        return bool(packing(self.operands[1].dtype)) or self._has_bound_weights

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
        """Check and set the numeric fields. The geometry's fields must already be set."""
        first, second = numerics.factor_dtypes(dtype)
        dtype = first if first == second else (first, second)
        leading = numerics.leading_dtype(first, second)
        accumulator = numerics.accumulator_dtype(accumulator, leading)
        out_dtype = numerics.result_dtype(out_dtype, leading)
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
            if spec.flat and spec._formulas:
                raise ProblemError(
                    f"{spec.name} is passed as bytes, whose count would not tell a dynamic size. "
                    "Use a fixed size, or a dtype of 8 bits or more."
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
            "out_dtype": numerics.result_dtype(None, numerics.leading_dtype(*self._factor_dtypes)),
            "epilogue": Epilogue(),
            "input_zero_point": 0,
            "precision": "full",
            "strict": False,
        }


Sized = TypeVar("Sized", bound=BaseProblem)


def array_shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))


def call_extents(
    problem: BaseProblem, specs: Sequence[TensorSpec], shapes: Mapping[str, Any], size: Any = None
) -> Extents:
    """Derive a call's extents from `shapes`, given by tensor name, and from its `size=`."""
    specs = [spec for name in shapes for spec in specs if spec.name == name]
    found = [extent.read(specs, shapes) for extent in problem._extents]
    if size is not None:
        if not (problem_size := getattr(problem, "size", None)):
            raise OperandError(f"size={size!r} is for convolutions.")
        lengths = size if is_sequence(size) else [size] * len(problem_size)
        lengths = Checks(OperandError).integers("size", lengths, len(problem_size), 0)
        for extent in problem._extents[1:]:
            length = extent.checked(lengths[extent.number - 1], f"The call has size={size}")
            found[extent.number] = found[extent.number] or length
        if (derived := tuple(found[1:]) or problem_size) != lengths:
            raise OperandError(f"size={size} differs from {derived}, which the tensors have.")
    if None in found:
        raise OperandError(
            "Inputs of several sizes have a grad_output of this shape. Pass size= or out=."
        )
    return tuple(extent or 0 for extent in found)


def fixed_for(problem: Sized, operands: Sequence[Any], size: Any = None) -> Sized:
    """Return the fixed problem that a call with these operands computes."""
    if not problem._extents and size is None:
        return problem
    specs = problem.operands
    shapes = {
        spec.name: array_shape(operand) for spec, operand in zip(specs, operands, strict=True)
    }
    return problem._with_extents(call_extents(problem, specs, shapes, size))
