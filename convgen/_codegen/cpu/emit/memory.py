"""Raw memory on a CPU: addresses, the words behind them, and flat buffers of elements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import memref

from convgen._codegen.cpu.machine import CACHE_LINE, MAX_SHUFFLED_STRIDE
from convgen._codegen.ir.build import create, i64_array, integer_type
from convgen._codegen.ir.functions import call, shared
from convgen._codegen.ir.structured import allocate
from convgen._codegen.ir.value import Condition, Index, Value, constant, emit, equal, index, shaped

_L2_LOCALITY = 2

# The lanes that an access touches, or None for all of them.
Mask = Value | None


def pointer_type() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def pointer(address: Value) -> Value:
    return call("pointer", address, results=[pointer_type()])[0]


def address_of(pointer: Value) -> Value:
    return call("address", pointer, results=[ir.IndexType.get()])[0]


def reinterpret(value: Value, new: ir.Type) -> Value:
    """Return a value as another type that lowers to the same LLVM type."""
    return emit("builtin.unrealized_conversion_cast", new, value)


@dataclass(frozen=True)
class Word:
    """A 64-bit word in memory, accessed as an index through `dialects/memory.mlir`."""

    address: Value

    def __add__(self, words: Index) -> Word:
        return Word(self.address + words * 8)

    def get(self) -> Value:
        return self._call("load_word")

    def set(self, value: Index) -> None:
        call("store_word", self.address, index(value))

    def observe(self) -> Value:
        return self._call("observe")

    def fetch_add(self, amount: Index) -> Value:
        return self._call("fetch_add", amount)

    def exchange(self, value: Index) -> Value:
        return self._call("exchange", value)

    def replace(self, expected: int, value: int) -> Value:
        """Compare and swap. Returns whether it swapped."""
        operands = self.address, index(expected), index(value)
        return call("compare_and_swap", *operands, results=[integer_type(1)])[0]

    def _call(self, name: str, *operands: Index) -> Value:
        return call(name, self.address, *map(index, operands), results=[self.address.type])[0]


@dataclass(frozen=True)
class Buffer:
    """A flat memref, which is aligned only to its elements' size."""

    memref: Value
    # The value that a load gives in lanes that are masked off.
    blank: int = 0
    # Whether every offset that is loaded is a multiple of the lanes.
    aligned: bool = False

    @classmethod
    def at(cls, address: Value, element: ir.Type, name: str = "") -> Buffer:
        def as_memref(address: Value) -> list[Value]:
            layout = ir.Type.parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>")
            word = address.convert("index_cast", integer_type(64))
            start, descriptor = (
                emit("llvm.inttoptr", pointer_type(), word),
                emit("llvm.mlir.zero", layout),
            )
            for field in 0, 1:  # the allocated and the aligned pointer
                descriptor = emit(
                    "llvm.insertvalue", layout, descriptor, start, position=i64_array([field])
                )
            return [
                reinterpret(
                    descriptor, ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element)
                )
            ]

        (memref,) = shared(f"{element}_at", as_memref)(address)
        return cls(memref.named(name) if name else memref)

    @classmethod
    def on_stack(cls, size: int, element: ir.Type) -> Buffer:
        return cls(allocate("alloca", [size], element, alignment=CACHE_LINE))

    @property
    def element(self) -> Any:
        return self.memref.type.element_type

    @property
    def itemsize(self) -> int:
        return int(self.memref.type.element_type.width) // 8

    @property
    def line(self) -> int:
        """Return how many elements a cache line holds."""
        return CACHE_LINE // self.itemsize

    @property
    def address(self) -> Value:
        return emit("memref.extract_aligned_pointer_as_index", ir.IndexType.get(), self.memref)

    def outside(self, lanes: int) -> Value:
        """Return what a load gives where it is masked off."""
        half = 2 ** (8 * self.itemsize - 1)
        return constant((self.blank + half) % (2 * half) - half, self.element, lanes)

    def scalar(self, offset: Index) -> Value:
        return emit("memref.load", self.element, self.memref, index(offset))

    def load(self, offset: Index, lanes: int, mask: Mask = None, stride: Index = 1) -> Value:
        """Load a vector. Lanes that are masked off read no memory."""
        vector, start = shaped(self.element, (lanes,)), (self.memref, index(offset))
        if stride == 1 and mask is None:
            return emit("vector.load", vector, *start)
        if stride == 2 and mask is None:  # The second load ends at the last element that is wanted.
            first, second = (Buffer.load(self, offset + skip, lanes) for skip in (0, lanes - 1))
            return first.shuffle([n + (n >= lanes) for n in range(0, 2 * lanes, 2)], second)
        mask = all_lanes(lanes) if mask is None else mask
        if stride == 1:
            return emit("vector.maskedload", vector, *start, mask, self.outside(lanes))
        if isinstance(stride, int) and 1 < stride <= MAX_SHUFFLED_STRIDE:
            wide = self.load(offset, lanes * stride, _spread(mask, stride))
            return wide.shuffle(range(0, lanes * stride, stride))
        return self.gather(offset, _offsets(lanes, stride), mask)

    def gather(self, start: Index, offsets: Value, mask: Value) -> Value:
        blank = self.outside(*offsets.shape)
        return emit("vector.gather", blank.type, self.memref, index(start), offsets, mask, blank)

    def store(self, value: Value, offset: Index, mask: Mask = None, stride: Index = 1) -> None:
        start, (lanes,) = (self.memref, index(offset)), value.shape
        if stride == 1 and mask is None:
            create("vector.store", value, *start)
            return
        mask = all_lanes(lanes) if mask is None else mask
        if stride == 1:
            create("vector.maskedstore", *start, mask, value)
        elif isinstance(stride, int) and 1 < stride <= MAX_SHUFFLED_STRIDE:
            self.store(_spread(value, stride), offset, _spread(mask, stride))
        else:
            create("vector.scatter", *start, _offsets(lanes, stride), mask, value)

    def stream(self, value: Value, offset: Index) -> None:
        """Store an aligned vector without reading its line first or keeping it in the cache."""
        hints = {"nontemporal": ir.BoolAttr.get(True), "alignment": value.shape[0] * self.itemsize}
        create("vector.store", value, self.memref, index(offset), **hints)

    def is_aligned(self, offset: Index, lanes: int) -> Condition:
        return equal((self.address + offset * self.itemsize) % (lanes * self.itemsize), 0)

    def prefetch(self, offset: Index) -> None:
        """Start bringing a line into L2. Any offset is safe."""
        at = self.memref.raw, [index(offset).raw]
        memref.prefetch(*at, is_write=False, locality_hint=_L2_LOCALITY, is_data_cache=True)


def all_lanes(lanes: int) -> Value:
    return constant(-1, integer_type(1), lanes)


def _spread(vector: Value, stride: int) -> Value:
    """Return the lanes `stride` apart, with zeros between."""
    (lanes,) = vector.shape
    picks = [i // stride if i % stride == 0 else lanes for i in range(lanes * stride)]
    return vector.shuffle(picks, constant(0, vector.element, lanes))


def _offsets(lanes: int, stride: Index) -> Value:
    if isinstance(stride, Value):
        word = stride.convert("index_cast", integer_type(64))
        offsets: Value = constant(range(lanes), word.type) * word
        return offsets
    bits = 32 if abs(stride) * lanes < 2**31 else 64
    return constant([lane * stride for lane in range(lanes)], integer_type(bits))
