import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

import convgen
from convgen import Conv, Gemm, OperandError
from tests.support import pytorch
from tests.support.numbers import random_operands
from tests.support.strategies import examples, problems


@examples(150)
@given(problems())
def test_agrees_with_pytorch(problem):
    operands = random_operands(problem)
    expected = pytorch.answer(problem, *operands)
    np.testing.assert_allclose(
        convgen.reference(problem, *operands), expected, rtol=1e-11, atol=1e-11, strict=True
    )


@pytest.mark.parametrize(
    ("size", "geometry"),
    [
        ((7,), {"stride": 3, "padding": 2, "output_padding": 2}),
        ((5, 4), {"stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2), "groups": 2}),
        ((5, 4), {"dilation": 3, "output_padding": 2}),
        ((3, 1, 4), {"stride": 2, "padding": 1}),
    ],
)
def test_transposed_is_pytorchs(size, geometry):
    problem = Conv.transposed(
        batch=2,
        in_channels=4,
        out_channels=6,
        size=size,
        kernel=3,
        layout="channels_first",
        **geometry,
    )
    x, w = (array.astype(np.float64) for array in random_operands(problem))
    assert x.shape == (2, 4, *size)
    convolve = getattr(F, f"conv_transpose{len(size)}d")
    expected = convolve(torch.from_numpy(x), torch.from_numpy(w), **geometry).numpy()
    np.testing.assert_allclose(convgen.reference(problem, x, w), expected, atol=1e-12, strict=True)


def test_refuses_operands_that_do_not_fit():
    with pytest.raises(OperandError, match="takes a, b"):
        convgen.reference(Gemm(2, 3, 4), np.ones((2, 4)))
    with pytest.raises(OperandError, match=r"b has shape \(3, 4\) and must have \(4, 3\)"):
        convgen.reference(Gemm(2, 3, 4), np.ones((2, 4)), np.ones((3, 4)))
