"""Every dtype on the CPU, against the reference on the same rounded operands."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convgen
from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm
from convgen._codegen.cpu.planner import plan
from tests.support.cpu import LAYERS, check_thoroughly, compiled, convs_for, runs_here
from tests.support.foreign import emulated
from tests.support.numbers import (
    INTEGERS,
    NARROW_FLOATS,
    NUMPY,
    assert_matches_reference,
    check_kernel,
    full,
    retyped,
)
from tests.support.strategies import FIELDS, OPS, examples, gemms, in_any_dtype, problems

TARGETS = [name for name in ("cpu", "cpu:x86-64-v3", "cpu:x86-64") if runs_here(name)]
REQUANTISED = Epilogue(scale=True, bias=True, activation="relu", output_zero_point=5)
# With more terms than f32 adds exactly.
LAYER = replace(LAYERS["implicit_gemm"], batch=2, size=(13, 12))


@examples(6)
@given(in_any_dtype(problems() | convs_for("depthwise")), st.sampled_from(TARGETS))
def test_any_problem_in_any_dtype(problem, target):
    check_thoroughly(problem, target=target)


@examples(5)
@given(in_any_dtype(gemms(m=st.sampled_from([1, 3]), k=st.integers(16, 1500), b_layout="col")))
def test_a_few_vectors_in_any_dtype(problem):
    check_thoroughly(replace(problem, a_layout="row"), Blueprint(method="direct"))


@pytest.mark.parametrize(
    ("op", "dtype", "zero_point"),
    [("forward", ("u8", "i8"), 201), ("backward_data", "i8", -9), ("backward_weight", "u8", 0)],
)
@pytest.mark.parametrize("target", TARGETS[:2])
def test_words_of_bytes_with_a_zero_point(op, dtype, zero_point, target):
    problem = retyped(LAYER, dtype, op=op, in_channels=43, input_zero_point=zero_point)
    check_thoroughly(problem, Blueprint(tile=(4, 16, 4), split_k=2), target)


@pytest.mark.parametrize("method", ["implicit_gemm", "depthwise", "direct"])
def test_quantised_inference_counts_padding_as_the_zero_point(method):
    options = {"out_dtype": "u8", "input_zero_point": 130, "epilogue": REQUANTISED}
    check_thoroughly(retyped(LAYERS[method], ("u8", "i8"), **options), Blueprint(method=method))


@pytest.mark.parametrize(
    ("target", "dtype", "op", "function"),
    [
        *(("cpu:znver4", "bf16", op, "dot_bf16_bf16") for op in OPS),
        ("cpu:alderlake", "i8", "forward", "dot_u8_i8"),
        ("cpu:neoverse-v1", ("u8", "i8"), "forward", "dot_i8_i8"),
        ("cpu:neoverse-v1", "u8", "backward_data", "dot_u8_u8"),
    ],
)
def test_the_kernels_of_other_cpus_with_their_instruction_emulated(target, dtype, op, function):
    problem = retyped(LAYER, dtype, op=op, input_zero_point=0 if dtype == "bf16" else 7)
    kernel, called = emulated(problem, target, Blueprint(method="implicit_gemm"))
    assert called == function
    check_kernel(kernel)


@pytest.mark.parametrize("target", [*TARGETS[:2], *filter(runs_here, ["cpu:alderlake"])])
@pytest.mark.parametrize("dtype", [*INTEGERS, ("u8", "i8")], ids=str)
def test_integers_are_exact_at_their_extremes(dtype, target):
    problem = Gemm(5, 19, 70_000, dtype=dtype)  # enough to wrap
    kernel = convgen.compile(problem, Blueprint(method="implicit_gemm"), target=target).load()
    first, second = (np.iinfo(NUMPY[spec.dtype]) for spec in problem.operands)
    for a in first.min, first.max:
        for b in second.min, second.max:
            operands = [full(*pair) for pair in zip(problem.operands, (a, b), strict=True)]
            assert_matches_reference(problem, operands, kernel(*operands))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_value_of_a_narrow_float_is_read_exactly(dtype):
    info = ml_dtypes.finfo(NUMPY[dtype])
    values = np.arange(2**info.bits).astype(f"u{max(1, info.bits // 8)}").view(NUMPY[dtype])
    problem = Gemm(1, values.size, 1, dtype=dtype, out_dtype="f32")
    (result,) = compiled(problem).load()(np.ones((1, 1), NUMPY[dtype]), values[None])
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
        expected[abs(expected) < np.finfo(np.float32).tiny] = 0
    np.testing.assert_array_equal(result, expected)


def test_bf16_sums_do_not_stall():
    problem = Gemm(3, 17, 1600, dtype="bf16")
    assert (compiled(problem).load()(*(full(spec, 1) for spec in problem.operands)) == 1600).all()


@pytest.mark.parametrize(("field", "k"), list(zip(FIELDS, [1024, 1000, 333, 528], strict=True)))
def test_packed_weights_stay_packed(field, k):
    problem = Gemm(Dynamic(max=40), 50, k, dtype=("f32", f"{field}/32"))
    check_thoroughly(problem, extents=(1, 40))
    assert "packed" not in compiled(problem)._source.build.info.launch["workspaces"]


def test_a_dynamic_batch_of_half_bytes():
    conv = Conv(batch=Dynamic(max=5), in_channels=3, out_channels=5, size=7, kernel=3, padding=1)
    check_thoroughly(retyped(conv, "f4e2m1"), extents=(1, 2, 5))


@pytest.mark.parametrize("dtype", ["i8", ("f32", "nf4/32")], ids=str)
def test_winograd_is_refused_where_it_would_round_or_unpack(dtype):
    with pytest.raises(convgen.BlueprintError, match=r"exact|packed weights"):
        convgen.compile(retyped(LAYERS["winograd"], dtype), Blueprint(method="winograd"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "zero_point"), [(("u8", "i8"), 130), ("i8", -9), ("u8", 3)])
def test_a_depthwise_layer_of_bytes_takes_words_of_taps(dtype, zero_point, target):
    options = {"out_dtype": "u8", "input_zero_point": zero_point, "epilogue": REQUANTISED}
    problem = retyped(replace(LAYERS["depthwise"], size=(6, 7), stride=(1, 2)), dtype, **options)
    assert compiled(problem, target=target).blueprint.tile[::2] in ((1, 2), (1, 4))
    check_thoroughly(problem, target=target)


@pytest.mark.parametrize("target", ["cpu:znver4", "cpu:alderlake", "cpu:sapphirerapids"])
@pytest.mark.parametrize(
    "layer",
    [
        replace(LAYERS["depthwise"], size=(6, 7), kernel=(3, 5), padding=2),
        replace(LAYERS["direct"], size=(9, 80)),
        replace(LAYERS["direct"], size=(9, 80), padding=0),
    ],
    ids=["depthwise", "stem", "unpadded stem"],
)
def test_bytes_are_read_in_place_by_the_dot_instructions_of_other_cpus(layer, target):
    problem = retyped(layer, ("u8", "i8"), input_zero_point=7)
    kind = "mma" if "sapphire" in target and layer.groups == 1 else None
    step = plan(problem, asked := Blueprint(tile_kind=kind), convgen.Target(target)).steps[-1]
    assert step.name == "dot forward" if layer.groups > 1 else step.window_run
    check_kernel(emulated(problem, target, asked)[0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("out_dtype", ["u8", "i8"])
def test_bytes_round_to_even_and_saturate(out_dtype, target):
    values = np.float32([*np.arange(-301, 301) / 2, -0.25, 1e7, -1e7, 2e7, -2e7, 3e38, -3e38])
    values = np.append(values, np.float32([np.inf, -np.inf, np.nan] * 11))[None, :640]
    kernel = compiled(Gemm(1, values.size, 1, out_dtype=out_dtype), target=target).load()
    limits = np.iinfo(NUMPY[out_dtype])
    expected = np.clip(np.rint(np.nan_to_num(values)), limits.min, limits.max)
    np.testing.assert_array_equal(kernel(np.ones((1, 1), np.float32), values), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_every_cpu_rounds_to_whole_numbers(dtype, target):
    large = [2.0**n + half for n in (22, 23, 51, 52) for half in (0.5, 1, 1.5)]
    values = np.array([[*np.arange(-9, 9) / 2, 0.49, *large, -1e30, np.inf, np.nan]], NUMPY[dtype])
    problem = Gemm(1, values.size, 1, dtype=dtype, epilogue=Epilogue(activation="rint(y)"))
    result = compiled(problem, target=target).load()(np.ones((1, 1), NUMPY[dtype]), values)
    np.testing.assert_array_equal(result, np.rint(values))
