"""The direct method on the filters of images and sounds: stencils, and long strided windows."""

import numpy as np
import pytest

import convgen
from convgen import Blueprint, Conv, Dynamic, Epilogue
from convgen._codegen.cpu.methods.direct.stencil import StencilStep
from convgen._codegen.cpu.planner import plan
from tests.support.cpu import check_thoroughly
from tests.support.numbers import random_operands

DIRECT = Blueprint(method="direct")


def photograph(channels=3, **more):
    own = {"in_channels": channels, "out_channels": channels, "groups": channels}
    return Conv(**{"batch": 2, "size": (37, 61), "kernel": 5, "padding": 2} | own | more)


STENCILS = {
    "interleaved": photograph(epilogue=Epilogue(bias=True, activation="relu")),
    "planar": photograph(20, layout="channels_first", kernel=3, padding=(0, 1)),
    "gradient": photograph(op="backward_data", dilation=(2, 1)),
    "bytes": photograph(dtype=("u8", "f32"), padding_mode="reflect", stride=(2, 1)),
    "volume": photograph(1, size=(5, 9, 33), kernel=3),
}


@pytest.mark.parametrize("problem", STENCILS.values(), ids=STENCILS)
def test_stencils(problem):
    assert any(
        isinstance(s, StencilStep) for s in plan(problem, DIRECT, convgen.Target("cpu")).steps
    )
    check_thoroughly(problem, DIRECT)


def test_a_stencil_of_any_size():
    problem = photograph(size=(Dynamic(50), Dynamic(90)))
    check_thoroughly(problem, DIRECT, extents=[(2, 1, 1), (2, 9, 17), (2, 50, 90)])


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(1025, 3, 1), (7, 4, 2), (2, 5, 1)])
def test_a_strided_filter_keeps_a_nan_to_the_windows_that_meet_it(taps, stride, dilation):
    window = {"kernel": taps, "stride": stride, "dilation": dilation}
    problem = Conv(in_channels=1, out_channels=2, size=4001, **window)
    check_thoroughly(problem, DIRECT)
    sound, weight = random_operands(problem)
    sound[0, 2000] = np.nan
    result = convgen.compile(problem, DIRECT).load()(sound, weight)
    np.testing.assert_array_equal(
        np.isnan(result), np.isnan(convgen.reference(problem, sound, weight))
    )


def narrow(**more):
    return Conv(**{"batch": 2, "in_channels": 32, "out_channels": 1, "size": (13, 21)} | more)


DOTS = {
    "padded": narrow(kernel=3, padding=1, epilogue=Epilogue(bias=True, activation="relu")),
    "groups": narrow(out_channels=6, groups=2, kernel=(2, 3), stride=2, dilation=(1, 2)),
    "phases": narrow(in_channels=1, out_channels=16, kernel=5, stride=2, op="backward_data"),
    "reflected": narrow(
        in_channels=3,
        out_channels=16,
        kernel=3,
        padding=1,
        padding_mode="reflect",
        op="backward_data",
    ),
    "sound": narrow(size=300, kernel=7, padding=3, dtype="bf16", layout="channels_first"),
    "bytes": narrow(size=(3, 4, 9), kernel=3, padding=1, dtype=("u8", "i8")),
}


@pytest.mark.parametrize("problem", DOTS.values(), ids=DOTS)
def test_dot_products(problem):
    lanes = plan(problem, DIRECT, convgen.Target("cpu")).steps[-1].machine.lanes
    check_thoroughly(problem, Blueprint(method="direct", tile=(lanes, 1, lanes)))


def test_dot_products_of_any_size():
    problem = narrow(size=(Dynamic(50), Dynamic(90)), kernel=3, padding=1)
    assert convgen.compile(problem, DIRECT).blueprint.tile[1] == 1
    check_thoroughly(problem, DIRECT, extents=[(2, 1, 1), (2, 9, 17), (2, 50, 90)])
