"""The tile multiply that every method shares: one linalg op over a block, and a loop that stores.

The op sums into a buffer that the schedule removes. It fuses the op's tile loop with the loop that
stores, and the sums then pass between them in registers.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from iree.compiler import ir
from iree.compiler.dialects import vector

from convgen._codegen.core.view import Affine, Axis
from convgen._codegen.cpu.emit.codec import CodedBuffer
from convgen._codegen.cpu.emit.fused_decode import decoded
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.steps import Tiling
from convgen._codegen.ir.build import block, create, integer_type, segments
from convgen._codegen.ir.functions import routine
from convgen._codegen.ir.structured import affine_map, allocate, forall, generic, strided
from convgen._codegen.ir.value import Index, Value, constant, emit, index, shaped
from convgen._codegen.mlir.codec import decode
from convgen._codegen.mlir.extents import live

Sums = dict[tuple[int, ...], Value]


class Tile(Sums):
    """A tile's sums that are also one vector, `whole`, so that a routine can take a row at once."""

    def __init__(self, whole: Value) -> None:
        registers = itertools.product(*map(range, whole.shape[:-1]))
        super().__init__({at: whole.extract(*at) for at in registers})
        self.whole = whole


@dataclass(frozen=True)
class Factor:
    """An operand of the multiply. `offset` is a function of the tiling's axes."""

    buffer: Buffer
    start: Index
    offset: Affine
    # Strides that are known only at run time. They replace those in `offset`.
    strides: Mapping[Axis, Index] = field(default_factory=dict)

    def advanced(self, axis: Axis, steps: Index) -> Self:
        return replace(self, start=self.start + steps * self.stride(axis))

    def stride(self, axis: Axis) -> Index:
        stride: Index = self.strides.get(axis, live(self.offset[axis]))
        return stride

    def in_elements(self, within: Axis) -> "Factor":
        """Reinterpret a factor of 32-bit words as one of the narrow elements within them."""
        if self.offset[within]:  # It is one already.
            return self
        group = within.extent
        buffer = Buffer.at(self.buffer.address, integer_type(32 // group))
        strides = {axis: stride * group for axis, stride in self.strides.items()}
        return Factor(buffer, self.start * group, self.offset * group + within.index, strides)


@contextmanager
def multiply(
    tiling: Tiling, lhs: Factor, rhs: Factor, counts: Mapping[Axis, Index]
) -> Iterator[tuple[Sequence[Index], Sums]]:
    """Sum lhs · rhs. The body runs per tile, and is given its indices and its vectors of sums.

    `counts` shortens axes for a ragged block.
    """
    element, parallel = rhs.buffer.element, tiling.tiles + tiling.registers
    sizes = {axis: counts.get(axis, axis.extent) for axis in tiling.axes}
    sizes = {axis: _hidden_zero() if size == 0 else size for axis, size in sizes.items()}
    last = tiling.registers[-1:]
    if tiling.dot:
        lhs, rhs = (factor.in_elements(*tiling.window) for factor in (lhs, rhs))
        last += tiling.window
    sums = allocate("alloc", [sizes[axis] for axis in parallel], element).named("sums")

    # The lanes come last in an operand, where a vector load wants them.
    order = sorted(tiling.axes, key=lambda axis: axis in last)
    left, right = ({axis: sizes[axis] for axis in order if f.offset[axis]} for f in (lhs, rhs))
    for axis in tiling.reductions:
        if axis not in left | right:  # it has one step, so neither factor needs a stride for it
            rhs, right = replace(rhs, offset=rhs.offset + axis.index), {axis: sizes[axis]} | right

    def add_product(a: Value, b: Value, total: Value) -> Value:
        if tiling.dot:
            a, b = _widened(a, tiling.dot.lhs), _widened(b, tiling.dot.rhs)
        product: Value = a * b
        return total + product

    with routine("multiply"):
        zero = constant(0, element)
        with block(
            create("linalg.fill", zero, sums, regions=1, **segments(1, 1)), element, element
        ) as (filler, _):
            create("linalg.yield", filler)
        factors = (
            (_operand(lhs, left).named("lhs"), tuple(left)),
            (_operand(rhs, right).named("rhs"), tuple(right)),
        )
        summed = tiling.reductions + tiling.window
        generic(tiling.axes, summed, [*factors, (sums, parallel)], add_product)

    with routine("store_tiles"), forall([sizes[axis] for axis in tiling.tiles]) as tile:
        shape = [1] * len(tile) + [axis.extent for axis in tiling.registers]
        corner = [start.raw for start in (*tile, *[index(0)] * len(tiling.registers))]
        read_options = affine_map(parallel, parallel), constant(0, element).raw, [True] * len(shape)
        read = Value(vector.transfer_read(shaped(element, shape), sums.raw, corner, *read_options))
        yield tile, Tile((read.extract(*[0] * len(tile)) if tile else read).named("tile"))


def _hidden_zero() -> Value:
    """Emit a zero that MLIR cannot see through: it crashes on tiling a loop known to be empty."""
    zero = constant(0, integer_type(64))
    same = emit("llvm.inline_asm", zero.type, zero, asm_string="", constraints="=r,0")
    return same.convert("index_cast", ir.IndexType.get())


def _widened(element: Value, dtype: str) -> Value:
    return element.convert("extsi", integer_type(32)) if dtype == "i16" else decode(dtype, element)


def _operand(factor: Factor, sizes: Mapping[Axis, Index]) -> Value:
    """Give a factor a dimension for each axis. Overlapping strides express a sliding window."""
    extents, counts = [axis.extent for axis in sizes], list(sizes.values())
    if isinstance(factor.buffer, CodedBuffer):
        return decoded(
            factor.buffer, factor.start, extents, [factor.offset[a] for a in sizes], counts
        )
    strides = list(map(factor.stride, sizes))
    return strided(factor.buffer.memref, factor.start, extents, strides, counts)
