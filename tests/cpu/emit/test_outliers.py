"""Winograd keeps a no-data value, or any other outlier, out of the windows that do not hold it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convgen
from convgen import Blueprint, Conv, Dynamic, Epilogue
from tests.support import cpu
from tests.support.numbers import at_extents, random_operands
from tests.support.strategies import OPS

IMAGE = Conv(in_channels=12, out_channels=20, size=(30, 29), kernel=3, padding=1)
LAYERS = {
    "plain": (IMAGE, {}),
    "data gradient": (replace(IMAGE, op="backward_data"), {}),
    "channels first": (replace(IMAGE, layout="channels_first"), {}),
    "split, in blocks": (
        replace(IMAGE, in_channels=100),
        {"split_k": 2, "tile": (4, 16, 1), "partition": (2, 1, 16)},
    ),
    "taps of zero": (replace(IMAGE, stride=2), {"winograd": (4, 4)}),
    "transposed": (
        Conv.transposed(batch=1, in_channels=8, out_channels=8, size=(15, 14), kernel=4, stride=2),
        {},
    ),
    "a long filter": (Conv(in_channels=1, out_channels=4, size=700, kernel=13), {}),
    "a volume": (replace(IMAGE, size=(9, 10, 9), kernel=3, stride=1, padding=1, dilation=1), {}),
    "dynamic": (replace(IMAGE, size=(Dynamic(30), Dynamic(29)), padding_mode="reflect"), {}),
    "f64": (replace(IMAGE, dtype="f64", accumulator=None, out_dtype=None), {}),
}


def assert_follows_its_windows(problem, x, w, result):
    """The bound is a hair tighter than the promise, as it counts only the weights that are met."""
    wide = replace(problem, dtype="f64", accumulator=None, out_dtype=None, epilogue=Epilogue())
    x, w = x.astype(float), w.astype(float)
    windows = convgen.reference(wide, x * x, np.ones_like(w))
    filters = convgen.reference(wide, np.ones_like(x), w * w)
    errors = abs(result - convgen.reference(wide, x, w))
    np.testing.assert_array_less(errors, 1e-4 * np.sqrt(windows * filters) + 1e-300)


def with_holes(x, value, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, x.dtype.type(value), x)


@pytest.mark.parametrize("hole", [1e20, -9999, 65535, 3e38])
def test_a_hole_in_a_raster_moves_no_other_pixel(hole):
    draw = np.random.default_rng(0)
    x, w = draw.random((128, 128, 12), "f4"), draw.standard_normal((12, 3, 3, 12), "f4")
    whole = convgen.conv(x, w, padding=1)
    assert not np.array_equal(whole, convgen.conv(x, w, padding=1, strict=True))  # it is Winograd
    x[61, 62] = hole
    moved = abs(convgen.conv(x, w, padding=1) - whole)
    moved[60:63, 61:64] = 0
    assert moved.max() < 1e-4


@pytest.mark.parametrize("name", LAYERS)
def test_each_error_follows_its_own_window(name):
    problem, fields = LAYERS[name]
    kernel = convgen.compile(problem, Blueprint(method="winograd", **fields)).load()
    problem = at_extents(problem, (1, 22, 19)) if name == "dynamic" else problem
    x, w = random_operands(problem)
    share = 60 / x.size
    images = [with_holes(x, value, share) for value in (30, 300, 3e3, -9999, 1e20)]
    images += [with_holes(x * scale, 1e8 * scale, share) for scale in (1e-15, 1e-28, 1e19)]
    images += [with_holes(with_holes(x, 0, 0.995, seed=1), 1e20, share / 4), x * 0]
    for image in images:
        assert_follows_its_windows(problem, image, w, kernel(image, w))
    np.testing.assert_array_equal(kernel.bind(weight=w)(images[4]), kernel(images[4], w))


@settings(max_examples=max(4, settings().max_examples // 3))
@given(st.data())
def test_drawn_layers(data):
    layers = cpu.convs_for("winograd", op=st.sampled_from(OPS[:2]), epilogue=st.just(Epilogue()))
    problem = data.draw(layers.filter(lambda conv: cpu.takes("winograd", conv)))
    kernel = convgen.compile(problem, data.draw(cpu.blueprints("winograd", problem))).load()
    x, w = random_operands(problem)
    for value in 1e3, 1e12:
        image = with_holes(x, value, 3 / max(x.size, 1))
        assert_follows_its_windows(problem, image, w, kernel(image, w))


@pytest.mark.parametrize(
    ("kernel", "winograd"), [(3, (2, 2)), (3, (3, 3)), (3, (4, 4)), (3, (1, 4)), (5, (2, 2))]
)
def test_infinity_times_a_weight_of_zero_is_nan(kernel, winograd):
    problem = convgen.Conv(in_channels=4, out_channels=64, size=(24, 24), kernel=kernel)
    draw = np.random.default_rng(0)
    x, w = (draw.standard_normal(spec.shape, np.float32) for spec in problem.operands)
    w *= draw.random(w.shape) < 0.6
    layer = convgen.compile(problem, convgen.Blueprint(winograd=winograd)).load().bind(weight=w)
    x[0, 11, 12, 2] = np.inf
    with np.errstate(invalid="ignore"):
        expected = convgen.reference(problem, x, w)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(layer(x), expected, atol=1e-3)
