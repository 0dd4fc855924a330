"""One artifact for every batch or m up to a maximum."""

from dataclasses import replace

import iree.runtime as rt
import numpy as np
import pytest

import convgen
from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm
from tests.support.cpu import PASSES, check_thoroughly, compiled, layer_for
from tests.support.numbers import assert_matches_reference, random_operands

FUSED = Epilogue(beta=0.5, bias=True)
SMALL = Gemm(Dynamic(max=9), 5, 7, batch=2, a_layout="col", c_layout="col", epilogue=FUSED)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("method", "op"), PASSES)
def test_every_method_takes_any_batch(method, op):
    problem = replace(layer_for(method, op), batch=Dynamic(max=11))
    check_thoroughly(problem, Blueprint(method=method), extents=(0, 1, 3, 11))


@pytest.mark.parametrize("op", ["forward", "backward_weight"])
def test_an_image_may_be_smaller_than_a_tile(op):
    problem = Conv(batch=Dynamic(max=40), in_channels=24, out_channels=40, size=3, kernel=1, op=op)
    check_thoroughly(problem, Blueprint(tile=(4, 16, 1), split_k=2), extents=(0, 1, 2, 39))


@pytest.mark.parametrize(
    ("options", "blueprint"),
    [
        ({}, None),
        ({"a_layout": "col", "batch": 3}, Blueprint(split_k=2)),
        ({"c_layout": "col", "batch": 2}, Blueprint(split_k=3)),
    ],
)
def test_a_gemm_takes_any_m_in_every_layout(options, blueprint):
    problem = Gemm(Dynamic(max=300), 37, 50, epilogue=FUSED, **options)
    check_thoroughly(problem, blueprint, extents=(0, 1, 17, 300))


def test_strides_follow_an_m_that_is_shorter_than_a_vector():
    check_thoroughly(SMALL.at(Dynamic(max=3)), extents=(1, 2, 3))


def test_operands_must_agree_and_stay_within_the_maximum():
    kernel = compiled(SMALL).load()
    with pytest.raises(convgen.OperandError, match=r"a has shape \(2, 10, 7\).*max=9"):
        kernel(*random_operands(SMALL.at(10)))
    *others, _ = random_operands(SMALL.at(4))
    with pytest.raises(convgen.OperandError, match=r"residual has shape \(2, 3, 5\)"):
        kernel(*others, random_operands(SMALL.at(3))[-1])


def test_binding_an_operand_that_has_the_axis_fixes_it():
    operands = random_operands(SMALL.at(4))
    bound = compiled(SMALL).load().bind(a=operands[0])
    assert_matches_reference(SMALL, operands, bound(*operands[1:]))
    with pytest.raises(convgen.OperandError, match="residual has shape"):
        bound(*random_operands(SMALL.at(5))[1:])


def test_main_takes_any_extent_up_to_the_maximum():
    main = rt.load_vm_flatbuffer(compiled(SMALL).vmfb, driver="local-sync").main

    def call(extent):
        operands = random_operands(SMALL.at(extent))
        specs = zip(SMALL.operands, operands, strict=True)
        result = main(*(each.mT if spec.column_major else each for spec, each in specs))
        assert_matches_reference(SMALL, operands, np.array(result.to_host()).mT)

    call(2)
    call(9)
    with pytest.raises(ValueError, match="larger than max=9"):
        call(10)


@pytest.mark.parametrize(
    "options",
    [
        {"epilogue": FUSED},
        {"a_layout": "col", "b_layout": "col", "c_layout": "col"},
        {"dtype": ("u8", "i8"), "input_zero_point": 3},
    ],
    ids=["fused", "columns", "bytes"],
)
def test_a_gemm_takes_any_batch_n_and_k(options):
    sides = Dynamic(40, 9), Dynamic(70, 20), Dynamic(700, 30)
    problem = Gemm(*sides, batch=Dynamic(3), **options)
    calls = (40, 70, 700, 1), (7, 33, 5, 3), (1, 1, 1, 1), (3, 5, 0, 2), (3, 0, 4, 1), (2, 2, 2, 0)
    check_thoroughly(problem, extents=calls)
    assert problem.at(2, n=3, k=4, batch=5) == Gemm(2, 3, 4, batch=5, **options)


def test_the_operands_must_agree_on_k():
    kernel = compiled(Gemm(2, 3, Dynamic(9))).load()
    with pytest.raises(convgen.OperandError, match=r"b has shape \(5, 3\)"):
        kernel(np.ones((2, 4), np.float32), np.ones((5, 3), np.float32))
