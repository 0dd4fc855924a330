"""Random operands, and the check of a kernel against `convgen.reference`."""

import math
from dataclasses import replace

import numpy as np

import convgen

DTYPES = {"f32": np.float32, "f64": np.float64}

# With fewer sums than this, all of them may cancel by chance and leave no norm to divide by.
_FEW_SUMS = 16


def laid_out(spec, stored):
    """An array in the storage shape, as the view that a kernel takes without a copy."""
    return stored.mT if spec.column_major else stored


def full(spec, value):
    return laid_out(spec, np.full(spec.storage_shape, value, DTYPES[spec.dtype]))


def random_operands(problem, seed=0):
    """Independent, standard normal operands."""
    rng = np.random.default_rng(seed)
    return [
        laid_out(spec, rng.standard_normal(spec.storage_shape, DTYPES[spec.dtype]))
        for spec in problem.operands
    ]


def run(kernel, *operands):
    """The kernel's result, written over NaN so that an element it skips or reads shows."""
    out = full(kernel.problem.result, np.nan)
    assert kernel(*operands, out=out) is out
    return out


def error_bound(problem):
    """The promised bound on ‖result − reference‖ / ‖reference‖."""
    if problem.dtype == "f64":
        return 1e-13
    if problem.precision == "tf32":
        return 1e-3
    terms = problem.flops // (2 * max(problem.result.size, 1))
    return 3e-5 if terms > 1_000_000 else 1e-5


def assert_matches_reference(problem, operands, result):
    expected = convgen.reference(problem, *operands)
    assert result.shape == expected.shape
    assert result.dtype == DTYPES[problem.result.dtype]
    error = np.linalg.norm(result - expected)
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


def _magnitude(problem, operands, expected):
    """The norm that the error is relative to. The promise is about values before the activation."""
    norms = [np.linalg.norm(expected)]
    sums = expected
    if problem.epilogue.activation:
        linear = replace(problem, epilogue=replace(problem.epilogue, activation=None))
        sums = convgen.reference(linear, *operands)
        norms.append(np.linalg.norm(sums))
    if np.count_nonzero(sums) < _FEW_SUMS:
        plain = replace(problem, epilogue=convgen.Epilogue())
        variance = convgen.reference(plain, *map(np.square, operands[:2]))
        norms.append(abs(problem.epilogue.alpha) * math.sqrt(variance.sum()))
    return max(norms)
