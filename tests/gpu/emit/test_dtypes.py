"""Every dtype on Vulkan: decoded in the fill, and encoded on the way out."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convgen
from convgen import Conv, Epilogue, Gemm
from tests.gpu.strategies import has_few_phases, legal_blueprints
from tests.gpu.tools import check_on_vulkan, validated
from tests.support.numbers import INTEGERS, NARROW_FLOATS, NUMPY, as_f64, cast, full
from tests.support.strategies import FIELDS, OPS, convs, examples, in_any_dtype, problems

pytestmark = pytest.mark.usefixtures("vulkan")

REQUANTISE = Epilogue(scale=True, bias=True, activation="relu", output_zero_point=11)


def layer(groups=1, channels=8, **fields):
    window = {"size": (6, 7), "kernel": 3, "padding": 1}
    shape = {"in_channels": channels, "out_channels": channels, "groups": groups}
    return Conv(batch=2, **window, **shape, **fields)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_value_of_a_narrow_float_passes_through(dtype):
    """Those of bf16 that are denormal in f32 too may be flushed."""
    info = ml_dtypes.finfo(NUMPY[dtype])
    every = np.arange(2**info.bits).astype(f"u{info.dtype.itemsize}").view(NUMPY[dtype])
    problem = Gemm(1, every.size, 1, dtype=dtype, out_dtype="f32")
    result = validated(problem).load()(full(problem.operands[0], 1), every[None])[0]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, as_f64(every), rtol=0, atol=2.0**-126)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3", "f8e5m2", *INTEGERS])
def test_results_round_to_even_and_saturate(dtype):
    halves = np.arange(-300, 300) / 2
    extremes = [np.inf, -np.inf, np.nan, 3e38, -3e38, 65520, 65519, 464, 61440, 2049, 2**-10, 1e-7]
    numbers = np.float32([*halves, *extremes])
    kernel = validated(Gemm(1, numbers.size, 1, out_dtype=dtype)).load()
    result = kernel(np.ones((1, 1), np.float32), numbers[None])[0]
    np.testing.assert_array_equal(as_f64(result), as_f64(cast(numbers, dtype)))


@pytest.mark.parametrize(
    ("dtype", "zero_point"), [("i8", 127), ("u8", 0), (("u8", "i8"), 255), ("i32", 0)], ids=str
)
def test_integers_are_exact_at_the_ends_of_their_range(dtype, zero_point):
    problem = layer(dtype=dtype, input_zero_point=zero_point)
    kernel, rng = validated(problem).load(), np.random.default_rng(0)
    ends = [(spec, np.iinfo(NUMPY[spec.dtype])) for spec in problem.operands]
    operands = [rng.choice([e.min, e.max], spec.shape).astype(e.dtype) for spec, e in ends]
    np.testing.assert_array_equal(kernel(*operands), convgen.reference(problem, *operands))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(("op", "dtype"), list(zip(OPS, ["f4e2m1", "f16", "bf16"], strict=True)))
def test_each_pass(op, dtype, groups):
    check_on_vulkan(layer(groups, op=op, dtype=dtype, epilogue=Epilogue(beta=0.5)))


@pytest.mark.parametrize("groups", [1, 8])
def test_requantising_pads_with_the_zero_point(groups):
    dtypes = {"dtype": ("u8", "i8"), "out_dtype": "u8", "input_zero_point": 131}
    check_on_vulkan(layer(groups, epilogue=REQUANTISE, **dtypes))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "problem",
    [
        Gemm(5, 9, 96, dtype=("f32", f"{FIELDS[0]}/32")),
        Gemm(5, 9, 37, batch=2, dtype=("f16", f"{FIELDS[1]}/16")),
        layer(dtype=("bf16", f"{FIELDS[2]}/32")),
        layer(8, dtype=("f32", f"{FIELDS[3]}/16")),
    ],
    ids=FIELDS,
)
def test_packed_weights(problem):
    check_on_vulkan(problem)


def test_a_long_sum_of_bf16_ones_is_not_held_in_bf16():
    problem = Gemm(4, 4, 1600, dtype="bf16")
    assert (validated(problem).load()(*(full(s, 1) for s in problem.operands)) == 1600).all()


@examples(3)
@given(in_any_dtype(problems().filter(has_few_phases)), st.data())
def test_any_dtype_with_any_legal_blueprint(problem, data):
    check_on_vulkan(problem, data.draw(legal_blueprints(problem, convgen.Target("vulkan"))))


@examples(2)
@given(in_any_dtype(convs(multiplier=st.sampled_from([1, 2])).filter(has_few_phases)))
def test_any_dtype_depthwise(problem):
    check_on_vulkan(problem)
