"""Conversions between a dtype's bits in memory and the f32, f64 or i32 that arithmetic runs in.

Narrow floats are carried as integers, so IREE's emulation of them never runs. Kernels flush f32
denormals, so no conversion makes one, except from a bf16 denormal. Every function takes scalars and
vectors alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._codegen.ir.build import element_type, integer_type
from convgen._codegen.ir.value import Value, constant, equal, maximum, minimum, select, unify
from convgen._problem import TensorSpec, dtypes

_COMPUTED = ("f32", "f64", "i32")


@dataclass(frozen=True)
class _Float:
    """A floating-point format: a sign bit, then a magnitude of an exponent and a mantissa."""

    exponent: int
    mantissa: int
    # The least magnitude that is not a finite number. In IEEE's formats it is infinity.
    special: int

    @property
    def width(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def bias(self) -> int:
        return (1 << (self.exponent - 1)) - 1

    @property
    def magnitudes(self) -> int:
        """Return the mask of the magnitude's bits, which is also a NaN if the format has any."""
        return (1 << (self.width - 1)) - 1

    def power(self, exponent: int) -> int:
        """Return the bits of 2 ** exponent."""
        return (exponent + self.bias) << self.mantissa


_FLOATS = {
    "f64": _Float(11, 52, 0x7FF << 52),
    "f32": _Float(8, 23, 0xFF << 23),
    "f16": _Float(5, 10, 0x7C00),
    "bf16": _Float(8, 7, 0x7F80),
    "f8e5m2": _Float(5, 2, 0x7C),
    "f8e4m3": _Float(4, 3, 0x7F),
    "f4e2m1": _Float(2, 1, 0x8),
}
_F32 = _FLOATS["f32"]


def storage_type(dtype: str) -> ir.Type:
    """Return the type in which kernels load and store `dtype`. A byte holds two 4-bit elements."""
    return element_type(dtype) if dtype in _COMPUTED else integer_type(max(8, dtypes.bits(dtype)))


def decode(dtype: str, bits: Value, *, native_f16: bool = False) -> Value:
    """Return each lane's exact value. For a packed dtype, that is the unscaled field in f32.

    A lane may be wider than its element, if the bits above that are zero. `native_f16` says that
    the target converts f16 in hardware, denormals included.
    """
    if dtype in _COMPUTED:
        return bits
    if packing := dtypes.packing(dtype):
        if packing.field in ("i4", "i8"):
            return _as_f32(_signed(bits, packing.bits))
        if packing.field == "nf4" and packing.values:
            return _look_up(packing.values, _resized(bits, 32))
        dtype = packing.field
    if dtypes.is_integer(dtype):
        return _signed(bits, 8) if dtype == "i8" else _resized(bits, 32)
    if dtype == "bf16":
        return _from_bits(_resized(bits, 32) << 16)
    if native_f16 and dtype != "f4e2m1":
        return _widen_through_f16(dtype, _resized(bits, 16))
    return _widen(_FLOATS[dtype], _resized(bits, 32))


def encode(dtype: str, value: Value, *, native_f16: bool = False, packs: bool = False) -> Value:
    """Convert `value` to the storage type of `dtype`, rounded once, to nearest even.

    Integers and f8 saturate, infinities too. A NaN stays one, or becomes the integer 0. `value` is
    f32 or f64, or i32 if `dtype` is an integer. `packs` says that the target narrows integers
    fastest by instructions that saturate.
    """
    stored = storage_type(dtype)
    if value.element == stored:
        return value
    if dtype == "f32":
        return value.convert("truncf", stored)
    if dtypes.is_integer(dtype):
        bits = _to_integer(dtype, value, packs)
    elif native_f16 and dtype == "f16" and value.element.width == 32:
        bits = _to_bits(value.convert("truncf", element_type("f16")))
    else:
        bits = _narrow(_FLOATS[dtype], value)
    return bits.convert("trunci", stored)


def scale_index(spec: TensorSpec, vector: Any, width: int = 1) -> Any:
    """Return the index of the scale for a packed operand's run `vector` of `width` fields."""
    packed = dtypes.packing(spec.dtype)
    assert packed
    per_block, per_row = packed.block // width, spec.row_length // width
    if per_row % per_block == 0:
        return vector // per_block
    return vector // per_row * spec.scales_per_row + vector % per_row // per_block


def _widen(form: _Float, bits: Value) -> Value:
    magnitude = bits & form.magnitudes
    aligned = magnitude << (_F32.mantissa - form.mantissa)
    normal = aligned + _F32.power(-form.bias)
    if form.special <= form.magnitudes:
        normal = select(magnitude < form.special, normal, aligned | _F32.special)
    denormal = _to_bits(_as_f32(magnitude) * 2.0 ** (1 - form.bias - form.mantissa))
    unsigned = select(magnitude < (1 << form.mantissa), denormal, normal)
    return _from_bits(unsigned | (bits ^ magnitude) << (_F32.width - form.width))


def _widen_through_f16(dtype: str, bits: Value) -> Value:
    def extended(half: Value) -> Value:
        return _from_bits(half).convert("extf", element_type("f32"))

    if dtype != "f8e4m3":
        return extended(bits if dtype == "f16" else bits << 8)
    # Shifted to one place below f16's top exponent bit, the value reads as 2⁸ times too small.
    # Adding 1 to the magnitude carries only for NaN, and the carry sets that top bit, which makes
    # an f16 NaN.
    magnitude = bits & 0x7F
    carry = (magnitude + 1) & 0x80
    value: Value = extended((bits ^ magnitude) << 8 | (magnitude | carry) << 7) * 256.0
    return value


def _narrow(form: _Float, value: Value) -> Value:
    """Return the bits of `value` in `form`, in lanes of `value`'s width."""
    source, bits = _format_of(value), _to_bits(value)
    dropped = source.mantissa - form.mantissa

    def rounded(number: Value) -> Value:
        odd: Value = number >> dropped & 1
        return (number + ((1 << (dropped - 1)) - 1) + odd) >> dropped

    if form.exponent == source.exponent:
        signed = rounded(bits)
    else:
        magnitude = bits & source.magnitudes
        # Adding a number whose last bit is worth the least denormal rounds to a count of those.
        last = source.mantissa + 1 - form.bias - form.mantissa
        denormal = _to_bits(abs(value) + 2.0**last) - source.power(last)
        normal = rounded(magnitude - source.power(-form.bias))
        unsigned = select(magnitude < source.power(1 - form.bias), denormal, normal)
        greatest = form.special - 1 if form.width == 8 else form.special
        signed = (bits ^ magnitude) >> (source.width - form.width) | minimum(unsigned, greatest)
    narrowed: Value = select(_is_nan(value), form.magnitudes, signed)
    return narrowed


def _to_integer(dtype: str, value: Value, packs: bool = False) -> Value:
    """Return the nearest value of `dtype`, in the low bits of each lane."""
    least, greatest = dtypes.integer_range(dtype)
    if not value.is_float:
        return unify(minimum(maximum(value, least), greatest))[0]
    mantissa = _format_of(value).mantissa
    if dtypes.bits(dtype) > mantissa:
        return _f32_to_i32(value)
    if least:  # else the first comparison takes NaN to zero
        value = select(_is_nan(value), 0.0, value)
    # LLVM would turn a clamp at zero into two instructions. This limit rounds to the same integer.
    value = select(value > least - 0.25, value, least - 0.25)
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    rounder = 1.5 * 2**mantissa
    if packs:  # The bits of a positive float grow with it, so the pack can clip what is too large.
        rounder_bits = _format_of(value).power(mantissa) + 2 ** (mantissa - 1)
        return _to_integer(dtype, _to_bits(value + rounder) - rounder_bits)
    return _to_bits(select(value < greatest, value, float(greatest)) + rounder)


def _f32_to_i32(value: Value) -> Value:
    least, greatest = dtypes.integer_range("i32")
    size, whole = abs(value), _F32.mantissa  # from 2^mantissa on, every f32 is an integer
    small = _to_bits(size + 2.0**whole) - _F32.power(whole)
    nearest = select(size < 2.0**whole, small, size.convert("fptosi", integer_type(32)))
    fits = size < 2.0**31
    signed = select(value < 0.0, select(fits, -nearest, least), select(fits, nearest, greatest))
    integer: Value = select(_is_nan(value), 0, signed)
    return integer


def _look_up(table: Sequence[float], position: Value) -> Value:
    """Look up a table through a tree of selects, with one level for each bit of `position`."""
    entries = [constant(entry, element_type("f32"), *position.shape) for entry in table]
    for level in range(len(table).bit_length() - 1):
        is_even = equal(position & (1 << level), 0)
        entries = [select(is_even, *entries[i : i + 2]) for i in range(0, len(entries), 2)]
    return entries[0]


def _signed(bits: Value, width: int) -> Value:
    """Widen two's complement numbers of `width` bits to i32."""
    if bits.element.width == width:
        return bits.convert("extsi", integer_type(32))
    sign = 1 << (width - 1)
    return (_resized(bits, 32) ^ sign) - sign


def _is_nan(value: Value) -> Value:
    """Test the bits for NaN, as a GPU's driver may take `x != x` for false."""
    form = _format_of(value)
    nan: Value = (_to_bits(value) & form.magnitudes) > form.special
    return nan


def _format_of(value: Value) -> _Float:
    return _FLOATS[f"f{value.element.width}"]


def _resized(bits: Value, width: int) -> Value:
    return bits.convert("extui" if bits.element.width < width else "trunci", integer_type(width))


def _as_f32(integer: Value) -> Value:
    return integer.convert("sitofp", element_type("f32"))


def _to_bits(value: Value) -> Value:
    return value.convert("bitcast", integer_type(value.element.width))


def _from_bits(bits: Value) -> Value:
    return bits.convert("bitcast", element_type(f"f{bits.element.width}"))
