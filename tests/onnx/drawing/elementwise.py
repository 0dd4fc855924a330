"""Recipes for elementwise operators, casts and quantisation."""

import ml_dtypes
import numpy as np
from onnx import AttributeProto, TensorProto, helper

from tests.onnx.drawing.draw import is_float, recipe

_WORDS = {"approximate": ("none", "tanh"), "direction": ("LEFT", "RIGHT")}


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


def plain_attributes(d, *names):
    """Draw floats, flags and words by what the schema says of them, or only those so named."""
    for name, each in sorted(d.schema.attributes.items()):
        if names and name not in names:
            continue
        if name in _WORDS:
            d.set(name, d.pick(*_WORDS[name]))
        elif each.type == AttributeProto.FLOAT:
            d.set(name, d.pick(0.01, 0.3, 0.5, 1.0, 1.7, 3.0))
        elif each.type == AttributeProto.INT:
            d.set(name, d.between(0, 1))


def elementwise(d):
    """The recipe of every operator that has no other."""
    plain_attributes(d)
    shape, schema = d.shape(), d.schema
    count = d.between(schema.min_input, min(schema.max_input, 3))
    is_shared = (
        d.kind in ("PRelu", "SwiGLU", "GeGLU") or d.version < 7 or (count > 2 > d.version - 6)
    )
    for place in range(count):
        is_whole = is_shared and not (place and d.kind == "PRelu")
        own = shape if is_whole or d.chance(0.4) else d.broadcastable(shape)
        # A huge gate would magnify the digits that the oracles lose in GELU's tail.
        d.data(place, own, extremes=(d.kind, place) != ("GeGLU", 1))


@recipe("Sum Mean")
def _sum(d):
    d.sums = True
    elementwise(d)


@recipe("Erf Shrink")
def _through_floats(d):
    elementwise(d)
    if not is_float(d.dtype()):  # The oracles' own roundings and overflows decide the others.
        d.uniform(0, d.inputs[0].shape, *{"Erf": (0, 4), "Shrink": (3, 99)}[d.kind])


@recipe("Div Mod")
def _divide(d):
    elementwise(d)
    if not is_float(d.dtype()):
        # ONNX Runtime traps on both. tests/network/test_integers.py has the least divided by −1.
        b = d.inputs[1]
        d.give(1, np.where((b == 0) | ((b == -1) & d.is_extreme), 3, b))
        d.bad[1] = 0


@recipe("Pow")
def _power(d):
    elementwise(d)
    if d.chance(0.3):
        d.give(1, d.pick(0, 1, 2, 3, 0.5, 2.2, 9, 40, *[-1, -2] * is_float(d.dtype(1))))
    if not is_float(d.dtype()):  # An integer's power is defined only while it fits.
        d.uniform(0, d.inputs[0].shape, 0 if is_float(d.dtype(1)) else -6, 7)
        d.uniform(1, d.inputs[1].shape, 0, 9)


@recipe("BitShift")
def _shift(d):
    elementwise(d)
    if not d.is_extreme or d.version < 28:  # Only then is every amount defined.
        d.uniform(1, d.inputs[1].shape, 0, 8 * d.dtype().itemsize)


@recipe("Clip")
def _clip(d):
    d.data(0, d.shape())
    for place, name in (1, "min"), (2, "max"):
        limit = d.pick(0.0, 1.5, 6.0, 100.0, *[-2.0] * (d.dtype().kind != "u"))
        if d.set(name, limit) is None and d.takes(place):
            d.give(place, limit)


@recipe("Cast CastLike")
def _cast(d):
    plain_attributes(d, "saturate")
    d.set("round_mode", d.pick("up", "down", "nearest"))
    x, into = d.data(0, d.shape()), d.types["T2"]
    if d.set("to", element_type(into)) is None:
        d.data(1, d.shape(0, 1))
    if is_float(x.dtype) and into.kind in "iu":  # Only a number that fits is defined.
        info, wide = np.iinfo(into), np.nan_to_num(x.astype(float))
        most = float(ml_dtypes.finfo(x.dtype).max)
        spread = d.numbers(2).uniform(max(info.min, -most), min(info.max, most), x.shape)
        spread = spread.astype(x.dtype).astype(float)
        wide = np.where(d.numbers(3).random(x.shape) < 0.3, np.nan_to_num(spread), wide)
        d.give(0, np.where((wide >= info.min) & (wide < float(info.max + 1)), wide, 1))


@recipe("BitCast")
def _reinterpret(d):
    x = d.data(0, d.shape())
    widths = {1: ("uint8", "int8"), 2: ("int16", "float16"), 4: ("uint32", "float32")}
    d.set("to", element_type(np.dtype(d.pick(*widths.get(x.itemsize, ("int64", "float64"))))))


@recipe("Dropout")
def _dropout(d):
    d.data(0, d.shape())
    d.set("ratio", 0.3)
    d.set("seed", 1)
    d.outputs = d.between(1, 2 if d.version >= 12 else 1)
    if d.takes(1):
        d.known(1, ratio := d.pick(0, 0.5))
        if d.takes(2):
            d.known(2, d.chance() and not ratio)


def _granularity(d, shape):
    """Returns the shape of a scale for the tensor, for an axis or for blocks."""
    if not shape or not d.has("axis") or d.chance(0.3):
        return []
    axis = d.between(0, len(shape) - 1)
    d.set("axis", d.signed(axis, len(shape)), always=True)
    if not d.has("block_size") or d.chance():
        return [shape[axis]]
    block = d.set("block_size", d.pick(1, 2, 3, 8), always=True)
    return [-(-n // block) if each == axis else n for each, n in enumerate(shape)]


def _zero_point(d, place, shape):
    dtype = d.dtype(place)
    if is_float(dtype) or dtype == np.int32:
        return d.give(place, np.zeros(shape))
    return d.give(place, d.numbers(place).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape))


@recipe("QuantizeLinear")
def _quantise(d):
    plain_attributes(d, "saturate")
    x = d.data(0, shape := d.shape(least=1))
    d.give(0, np.where(x == x, x, 0))  # What a NaN becomes is not defined.
    scales = _granularity(d, shape)
    is_whole = d.dtype(1) == np.int32
    d.give(1, d.numbers(1).choice([1, 2, 3] if is_whole else [0.5, 0.02, 0.3, 1], scales))
    if d.takes(2):
        _zero_point(d, 2, scales)
    else:
        d.set("output_dtype", element_type(d.dtype(2)))
    if d.chance(0.2):
        d.set("precision", d.pick(TensorProto.FLOAT, TensorProto.FLOAT16))
    d.steps = int(x.dtype != np.float32 or d.dtype(1) != np.float32)
    if d.steps or d.version > 21 or d.has("block_size"):
        # ONNX Runtime may lack it, and the reference wraps a quotient beyond i32 around.
        d.give(0, d.inputs[0].astype(float).clip(-1000, 1000))
    if x.dtype != d.dtype(1) and d.dtype(1).itemsize < 4:
        # The reference does not round their quotient to the scale's dtype, as ONNX says to.
        d.give(0, d.inputs[0].astype(float).clip(-4, 4))


@recipe("DequantizeLinear")
def _dequantise(d):
    d.data(0, shape := d.shape(least=1))
    d.uniform(1, scales := _granularity(d, shape), 0.01, 2)
    if d.takes(2):
        _zero_point(d, 2, scales)
    if d.has("output_dtype"):
        d.set("output_dtype", element_type(d.types["T3"]))


@recipe("DynamicQuantizeLinear")
def _quantise_to_range(d):
    d.give(0, d.data(0, d.long_shape(0)[0], extremes=False) * d.pick(1, 1, 1, 1e-9, 1e9))
    d.give(0, d.pick(np.positive, np.positive, np.abs, np.zeros_like)(d.inputs[0]))
    d.steps = 1
