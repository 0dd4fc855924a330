"""The codecs, in kernels of their own, against ml_dtypes: every value, and every tie."""

import ml_dtypes
import numpy as np
import pytest

import convgen
from convgen import Target, TensorSpec
from convgen._codegen.cpu.emit.executable import steps_executable
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.ir.build import create, element_type, new_module, text
from convgen._codegen.ir.control import loop
from convgen._codegen.ir.value import emit, shaped
from convgen._codegen.mlir.codec import decode, encode
from convgen._codegen.mlir.schedule import add_schedule
from convgen._codegen.scheduling import schedule
from convgen._codegen.toolchain import compile_code
from convgen._driver import tasks
from convgen._problem.dtypes import FIELDS
from convgen._program.dispatch import Place
from convgen._program.header import Header
from convgen._program.job import Job
from convgen._program.steps import Compiled, NativeCall, Program
from convgen._runtime.container import seal
from tests.support.numbers import NARROW_FLOATS, NUMPY, cast

LANES = 8
SPELLED = {np.dtype(np.int16): "i16"} | {np.dtype(each): name for name, each in NUMPY.items()}
# An f16 conversion that the CPU lacks is a call to a library that kernels do not link.
NATIVE = [False, True] if {"f16c", "neon"} & set(Target("cpu").features) else [False]


def mapped(function, array, dtype):
    """`function` of each element: once on scalars and once on vectors, as two rows of `dtype`."""
    size, target = -(-array.size // LANES) * LANES, Target("cpu")

    def run_item(job, *_):
        types = SPELLED[array.dtype], f"i{8 * np.dtype(dtype).itemsize}"
        source, result = map(element_type, types)
        given = Buffer.at((Word(job) + Job.BUFFERS).get(), source).memref
        made = Buffer.at((Word(job) + Job.BUFFERS + 1).get(), result).memref
        for row, (kind, shape) in enumerate([("memref", ()), ("vector", (LANES,))]):
            for i in loop(0, size, *shape):
                value = function(emit(f"{kind}.load", shaped(source, shape), given, i))
                create(f"{kind}.store", value.convert("bitcast", result), made, i + row * size)

    with new_module() as module:
        with steps_executable(target) as steps:
            steps.define(lambda *_: 1, run_item)
        add_schedule("cpu", lambda _: None)
        code = compile_code(schedule(text(module), target), target)
    raw = np.resize(array, size).view(np.int8)
    both = TensorSpec("y", (2 * size * np.dtype(dtype).itemsize,), "i8")
    header = Header(target, (TensorSpec("x", raw.shape, "i8"),), (both,), (), (), (), ("map",), {})
    call = NativeCall(0, (0, 1), (0, Place("port", 0), Place("port", 1)))
    vmfb = tasks.link_program(None, [Compiled(Program(header, (call,)), [code])])
    return convgen.load(seal(vmfb))(raw).view(dtype).reshape(2, size)[:, : array.size]


def assert_same(rows, expected):
    """Bit for bit, but any NaN will do for another."""
    with np.errstate(invalid="ignore"):
        nan = np.isnan(expected)
        for row in rows:
            np.testing.assert_array_equal(np.isnan(row), nan)
            np.testing.assert_array_equal(
                *(x[~nan].view(f"u{x.itemsize}") for x in (row, expected))
            )


def every_value(dtype):
    width = 4 if dtype == "f4e2m1" else 8 * np.dtype(NUMPY[dtype]).itemsize
    return np.arange(2**width).astype(f"u{max(1, width // 8)}").view(NUMPY[dtype])


def with_f16(*dtypes):
    return [(dtype, native) for dtype in dtypes for native in NATIVE]


@pytest.mark.parametrize("lane", ["own", np.int32])
@pytest.mark.parametrize(
    ("dtype", "native"),
    [*with_f16("f16", "f8e4m3", "f8e5m2"), *((d, False) for d in ("bf16", "f4e2m1", "i8", "u8"))],
)
def test_decodes_every_value(dtype, native, lane):
    values = every_value(dtype)
    codes = values.view(f"u{values.itemsize}").astype(
        f"i{values.itemsize}" if lane == "own" else lane
    )
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.int32 if dtype in ("i8", "u8") else np.float32)
    decoded = mapped(lambda bits: decode(dtype, bits, native_f16=native), codes, expected.dtype)
    assert_same(decoded, expected)


@pytest.mark.parametrize("field", FIELDS)
def test_decodes_every_field(field):
    expected = {
        "i4": np.arange(16, dtype=np.uint8).view(ml_dtypes.int4),
        "i8": every_value("i8"),
        "f4e2m1": every_value("f4e2m1"),
        "nf4": np.array(FIELDS["nf4"]),
    }[field].astype(np.float32)
    codes = np.arange(expected.size).astype(np.int8)
    assert_same(mapped(lambda bits: decode(f"{field}/32", bits), codes, np.float32), expected)


def awkward_numbers(dtype, source):
    """Values of `dtype`, the ties between them, the numbers next to both, and the extremes."""
    if dtype in ("i32", "f32"):
        centres = [0, *(2**power for power in range(20, 33))]
        values = np.add.outer(centres, np.arange(-300.0, 300.0)).ravel()
    else:
        with np.errstate(invalid="ignore"):
            values = every_value(dtype).astype(np.float64)
    values = np.unique(abs(values[np.isfinite(values)]))
    values = np.append(values, 2 * values[-1] - values[-2])
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e38, 1e300]])
        points = points.astype(source)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    unsigned = f"u{points.itemsize}"
    infinity, ones = np.array(np.inf, source).view(unsigned), np.iinfo(unsigned).max
    special = np.array([infinity, infinity + 1, ones // 2], unsigned).view(source)
    return np.concatenate([points, special, -points, -special])


@pytest.mark.parametrize(
    ("dtype", "native", "source"),
    [
        *((*each, np.float32) for each in with_f16("f16")),
        *((d, False, np.float32) for d in ("bf16", "f8e4m3", "f8e5m2", "i32", "i8", "u8")),
        *((d, NATIVE[-1], np.float64) for d in ("f16", "bf16", "f8e4m3", "f8e5m2", "i32", "i8")),
    ],
)
def test_rounds_once_to_nearest_even(dtype, native, source):
    numbers = awkward_numbers(dtype, source)
    encoded = mapped(lambda value: encode(dtype, value, native_f16=native), numbers, NUMPY[dtype])
    assert_same(encoded, cast(numbers, dtype))
    if source == np.float32 and dtype in NARROW_FLOATS:  # in range, ml_dtypes has the same cast
        fits = abs(numbers) <= float(ml_dtypes.finfo(NUMPY[dtype]).max)
        assert_same(encoded[:, fits], numbers[fits].astype(NUMPY[dtype]))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integers_saturate(dtype):
    numbers = np.array([-(2**31), *range(-600, 600), 2**31 - 1], np.int32)
    encoded = mapped(lambda value: encode(dtype, value), numbers, NUMPY[dtype])
    assert_same(encoded, cast(numbers, dtype))
