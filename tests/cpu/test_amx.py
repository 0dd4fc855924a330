"""Implicit GEMM on AMX. A host that lacks it runs the same loops with the instructions emulated."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convgen
from convgen import Blueprint, Dynamic, Gemm
from tests.support.cpu import LAYERS, check_thoroughly, runs_here
from tests.support.foreign import emulated
from tests.support.guards import guarded
from tests.support.numbers import assert_matches_reference, at_extents, random_operands, retyped
from tests.support.strategies import OPS, convs, examples, gemms

TARGET, MMA = "cpu:sapphirerapids", Blueprint(tile_kind="mma")
DTYPES = ["bf16", ("u8", "i8"), "i8"]
LAYER = replace(LAYERS["implicit_gemm"], batch=2, size=(13, 37))


def check(problem, blueprint=MMA, extents=()):
    if runs_here(TARGET):
        check_thoroughly(problem, blueprint, TARGET, extents)
        return
    kernel, _ = emulated(problem, TARGET, blueprint)
    for sized in [at_extents(problem, extent) for extent in extents] or [problem]:
        operands = random_operands(sized)
        for side in "before", "after":
            fenced = (guarded(*pair, side) for pair in zip(sized.operands, operands, strict=True))
            assert_matches_reference(sized, operands, np.asarray(kernel(*fenced)))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_pass(dtype, op):
    zero_point = 0 if dtype == "bf16" or op == "backward_weight" else 7
    check(retyped(LAYER, dtype, op=op, input_zero_point=zero_point))


def test_windows_that_are_read_in_place():
    check(retyped(LAYER, "bf16", in_channels=64, stride=1, size=(4, 70)))


def test_a_dynamic_count_of_rows():
    check(Gemm(Dynamic(70), 50, 200, dtype=("u8", "i8")), extents=(1, 33, 70))


@examples(6)
@given(convs() | gemms(), st.sampled_from(DTYPES), st.data())
def test_drawn_problems_and_tiles(problem, dtype, data):
    side, group = st.sampled_from([32, 16]), 2 if dtype == "bf16" else 4
    tile = st.tuples(side, side, st.integers(1, 16).map(lambda words: words * group))
    blueprint = replace(MMA, tile=data.draw(tile | st.none()), split_k=data.draw(st.integers(1, 3)))
    check(retyped(replace(problem, strict=False), dtype), blueprint)


@pytest.mark.parametrize(("dtype", "instruction"), [("bf16", "tdpbf16ps"), ("i8", "tdpb[us]{2}d")])
def test_a_large_product_gets_it_unasked(dtype, instruction):
    artifact = convgen.compile(Gemm(512, 512, 512, dtype=dtype), target=TARGET)
    assert artifact.blueprint.tile_kind == "mma"
    assert len(re.findall(instruction, artifact.ir("asm"))) >= 4


@pytest.mark.parametrize(
    ("problem", "blueprint", "target", "message"),
    [
        (Gemm(64, 64, 64), MMA, TARGET, "operands of bf16 or of bytes"),
        (Gemm(64, 64, 64, dtype="bf16"), MMA, "cpu:znver4", "a CPU with AMX"),
        (Gemm(64, 64, 64, dtype="bf16", strict=True), MMA, TARGET, "strict=True rules it out"),
        (Gemm(64, 64, 64, dtype="i8"), replace(MMA, tile=(8, 32, 64)), TARGET, "16 or 32"),
        (retyped(LAYER, "bf16"), replace(MMA, method="direct"), TARGET, "is for implicit GEMM"),
    ],
)
def test_refusals(problem, blueprint, target, message):
    with pytest.raises(convgen.BlueprintError, match=message):
        convgen.compile(problem, blueprint, target=target)
