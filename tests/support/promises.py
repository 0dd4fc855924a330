"""What every kernel promises beside the reference's answer, for any problem that is drawn."""

from dataclasses import replace

import numpy as np

import convgen
from tests.support.numbers import as_f64

_HOLD_NAN = ("f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2")


def assert_keeps_promises(kernel, problem, operands, result):
    """`result` is what the kernel gave for these operands, which are those of `problem`."""
    _assert_updates_in_place(kernel, problem, operands, result)
    data = problem.operands[0]
    if data.dtype in _HOLD_NAN and data.size:
        spoilt = operands[0].copy(order="K")
        spoilt.flat[np.random.default_rng(0).integers(data.size, size=2)] = np.nan
        again = kernel(spoilt, *operands[1:], out=np.empty_like(result))
        _assert_nan_stays_in_its_windows(problem, [spoilt, *operands[1:]], again, result)
        _assert_updates_in_place(kernel, problem, [spoilt, *operands[1:]], again)


def _assert_updates_in_place(kernel, problem, operands, result):
    named = {spec.name: each for spec, each in zip(problem.operands, operands, strict=True)}
    if "residual" in named and named["residual"].dtype == result.dtype:
        out = named["residual"] = named["residual"].copy(order="K")
        np.testing.assert_array_equal(as_f64(kernel(**named, out=out)), as_f64(result))


def _assert_nan_stays_in_its_windows(problem, operands, result, clean):
    """An activation may hide a NaN, so the windows are those of the sums."""
    plain = replace(problem, epilogue=convgen.Epilogue())
    held = np.isnan(convgen.reference(plain, *operands[:2]))
    spoilt = np.isnan(as_f64(result))
    np.testing.assert_array_equal(spoilt[~held], np.isnan(as_f64(clean))[~held])
    if not problem.epilogue.activation and problem.result.dtype in _HOLD_NAN:
        assert spoilt[held].all()
