"""The early stages are complete: stock IREE builds them, to the reference's answer."""

from dataclasses import replace

import pytest
from hypothesis import given

from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm
from convgen._frontends.linalg.writing import write_contraction, write_payload
from tests.support import stock_iree
from tests.support.cpu import compiled
from tests.support.numbers import assert_matches_reference, at_extents, random_operands, retyped
from tests.support.strategies import (
    ACTIVATIONS,
    EXPRESSIONS,
    FIELDS,
    LAYOUTS,
    MODES,
    OPS,
    examples,
    problems,
)

FUSED = Epilogue(alpha=0.3, beta=-0.5, scale=True, bias=True)
REQUANTISED = Epilogue(scale=True, bias=True, activation="relu", output_zero_point=3)


def layer(rank=2, **changes):
    geometry = {"size": (5, 6, 7)[:rank], "kernel": (3, 2, 1)[:rank], "stride": (2, 1, 3)[:rank]}
    geometry |= {"padding": ((1, 2), (0, -1), (1, 0))[:rank], "dilation": (1, 2, 1)[:rank]}
    return Conv(**{"batch": 2, "in_channels": 4, "out_channels": 8} | geometry | changes)


def check(problem, extent=None):
    linalg, sized = write_payload(problem), at_extents(problem, extent) if extent else problem
    folds = sum(each.repeats for each in problem._windows) if problem._folds_padding else 0
    assert len(linalg.splitlines()) < 60 + 20 * folds
    operands = random_operands(sized)
    for text in linalg, write_contraction(problem):
        result = stock_iree.answer(sized, stock_iree.build(text), operands)
        assert_matches_reference(sized, operands, result)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_90a"])
@pytest.mark.parametrize(
    "problem",
    [
        layer(op="backward_weight", layout="channels_first"),
        layer(op="backward_data", groups=2),
        layer(groups=4, out_channels=4, batch=Dynamic(3)),
        Gemm(Dynamic(9), 7, 40, batch=2, dtype="f16", b_layout="col"),
    ],
    ids=str,
)
def test_the_tiled_stage(problem, target):
    tiled = compiled(problem, Blueprint(split_k=2), target=target).ir("tiled")
    assert "scf.for " in tiled
    operands = random_operands(sized := at_extents(problem, 2) if problem._extents else problem)
    result = stock_iree.answer(sized, stock_iree.build(tiled), operands)
    assert_matches_reference(sized, operands, result)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("groups", "outputs"), [(1, 8), (2, 8), (4, 4), (4, 8)])
def test_every_pass_rank_layout_and_grouping(op, rank, layout, groups, outputs):
    check(layer(rank, op=op, layout=layout, groups=groups, out_channels=outputs))


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "epilogue", [*(replace(FUSED, activation=a) for a in ACTIVATIONS), *EXPRESSIONS], ids=str
)
def test_every_epilogue(epilogue):
    check(layer(epilogue=epilogue))


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "numerics",
    [
        *(
            {"dtype": each}
            for each in ("f64", "f16", "bf16", "f8e4m3", "f8e5m2", "i8", "u8", "i32")
        ),
        *({"dtype": ("f32", f"{each}/16")} for each in FIELDS),
        *({"out_dtype": each} for each in ("bf16", "f8e4m3", "i8", "i32")),
        {"dtype": ("u8", "i8"), "input_zero_point": 9, "out_dtype": "u8", "epilogue": REQUANTISED},
        {"dtype": ("u8", "f32"), "input_zero_point": 9},
        {"dtype": "i8", "out_dtype": "i8", "epilogue": Epilogue(output_zero_point=-7)},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "problem",
    [layer(), Gemm(5, 6, 40, batch=2, a_layout="col", c_layout="col")],
    ids=["conv", "gemm"],
)
def test_every_dtype(problem, numerics):
    check(retyped(problem, **{"dtype": "f32"} | numerics))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("op", OPS)
def test_a_dynamic_batch(op):
    check(layer(op=op, groups=2, batch=Dynamic(4)), extent=3)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("mode", ["zeros", *MODES])
@pytest.mark.parametrize("size", [(Dynamic(9, step=2), Dynamic(8)), (5, 6)], ids=str)
def test_every_padding_mode_at_a_fixed_or_a_dynamic_size(op, mode, size):
    check(layer(op=op, padding=((1, 2), (0, 3)), padding_mode=mode, size=size), (2, 5, 6))


@pytest.mark.long
@examples(100)
@given(problems(dtype="f32"))
def test_drawn_problems(problem):
    operands = random_operands(problem)
    result = stock_iree.answer(problem, stock_iree.build(write_payload(problem)), operands)
    assert_matches_reference(problem, operands, result)
