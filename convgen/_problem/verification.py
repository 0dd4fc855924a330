"""Random operands, and how far a result lies from the reference."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from convgen._problem import Problem, TensorSpec
from convgen._problem.base import fixed_for
from convgen._problem.dtypes import NUMPY, float_limits, integer_range, is_integer, packing
from convgen._problem.host import Array
from convgen._problem.packed import Packed, pack
from convgen._problem.reference import before_and_after

# With fewer results than this, all of them may cancel by chance and leave no norm to divide by.
_FEW_RESULTS = 64
# Random scales give integer sums this standard deviation. Most then fit 8 bits, and some saturate.
_REQUANTISED_SPREAD = 50

# The relative error allowed in a whole network, by dtype. Integers stand for quantised layers,
# where a sum near a tie may round to the neighbouring value.
_NETWORK_BOUNDS = {"f16": 2e-2, "bf16": 1e-1, "i8": 1e-1, "u8": 1e-1}
_USUAL_NETWORK_BOUND = 1e-4


def random_operands(problem: Problem, seed: int = 0, specs: Sequence[TensorSpec] = ()) -> list[Any]:
    """Draw standard normal floats and integers of up to 8 bits, each dense in its layout."""
    rng = np.random.default_rng(seed)

    def draw(spec: TensorSpec) -> Any:
        numbers: Array
        if is_integer(spec.dtype):
            narrow = NUMPY["u8" if spec.dtype == "u8" else "i8"]
            numbers = rng.integers(256, size=spec.storage_shape, dtype=np.uint8).view(narrow)
        else:
            numbers = rng.standard_normal(spec.storage_shape, np.float32)
        if spec.name == "scale" and problem.accumulator == "i32":
            numbers *= _REQUANTISED_SPREAD / 2**13 / math.sqrt(max(_terms(problem), 1))
        numbers = numbers.mT if spec.column_major else numbers
        if packed := packing(spec.dtype):
            return pack(numbers, packed.field, packed.block, gemm=spec.column_major)
        if spec.dtype == "f64":  # fill the whole mantissa, or summing in f32 would pass
            return np.asarray(numbers.astype(np.float64) * math.sqrt(1.01))
        return numbers.astype(NUMPY[spec.dtype], copy=False)

    extents = problem._typical_extents or (0,)
    return [draw(spec.at(*extents)) for spec in specs or problem.operands]


def reshaped(array: Any, spec: TensorSpec, like: TensorSpec) -> Any:
    """View an array that fits `spec` as one that fits `like`, which holds the same bytes."""
    if packing(spec.dtype):
        return array
    stored = (array.mT if spec.column_major else array).view(NUMPY[like.dtype])
    open_extent = like if like.dynamic_axis is None else like.at(-1)
    stored = stored.reshape(open_extent.storage_shape)
    return stored.mT if like.column_major else stored


class Expected:
    """The reference answer for some operands, and the error that the docs allow."""

    def __init__(self, problem: Problem, operands: Sequence[Any], size: Any = None) -> None:
        problem = fixed_for(problem, operands, size)
        epilogue, self._dtype = problem.epilogue, problem.out_dtype
        sums, self._values = before_and_after(problem, operands)
        self._norm = max(_norm(sums), _norm(self._values))
        if sums.size < _FEW_RESULTS:
            typical = math.prod(
                _norm(_numbers(operand)) / _root(operand) for operand in operands[:2]
            )
            spread = abs(epilogue.alpha) * typical * math.sqrt(_terms(problem) * sums.size)
            self._norm = max(self._norm, 0 if epilogue.scale else spread)
        self._rounds = problem.out_dtype != problem.accumulator or (
            problem.accumulator == "i32" and not epilogue.trivial
        )
        self.bound = error_bound(problem)

    def error(self, result: Any) -> float:
        """Return ‖result − reference‖ / ‖reference‖, less what the result's dtype rounds off."""
        with np.errstate(all="ignore"):
            found, wanted = self._clipped(_numbers(result)), self._clipped(self._values)
            if (np.isfinite(found) != np.isfinite(wanted)).any():
                return math.inf
            distance = abs(found - wanted)
            if self._rounds:
                distance = np.maximum(distance - self._half_step(found), 0)
        off = _norm(distance)
        return off / self._norm if self._norm else (math.inf if off else 0.0)

    def _clipped(self, numbers: Array) -> Array:
        """Clip to the result's range, so that saturation and overflow count as no error."""
        if is_integer(self._dtype):
            return np.asarray(np.clip(np.nan_to_num(numbers), *integer_range(self._dtype)))
        greatest = float(float_limits(self._dtype).max)
        return np.clip(numbers, -greatest, greatest) if self._rounds else numbers

    def _half_step(self, numbers: Array) -> Array | float:
        if is_integer(self._dtype):
            return 0.5
        info = float_limits(self._dtype)
        binade = np.exp2(np.floor(np.log2(np.maximum(abs(numbers), float(info.smallest_normal)))))
        return np.asarray(binade * float(info.eps) / 2)


def error_bound(problem: Problem) -> float:
    if problem.accumulator == "i32" and problem.epilogue.trivial and is_integer(problem.out_dtype):
        return 0.0
    if problem.accumulator == "f64":
        return 1e-13
    if problem.precision == "tf32":
        return 1e-3
    return 3e-5 if _terms(problem) > 10**6 else 1e-5


def network_error_bound(dtypes: Iterable[str]) -> float:
    """Return the relative error by norm that a network may have, by the coarsest dtype in it."""
    bounds = (_NETWORK_BOUNDS.get(dtype, _USUAL_NETWORK_BOUND) for dtype in dtypes)
    return max(bounds, default=_USUAL_NETWORK_BOUND)


def relative_error(result: Array, expected: Array) -> float:
    """Return the relative error by norm. A NaN or an infinity must be matched exactly."""
    if result.shape != expected.shape:
        return np.inf
    found, wanted = result.astype(float), expected.astype(float)
    finite = np.isfinite(found) & np.isfinite(wanted)
    if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    distance = np.linalg.norm(found[finite] - wanted[finite])
    return float(distance and distance / max(np.linalg.norm(wanted[finite]), np.finfo("f4").tiny))


def _terms(problem: Problem) -> int:
    return problem.flops // 2 // max(problem.result.size, 1)


def _numbers(operand: Any) -> Array:
    return np.asarray(operand.unpack() if isinstance(operand, Packed) else operand, np.float64)


def _root(operand: Any) -> float:
    return math.sqrt(max(math.prod(operand.shape), 1))


def _norm(numbers: Array) -> float:
    """Return the norm of those numbers that are finite."""
    return float(np.linalg.norm(np.where(np.isfinite(numbers), numbers, 0.0)))
