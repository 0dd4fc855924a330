"""Cases that other libraries got wrong. Each stands for a kind of fault, on any target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convgen import Conv, Epilogue, Gemm
from tests.support.numbers import assert_matches_reference, full, random_operands, run


@dataclass(frozen=True)
class KnownCase:
    name: str
    problem: Conv | Gemm
    # The value of every operand's elements, or None for random ones.
    fill: float | None = None
    # What must be true of the result, beyond matching the reference.
    holds: Callable[[np.ndarray], bool] | None = None

    def check(self, kernel):
        if self.fill is None:
            operands = random_operands(self.problem)
        else:
            operands = [full(spec, self.fill) for spec in self.problem.operands]
        result = run(kernel, *operands)
        assert_matches_reference(self.problem, operands, result)
        assert self.holds is None or self.holds(result)

    def __str__(self):
        return self.name


def _depthwise(channels, **arguments):
    return Conv(in_channels=channels, out_channels=channels, groups=channels, **arguments)


def _dense(batch=2, **arguments):
    return Conv(batch=batch, in_channels=3, out_channels=5, **arguments)


_HALVING = {"kernel": 3, "stride": 2, "padding": 1}

KNOWN_CASES = (
    KnownCase(
        "weight_gradient_of_one_channel_groups",
        _depthwise(24, batch=1, size=(6, 6), **_HALVING, op="backward_weight"),
        fill=1.0,
        holds=lambda dw: (dw[..., 0] == [[4, 6, 6], [6, 9, 9], [6, 9, 9]]).all(),
    ),
    KnownCase(
        "data_gradient_past_the_last_window",
        _dense(size=19, kernel=4, stride=4, op="backward_data"),
        holds=lambda dx: dx.shape[1] == 19 and not dx[:, -3:].any(),
    ),
    KnownCase(
        "dilated_output_size",
        _dense(size=8, kernel=3, dilation=2),
        holds=lambda y: y.shape[1] == 4,
    ),
    KnownCase(
        "dilated_single_tap",
        _dense(size=1, kernel=1, dilation=3),
        holds=lambda y: y.shape[1] == 1,
    ),
    KnownCase(
        "data_gradient_of_misaligned_channels",
        Conv(
            batch=1,
            in_channels=90,
            out_channels=45,
            size=(7, 7),
            kernel=2,
            stride=2,
            padding=1,
            op="backward_data",
        ),
    ),
    KnownCase(
        "channels_first_depthwise_with_bias",
        _depthwise(
            256,
            batch=1,
            size=(112, 112),
            **_HALVING,
            layout="channels_first",
            epilogue=Epilogue(bias=True),
        ),
    ),
    KnownCase("long_sum_of_ones", Gemm(16, 16, 1600), fill=1.0, holds=lambda c: (c == 1600).all()),
    KnownCase(
        "empty_reduction_through_the_epilogue",
        Gemm(16, 16, 0, epilogue=Epilogue(beta=2.0, bias=True)),
        fill=1.0,
        holds=lambda c: (c == 3).all(),
    ),
    KnownCase("empty_batch", _dense(0, size=(6, 6), kernel=3), holds=lambda y: y.size == 0),
    KnownCase(
        "weight_gradient_of_an_empty_batch",
        _dense(0, size=(6, 6), kernel=3, op="backward_weight"),
        holds=lambda dw: dw.size > 0 and not dw.any(),
    ),
    KnownCase(
        "poisoned_output_with_beta_zero",
        Gemm(17, 19, 23, epilogue=Epilogue(alpha=0.5, beta=0.0)),
        holds=lambda c: np.isfinite(c).all(),
    ),
    KnownCase(
        "data_gradient_of_512_groups",
        _depthwise(512, batch=1, size=(7, 7), kernel=3, padding=1, op="backward_data"),
    ),
    KnownCase(
        "weight_gradient_of_512_groups",
        _depthwise(512, batch=1, size=(7, 7), kernel=3, padding=1, op="backward_weight"),
    ),
)
