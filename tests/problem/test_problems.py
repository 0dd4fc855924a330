import dataclasses
import re

import numpy as np
import pytest
import torch
from hypothesis import given

import convgen
from convgen import Conv, Epilogue, Gemm, ProblemError
from tests.support.strategies import problems

LAYER = {"batch": 2, "in_channels": 4, "out_channels": 6, "size": (9, 8), "kernel": 3}


def conv(**changes):
    return Conv(**LAYER | changes)


def shapes(problem):
    return {spec.name: spec.shape for spec in (*problem.operands, problem.result)}


@given(problems())
def test_repr_can_be_pasted_back(problem):
    pasted = eval(repr(problem), vars(convgen).copy())
    assert pasted == problem
    assert hash(pasted) == hash(problem)


def test_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        conv().batch = 3


@pytest.mark.parametrize(
    ("changes", "padding", "out_size"),
    [
        ({"padding": "valid"}, ((0, 0), (0, 0)), (7, 6)),
        ({"padding": "same", "stride": 2}, ((1, 1), (0, 1)), (5, 4)),
        ({"padding": "same", "kernel": 4, "dilation": (1, 2)}, ((1, 2), (3, 3)), (9, 8)),
        ({"padding": (1, (0, 5))}, ((1, 1), (0, 5)), (9, 11)),
        ({"padding": -2}, ((-2, -2), (-2, -2)), (3, 2)),
    ],
)
def test_padding(changes, padding, out_size):
    assert (conv(**changes).padding, conv(**changes).out_size) == (padding, out_size)


def test_operands_of_each_pass_and_layout():
    x, w, y = (2, 9, 8, 4), (6, 3, 3, 2), (2, 7, 6, 6)
    assert shapes(conv(groups=2)) == {"input": x, "weight": w, "output": y}
    data, weight = (conv(groups=2, op=op) for op in ("backward_data", "backward_weight"))
    assert shapes(data) == {"grad_output": y, "weight": w, "grad_input": x}
    assert shapes(weight) == {"input": x, "grad_output": y, "grad_weight": w}
    first = conv(groups=2, layout="channels_first")
    assert list(shapes(first).values()) == [(2, 4, 9, 8), (6, 2, 3, 3), (2, 6, 7, 6)]


def test_an_epilogue_adds_operands_in_order():
    gemm = Gemm(2, 3, 4, batch=5, a_layout="col", epilogue=Epilogue(beta=1, scale=True, bias=True))
    assert [(spec.name, spec.shape) for spec in gemm.operands] == [
        ("a", (5, 2, 4)),
        ("b", (5, 4, 3)),
        ("scale", (3,)),
        ("bias", (3,)),
        ("residual", (5, 2, 3)),
    ]


def test_flops():
    assert conv(groups=2).flops == 2 * (2 * 7 * 6 * 6) * (3 * 3 * 2)
    assert Gemm(2, 3, 4, batch=5).flops == 2 * 5 * 2 * 3 * 4


@pytest.mark.parametrize("dtype", ["f64", np.float64, np.dtype("float64"), torch.float64])
def test_dtype_spellings(dtype):
    assert Gemm(1, 1, 1, dtype=dtype).result.dtype == "f64"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": -1}, "batch=-1 must be at least 0"),
        ({"batch": 2.0}, "batch=2.0 must be an integer"),
        ({"batch": True}, "batch=True must be an integer"),
        ({"size": (4, 4, 4, 4)}, "size=(4, 4, 4, 4) must have 1, 2 or 3 axes"),
        ({"size": (2**20, 2**30)}, "input would have shape"),
        ({"kernel": (3, 3, 3)}, "kernel=(3, 3, 3) must be a tuple of length 2"),
        ({"kernel": 9}, "kernel=9 with dilation=1 spans 9 elements, but size=8"),
        ({"stride": (1, 0)}, "stride[1]=0 must be at least 1"),
        ({"dilation": 0}, "dilation=0 must be at least 1"),
        ({"padding": "most"}, "padding='most' must be one of 'valid', 'same'"),
        ({"padding": (1, 1, 1, 1)}, "padding=(1, 1, 1, 1) must have one entry per axis"),
        ({"groups": 4}, "out_channels=6 must be a multiple of groups=4"),
        ({"op": "backward"}, "op='backward' must be one of"),
        ({"layout": "nhwc"}, "layout='nhwc' must be one of"),
        ({"dtype": "complex64"}, "dtype='complex64' is not supported"),
        ({"input_zero_point": 3}, "input_zero_point=3 must be 0"),
        ({"precision": "tf32", "strict": True}, "strict=True rules out precision='tf32'"),
        ({"epilogue": "relu"}, "epilogue='relu' must be an Epilogue"),
        ({"op": "backward_weight", "epilogue": Epilogue(bias=True)}, "takes alpha and beta only"),
    ],
)
def test_a_bad_convolution_is_refused_by_name(changes, message):
    with pytest.raises(ProblemError, match=re.escape(message)):
        conv(**changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gemm(1, 2, -3), "k=-3 must be at least 0"),
        (lambda: Gemm(1, 2, 3, b_layout="T"), "b_layout='T' must be one of 'row', 'col'"),
        (lambda: Epilogue(alpha=float("nan")), "alpha=nan must be a finite number"),
        (lambda: Epilogue(bias=1), "bias=1 must be True or False"),
        (lambda: Epilogue(activation="swish"), "activation='swish' must be one of"),
        (lambda: Conv.transposed(**LAYER, output_padding=1), "output_padding=1 must be below"),
        (lambda: convgen.compile("conv"), "problem='conv' must be a Conv or a Gemm"),
    ],
)
def test_other_bad_problems_are_refused_by_name(make, message):
    with pytest.raises(ProblemError, match=re.escape(message)):
        make()
