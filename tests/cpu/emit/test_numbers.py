"""The promises about numbers."""

from dataclasses import replace

import numpy as np
import pytest

import convgen
from convgen import Blueprint, Conv, Epilogue, Gemm
from tests.support.cpu import GEMM, LAYERS, compiled, each_sample
from tests.support.numbers import (
    assert_matches_reference,
    check,
    error_bound,
    full,
    random_operands,
    run,
)


@each_sample
def test_the_same_bits_on_every_run_and_thread_count(problem, blueprint):
    artifact, operands = compiled(problem, blueprint), random_operands(problem)
    alone = run(artifact.load(threads=1), *operands)
    assert_matches_reference(problem, operands, alone)
    for threads in 1, 2, 3, 7:
        kernel = artifact.load(threads=threads)
        for _ in range(5):
            np.testing.assert_array_equal(run(kernel, *operands), alone)


@each_sample
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_non_finite_input_spoils_only_its_windows(problem, blueprint, poison):
    operands = random_operands(problem)
    for where in 0, operands[0].size * 4 // 7, -1:
        operands[0].flat[where] = poison
    expected = convgen.reference(problem, *operands)
    result = run(compiled(problem, blueprint).load(), *operands)
    sound = np.isfinite(expected)
    assert sound.any()
    np.testing.assert_array_equal(result[~sound], expected[~sound])
    error = np.linalg.norm(result[sound] - expected[sound])
    assert error <= error_bound(problem) * np.linalg.norm(expected[sound])


@each_sample
def test_a_spoilt_call_leaves_nothing_behind(problem, blueprint):
    kernel, operands = compiled(problem, blueprint).load(), random_operands(problem)
    kernel(*(full(spec, np.nan) for spec in problem.operands))
    assert_matches_reference(problem, operands, run(kernel, *operands))


def _long_weight_gradient(method, **changes):
    layer = replace(LAYERS[method], op="backward_weight", batch=16, size=(128, 128), **changes)
    return pytest.param(layer, method, id=f"{method}-backward_weight")


_DEEP = Conv(batch=1, in_channels=4096, out_channels=16, size=(8, 8), kernel=3, padding=1)
LONG_REDUCTIONS = pytest.mark.parametrize(
    ("problem", "method"),
    [
        pytest.param(Gemm(5, 17, 900_000), None, id="gemm"),
        pytest.param(Gemm(5, 17, 900_000, strict=True), None, id="strict-gemm"),
        pytest.param(Gemm(1, 8, 3_000_000, b_layout="col"), None, id="matrix-vector"),
        pytest.param(_DEEP, "implicit_gemm", id="implicit_gemm-forward"),
        pytest.param(_DEEP, "direct", id="direct-forward"),
        pytest.param(_DEEP, "winograd", id="winograd-forward"),
        _long_weight_gradient("implicit_gemm", in_channels=8, out_channels=16, stride=1),
        _long_weight_gradient("winograd", in_channels=16, out_channels=16),
        _long_weight_gradient("depthwise", in_channels=16, out_channels=16, groups=16),
    ],
)


@LONG_REDUCTIONS
def test_long_reductions_do_not_drift(problem, method):
    kernel = check(problem, Blueprint(method=method)).load()
    for value in 0.1, 0.7, 1.3:
        operands = [full(spec, value) for spec in problem.operands]
        assert_matches_reference(problem, operands, run(kernel, *operands))


def test_winograd_meets_the_bound_where_it_is_inferred_in_3d():
    check(Conv(batch=1, in_channels=512, out_channels=64, size=(8, 12, 12), kernel=3, padding=1))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("op", ["forward", "backward_data"])
@pytest.mark.parametrize(
    "layer",
    [*LAYERS.values(), replace(_DEEP, in_channels=700, out_channels=600, size=(3, 3))],
    ids=[*LAYERS, "deep"],
)
def test_strict_gives_an_image_the_same_bits_in_any_batch(layer, op):
    many = replace(layer, op=op, batch=21, strict=True)
    x, w = random_operands(many)
    together = run(convgen.compile(many).load(), x, w)
    alone = run(convgen.compile(replace(many, batch=1)).load(), x[13:14], w)
    np.testing.assert_array_equal(alone, together[13:14])


@pytest.mark.parametrize("b_layout", ["row", "col"])
def test_strict_gives_a_row_the_same_bits_for_any_m(b_layout):
    many = Gemm(300, 70, 5000, b_layout=b_layout, strict=True)
    a, b = random_operands(many)
    together = run(convgen.compile(many).load(), a, b)
    for m in 1, 7:
        few = run(convgen.compile(replace(many, m=m)).load(), a[-m:], b)
        np.testing.assert_array_equal(few, together[-m:])


def test_denormals_take_no_slow_path_and_the_callers_mode_is_kept():
    """Hardware is slow only where it honours denormals, which would here give 7e-10."""
    kernel = compiled(replace(GEMM, epilogue=Epilogue())).load(threads=2)
    a, b = kernel.problem.operands
    assert not run(kernel, full(a, 1e30), full(b, 1e-42)).any()
    assert (full(b, 1e-42) * full(b, 2)).all()


@pytest.mark.large
def test_offsets_past_32_bits():
    problem = Conv(batch=1, in_channels=28, out_channels=12, size=(514, 514, 256), kernel=1)
    crop = replace(problem, size=(1, 514, 256))
    x, w = random_operands(crop)
    volume = np.empty(problem.operands[0].shape, np.float32)
    gains = np.linspace(1, 2, 514, dtype=np.float32)
    np.multiply(x, gains[:, None, None, None], out=volume)
    result = run(convgen.compile(problem).load(), volume, w)
    for depth in 0, 145, 291, 437, 513:  # those that hold each multiple of 2³¹ bytes, and the last
        plane = np.s_[:, depth : depth + 1]
        assert_matches_reference(crop, [volume[plane], w], result[plane])
    assert np.isfinite(result.sum())
