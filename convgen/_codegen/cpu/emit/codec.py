"""Buffers that decode their elements as they are loaded, and encode them as they are stored."""

from dataclasses import dataclass, replace
from typing import Any

from convgen._codegen.cpu.emit.memory import Buffer, Mask, all_lanes
from convgen._codegen.ir.build import element_type, integer_type
from convgen._codegen.ir.functions import call
from convgen._codegen.ir.value import Index, Value, constant, equal, index, minimum, select, shaped
from convgen._codegen.mlir.codec import decode, encode, scale_index
from convgen._problem import TensorSpec
from convgen._problem.dtypes import FIELDS, Packing, bits, is_integer, packing

_NIBBLES_PER_WORD = 8


@dataclass(frozen=True, kw_only=True)
class CodedBuffer(Buffer):
    """A buffer that stores `spec`'s dtype, and loads the dtype `decoded`.

    `blank` is the zero point, which is subtracted from each integer that is loaded.
    """

    spec: TensorSpec
    decoded: str
    features: tuple[str, ...]

    @property
    def raw(self) -> Buffer:
        return Buffer(self.memref, self.blank)

    @property
    def element(self) -> Any:
        return element_type(self.decoded)

    def outside(self, lanes: int) -> Value:
        return constant(0, self.element, lanes)

    def scalar(self, offset: Index) -> Value:
        return self._decode(self.raw.scalar(offset))

    def load(self, offset: Index, lanes: int, mask: Mask = None, stride: Index = 1) -> Value:
        return self._decode(self.raw.load(offset, lanes, mask, stride))

    def load_beside(self, offset: Index, distance: Index, lanes: int) -> Value:
        """Load at a constant distance from `offset`, so that such loads share their work."""
        return self.load(offset + distance, lanes)

    def store(self, value: Value, offset: Index, mask: Mask = None, stride: Index = 1) -> None:
        self.raw.store(self._encode(value), offset, mask, stride)

    def stream(self, value: Value, offset: Index) -> None:
        self.raw.stream(self._encode(value), offset)

    @property
    def _converts_f16(self) -> bool:
        return "f16c" in self.features or "neon" in self.features

    def _decode(self, stored: Value) -> Value:
        value = decode(self.spec.dtype, stored, native_f16=self._converts_f16)
        return (value - self.blank).convert("sitofp", self.element) if not value.is_float else value

    def _encode(self, value: Value) -> Value:
        is_whole = value.type == shaped(element_type("f32"), (16,))
        if self.spec.dtype == "bf16" and "avx512bf16" in self.features and is_whole:
            return call("round_to_bf16", value, results=[shaped(integer_type(16), (16,))])[0]
        packs = "sse2" in self.features and "avx512f" not in self.features
        return encode(self.spec.dtype, value, native_f16=self._converts_f16, packs=packs)


class NibbleBuffer(CodedBuffer):
    """A buffer that holds two elements to a byte. Its offsets count elements."""

    def scalar(self, offset: Index) -> Value:
        return self.load(offset, 2, constant([-1, 0], integer_type(1))).extract(0)

    def load(self, offset: Index, lanes: int, mask: Mask = None, stride: Index = 1) -> Value:
        if stride != 1:
            return self._decode_low_bits(self._gathered(offset, lanes, mask, stride))
        if self.aligned and mask is None and lanes >= _NIBBLES_PER_WORD:
            return self._decode_low_bits(self._from_words(offset, lanes))
        return self._decode_low_bits(self._from_bytes(offset, lanes, mask))

    @property
    def line(self) -> int:
        return 2 * self.raw.line

    def prefetch(self, offset: Index) -> None:
        self.raw.prefetch(offset // 2)

    def _from_words(self, offset: Index, lanes: int) -> Value:
        words = Buffer.at(self.address, integer_type(32))
        loaded = words.load(offset // _NIBBLES_PER_WORD, lanes // _NIBBLES_PER_WORD)
        if "avx512vbmi" in self.features and lanes == 16:
            return call("spread_nibbles", loaded, results=[shaped(integer_type(32), (lanes,))])[0]
        word, place = zip(*(divmod(lane, _NIBBLES_PER_WORD) for lane in range(lanes)), strict=True)
        return loaded.shuffle(word) >> constant([4 * nibble for nibble in place], integer_type(32))

    def _from_bytes(self, offset: Index, lanes: int, mask: Mask) -> Value:
        """Load nibbles that start at any offset, which may be that of a byte's high nibble."""
        odd, none = equal(offset % 2, 1), constant(0, integer_type(1), lanes)
        mask = all_lanes(lanes) if mask is None else mask
        moved = (mask.shuffle([lanes] * by + list(range(2 * lanes - by)), none) for by in (1, 0))
        wanted = select(odd, *moved)
        halves = (wanted.shuffle(range(half, 2 * lanes, 2)) for half in (0, 1))
        loaded = self.raw.load(_half(offset), lanes, next(halves) | next(halves))
        picked = (loaded.shuffle([(lane + by) // 2 for lane in range(lanes)]) for by in (1, 0))
        return _select_nibbles(select(odd, *picked), _positions(offset, lanes, 1), mask)

    def _gathered(self, offset: Index, lanes: int, mask: Mask, stride: Index) -> Value:
        positions = _positions(offset, lanes, stride)
        mask = all_lanes(lanes) if mask is None else mask
        return _select_nibbles(self.raw.gather(0, positions >> 1, mask), positions, mask)

    def _decode_low_bits(self, fields: Value) -> Value:
        (lanes,), packed = fields.shape, packing(self.spec.dtype)
        table = FIELDS[packed.field if packed else self.spec.dtype]
        permuted = 16 if "avx512f" in self.features else 8 * ("avx2" in self.features)
        if not table or lanes != permuted:
            return self._decode(fields & 15)
        entries, result = constant(table, self.element), shaped(self.element, (lanes,))
        return call("look_up", entries, fields, results=[result])[0]


class ScaledBuffer(CodedBuffer):
    """A buffer of packed weights, which loads each field times the scale of its block."""

    def load(self, offset: Index, lanes: int, mask: Mask = None, stride: Index = 1) -> Value:
        assert isinstance(stride, int)
        fields = self._fields.load(offset, lanes, mask, stride)
        scaled: Value = fields * self._scales_of(offset, lanes, mask, stride)
        return scaled

    def load_beside(self, offset: Index, distance: Index, lanes: int) -> Value:
        block = self._packing.block
        if not self.aligned or self.spec.row_length % block:
            return super().load_beside(offset, distance, lanes)
        scale = self._scales.scalar((offset + distance % block) // block + distance // block)
        moved = Buffer.at(self.address + distance * self._packing.bits // 8, self.raw.element)
        scaled: Value = replace(self._fields, memref=moved.memref).load(offset, lanes) * scale
        return scaled

    @property
    def line(self) -> int:
        return self._fields.line

    def prefetch(self, offset: Index) -> None:
        self._fields.prefetch(offset)
        self._scales.prefetch(scale_index(self.spec, offset))

    @property
    def _packing(self) -> Packing:
        packed = packing(self.spec.dtype)
        assert packed
        return packed

    @property
    def _fields(self) -> CodedBuffer:
        return (NibbleBuffer if self._packing.bits == 4 else CodedBuffer)(**vars(self))

    @property
    def _scales(self) -> Buffer:
        return Buffer.at(self.address + self.spec.scales_offset, element_type("f32"))

    def _scales_of(self, offset: Index, lanes: int, mask: Mask, stride: int) -> Value:
        block, length = self._packing.block, self.spec.row_length
        if stride != 1 or length == 1:
            numbers = scale_index(self.spec, _positions(offset, lanes, stride))
            return self._scales.gather(0, numbers, all_lanes(lanes) if mask is None else mask)
        first = self._scales.scalar(scale_index(self.spec, offset))
        if self.aligned and length % lanes == 0:
            return first
        # A vector is within one row, and no longer than a block: it meets at most two.
        column = offset % length
        last = scale_index(self.spec, offset + minimum(lanes - 1, length - 1 - column))
        in_first = _positions(column % block, lanes, 1) < block
        scales: Value = select(in_first, first.broadcast(lanes), self._scales.scalar(last))
        return scales


def coded(
    raw: Buffer, spec: TensorSpec, features: tuple[str, ...], decoded: str | None = None
) -> Buffer:
    """Return the buffer that decodes `spec`, by default to the widest dtype of its kind."""
    plain = NibbleBuffer if bits(spec.dtype) == 4 else CodedBuffer
    kind = ScaledBuffer if packing(spec.dtype) else plain
    natural = "i32" if is_integer(spec.dtype) else "f64" if spec.dtype == "f64" else "f32"
    return kind(raw.memref, raw.blank, spec=spec, decoded=decoded or natural, features=features)


def _positions(offset: Index, lanes: int, stride: Index) -> Value:
    first, step = (
        index(number).convert("index_cast", integer_type(64)) for number in (offset, stride)
    )
    positions: Value = first + constant(range(lanes), integer_type(64)) * step
    return positions


def _half(offset: Index) -> Index:
    """Halve an offset, rounding down even the negative one of a vector in the padding."""
    return offset // 2 if isinstance(offset, int) else offset.shifted_right(1)


def _select_nibbles(bytes_: Value, positions: Value, mask: Value) -> Value:
    """Shift each lane's byte so that the nibble at its position is in the low bits."""
    shifts = (positions.convert("trunci", integer_type(32)) & 1) << 2
    fields: Value = select(mask, bytes_.convert("extui", integer_type(32)) >> shifts, 0)
    return fields
