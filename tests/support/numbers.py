"""Random operands, and the check of a kernel against `convgen.reference`."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

import convgen

DTYPES = {"f32": np.float32, "f64": np.float64}
INTEGERS = {"i32": np.int32, "i8": np.int8, "u8": np.uint8}
NARROW_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
}
NUMPY = DTYPES | NARROW_FLOATS | INTEGERS

# With fewer sums than this, all of them may cancel by chance and leave no norm to divide by.
_FEW_SUMS = 16
# What stands for NaN in an integer result that is yet to be written.
_POISON = 0x5A
# The spread that random scales give integer sums: most then fit 8 bits, and some saturate.
_REQUANTISED_SPREAD = 50


def laid_out(spec, stored):
    """An array in the storage shape, as the view that a kernel takes without a copy."""
    return stored.mT if spec.column_major else stored


def retyped(problem, dtype, **changes):
    """The problem on other operands, with the default accumulator and result."""
    return replace(problem, **{"dtype": dtype, "accumulator": None, "out_dtype": None} | changes)


def at_extents(problem, extents):
    """The fixed problem for a batch or m, or for a batch and a size."""
    return problem._with_extents(extents if isinstance(extents, tuple) else (extents,))


def as_operand(spec, numbers):
    """Numbers in the storage shape, as what a kernel takes for `spec`."""
    if spec.dtype in NUMPY:
        return laid_out(spec, numbers.astype(NUMPY[spec.dtype], copy=False))
    field, block = spec.dtype.split("/")
    return convgen.pack(laid_out(spec, numbers), field, int(block), gemm=spec.column_major)


def as_f64(operand):
    array = operand.unpack() if isinstance(operand, convgen.Packed) else operand
    return np.asarray(array).astype(np.float64)


def full(spec, value):
    if spec.dtype in INTEGERS and math.isnan(value):
        value = _POISON
    return as_operand(spec, np.full(spec.storage_shape, value, NUMPY.get(spec.dtype, np.float32)))


def random_operands(problem, seed=0):
    """Independent operands: standard normal floats, and integers over their whole range."""
    rng = np.random.default_rng(seed)

    def draw(spec):
        if spec.dtype in INTEGERS:
            info = np.iinfo(INTEGERS[spec.dtype])
            return rng.integers(info.min, info.max, spec.storage_shape, endpoint=True)
        numbers = rng.standard_normal(spec.storage_shape, DTYPES.get(spec.dtype, np.float32))
        if spec.name == "scale" and problem.accumulator == "i32":
            sums = 2**30 if problem.dtype == "i32" else 2**13 * math.sqrt(max(_terms(problem), 1))
            return numbers * (_REQUANTISED_SPREAD / sums)
        return np.asarray(numbers)

    return [as_operand(spec, draw(spec)) for spec in problem.operands]


def cast(numbers, dtype):
    """The promised cast: one rounding to nearest even, which saturates to integers and f8."""
    with np.errstate(invalid="ignore", over="ignore"):
        numbers = _clipped(numbers.astype(np.float64), dtype)
        if dtype in INTEGERS:
            numbers = np.nan_to_num(numbers)
        # Not by `astype` alone, which for ml_dtypes rounds twice: first to f32.
        step = _step(numbers, dtype)
        return (np.rint(numbers / step) * step).astype(NUMPY[dtype])


def run(kernel, *operands):
    """The kernel's result, written over NaN so that an element it skips or reads shows."""
    out = full(kernel.problem.result, np.nan)
    assert kernel(*operands, out=out) is out
    return out


def error_bound(problem):
    """The promised bound on ‖result − reference‖ / ‖reference‖, before the result's cast."""
    if problem.dtype == "f64":
        return 1e-13
    if problem.precision == "tf32":
        return 1e-3
    return 3e-5 if _terms(problem) > 1_000_000 else 1e-5


def assert_matches_reference(problem, operands, result):
    expected = convgen.reference(problem, *operands)
    assert result.shape == expected.shape
    dtype = problem.result.dtype
    assert result.dtype == NUMPY[dtype]
    if dtype in INTEGERS and problem.accumulator == "i32" and problem.epilogue.trivial:
        np.testing.assert_array_equal(result, _clipped(expected, dtype), str(problem))
        return
    if dtype == problem.accumulator != "i32":
        error = np.linalg.norm(result - expected)
    else:  # the cast may move each element half a step, and no further
        result = _clipped(as_f64(result), dtype)
        distance = abs(result - _clipped(expected, dtype))
        error = np.linalg.norm(np.maximum(distance - _step(result, dtype) / 2, 0))
    allowed = error_bound(problem) * _magnitude(problem, operands, expected)
    assert error <= allowed, f"off by {error:.3g}, where {allowed:.3g} is allowed: {problem}"


def check_kernel(kernel, seed=0):
    """Run a kernel on random operands, hold it to the reference, and return its result."""
    operands = random_operands(kernel.problem, seed)
    result = run(kernel, *operands)
    assert_matches_reference(kernel.problem, operands, result)
    return result


def check(problem, blueprint=None, *, target="cpu"):
    """Compile a problem, check its kernel, and return the artifact."""
    artifact = convgen.compile(problem, blueprint, target=target)
    check_kernel(artifact.load())
    return artifact


def _terms(problem):
    return problem.flops // (2 * max(problem.result.size, 1))


def _clipped(numbers, dtype):
    """Within the range of `dtype`. Where it overflows, infinity counts as one step past the end."""
    if dtype in INTEGERS:
        return np.clip(numbers, np.iinfo(NUMPY[dtype]).min, np.iinfo(NUMPY[dtype]).max)
    info = ml_dtypes.finfo(NUMPY[dtype])
    limit = float(info.max) if info.bits == 8 else 2.0**info.maxexp
    return np.clip(numbers, -limit, limit)


def _step(numbers, dtype):
    """The distance between the values of `dtype` around each number."""
    if dtype in INTEGERS:
        return 1
    info = ml_dtypes.finfo(NUMPY[dtype])
    _, exponent = np.frexp(np.maximum(abs(numbers), float(info.smallest_normal)))
    return np.ldexp(float(info.eps), exponent - 1)


def _magnitude(problem, operands, expected):
    """The norm that the error is relative to. The promise is about values before the activation."""
    norms = [np.linalg.norm(expected)]
    sums = expected
    if problem.epilogue.activation:
        linear = replace(problem, epilogue=replace(problem.epilogue, activation=None, extra=None))
        sums = convgen.reference(linear, *operands[: len(linear.operands)])
        norms.append(np.linalg.norm(sums))
    if np.count_nonzero(sums) < _FEW_SUMS and problem.accumulator != "i32":
        plain = retyped(
            problem, "f64", epilogue=convgen.Epilogue(), precision="full", input_zero_point=0
        )
        first, second = as_f64(operands[0]) - problem.input_zero_point, as_f64(operands[1])
        variance = convgen.reference(plain, first**2, second**2)
        norms.append(abs(problem.epilogue.alpha) * math.sqrt(variance.sum()))
    return max(norms)
