import numpy as np
import pytest

from convgen import Epilogue, Gemm
from tests.support import pytorch
from tests.support.cpu import compiled
from tests.support.numbers import DTYPES, run
from tests.support.strategies import ACTIVATIONS

_MAGNITUDES = np.concatenate([np.linspace(0, 12, 3000), np.geomspace(1e-30, 1e30, 1000)])
POINTS = np.concatenate([_MAGNITUDES, -_MAGNITUDES])

pytestmark = [
    pytest.mark.parametrize("activation", ACTIVATIONS),
    pytest.mark.parametrize("dtype", DTYPES),
]


def activated(activation, dtype, x):
    """The kernel's and PyTorch's activation of `x`, which passes through a product with 1."""
    problem = Gemm(1, len(POINTS), 1, dtype=dtype, epilogue=Epilogue(activation=activation))
    operands = np.ones((1, 1), DTYPES[dtype]), np.resize(x, (1, len(POINTS))).astype(DTYPES[dtype])
    return run(compiled(problem).load(), *operands)[0], pytorch.answer(problem, *operands)[0]


def test_is_within_a_few_roundings(activation, dtype):
    result, expected = activated(activation, dtype, POINTS)
    # Where a negative tail vanishes, its error counts against the argument, up to 1.
    size = np.abs(expected) + np.minimum(np.abs(POINTS), 1)
    np.testing.assert_array_less(
        np.abs(result - expected), 4 * np.finfo(DTYPES[dtype]).eps * size + 1e-300
    )


def test_passes_nan_and_saturates_at_infinity(activation, dtype):
    result, _ = activated(activation, dtype, [np.nan, np.inf])
    assert np.isnan(result[0])
    assert result[1] == {"relu6": 6, "sigmoid": 1, "tanh": 1, "hardsigmoid": 1}.get(
        activation, np.inf
    )
