"""The tile multiply that every method shares: one linalg op over a block, and a loop that stores.

The op sums into a buffer that never comes to exist. The script fuses the op's tile loop with the
loop that stores, and the sums then pass between them in registers.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from iree.compiler import ir

from convgen._core.view import Affine, Axes, Axis
from convgen._cpu.emit.codec import CodedBuffer
from convgen._cpu.emit.fused_decode import as_decoded
from convgen._cpu.emit.memory import Buffer
from convgen._cpu.steps import Tiling
from convgen._ir.build import block, create, i64_array, integer_type, segments
from convgen._ir.value import Index, Value, constant, emit, index, shaped
from convgen._mlir.codec import decode

Sums = dict[tuple[int, ...], Value]


@dataclass(frozen=True)
class Factor:
    """An operand of the multiply. `offset` is a function of the tiling's axes."""

    buffer: Buffer
    start: Index
    offset: Affine
    # Strides that are known only at run time. They replace those in `offset`.
    strides: Mapping[Axis, Index] = field(default_factory=dict)

    def advanced(self, axis: Axis, steps: Index) -> Self:
        return replace(self, start=self.start + steps * self.offset[axis])

    def decoded(self, lanes: int) -> Self:
        if not isinstance(self.buffer, CodedBuffer):
            return self
        return replace(self, buffer=as_decoded(self.buffer, lanes))

    def in_elements(self, within: Axis) -> "Factor":
        """A factor of words, as the narrow elements in them."""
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
    element, parallel = lhs.buffer.element, tiling.tiles + tiling.registers
    sizes = {axis: counts.get(axis, axis.extent) for axis in tiling.axes}
    sizes = {axis: _hidden_zero() if size == 0 else size for axis, size in sizes.items()}
    last = tiling.registers[-1:]
    lhs, rhs = (factor.decoded(last[0].extent) for factor in (lhs, rhs))
    if tiling.dot:
        lhs, rhs = (factor.in_elements(*tiling.window) for factor in (lhs, rhs))
        last += tiling.window
    zero, sums = constant(0, element), _allocate([sizes[axis] for axis in parallel], element)
    with block(create("linalg.fill", zero, sums, regions=1, **segments(1, 1)), element, element):
        create("linalg.yield", zero)

    # The lanes come last in an operand, where a vector load wants them.
    order = sorted(tiling.axes, key=lambda axis: axis in last)
    left, right = ({axis: sizes[axis] for axis in order if f.offset[axis]} for f in (lhs, rhs))
    for axis in tiling.reductions:
        if axis not in left | right:  # it has one step, so neither factor needs a stride for it
            rhs, right = replace(rhs, offset=rhs.offset + axis.index), {axis: sizes[axis]} | right
    kinds = ["parallel" if axis in parallel else "reduction" for axis in tiling.axes]
    op = create(
        "linalg.generic",
        _strided(lhs, left),
        _strided(rhs, right),
        sums,
        regions=1,
        indexing_maps=[_map(tiling.axes, tuple(used)) for used in (left, right, parallel)],
        iterator_types=[ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds],
        **segments(2, 1),
    )
    with block(op, lhs.buffer.element, rhs.buffer.element, element) as arguments:
        a, b, total = map(Value, arguments)
        if tiling.dot:
            a, b = _widened(a, tiling.dot.lhs), _widened(b, tiling.dot.rhs)
        create("linalg.yield", total + a * b)

    with _forall([sizes[axis] for axis in tiling.tiles]) as tile:
        shape = [1] * len(tile) + [axis.extent for axis in tiling.registers]
        read = emit(
            "vector.transfer_read",
            shaped(element, shape),
            sums,
            *tile,
            *[index(0)] * len(tiling.registers),
            zero,
            permutation_map=_map(parallel, parallel),
            in_bounds=[ir.BoolAttr.get(True)] * len(shape),
            **segments(1, len(shape), 1, 0),
        )
        registers = itertools.product(*(range(axis.extent) for axis in tiling.registers[:-1]))
        yield tile, {at: read.extract(*[0] * len(tile), *at) for at in registers}


def _hidden_zero() -> Value:
    """MLIR crashes on tiling a loop that it can tell is empty."""
    zero = constant(0, integer_type(64))
    same = emit("llvm.inline_asm", zero.type, zero, asm_string="", constraints="=r,0")
    return same.convert("index_cast", ir.IndexType.get())


def _widened(element: Value, dtype: str) -> Value:
    return element.convert("extsi", integer_type(32)) if dtype == "i16" else decode(dtype, element)


def _allocate(sizes: Sequence[Index], element: ir.Type) -> Value:
    static, dynamic = _separate(sizes)
    memref = ir.MemRefType.get(static, element)
    return emit("memref.alloc", memref, *dynamic, **segments(len(dynamic), 0))


def _separate(sizes: Sequence[Index]) -> tuple[list[int], list[Value]]:
    """Mixed sizes as MLIR wants them: the static ones with gaps, and what fills the gaps."""
    gap = ir.ShapedType.get_dynamic_size()
    static = [size if isinstance(size, int) else gap for size in sizes]
    return static, [size for size in sizes if isinstance(size, Value)]


def _map(axes: Axes, used: Axes) -> Any:
    results = [ir.AffineDimExpr.get(axes.index(axis)) for axis in used]
    return ir.AffineMapAttr.get(ir.AffineMap.get(len(axes), 0, results))


def _strided(factor: Factor, sizes: Mapping[Axis, Index]) -> Value:
    """A dimension per axis. Strides may overlap, which makes a sliding window a plain memref."""
    extents = [axis.extent for axis in sizes]
    strides, varying = _separate([factor.strides.get(axis, factor.offset[axis]) for axis in sizes])
    gap = ir.ShapedType.get_dynamic_stride_or_offset()
    layout = ir.StridedLayoutAttr.get(gap, strides)
    whole = emit(
        "memref.reinterpret_cast",
        ir.MemRefType.get(extents, factor.buffer.element, layout),
        factor.buffer.memref,
        index(factor.start),
        *varying,
        static_offsets=i64_array([gap]),
        static_sizes=i64_array(extents),
        static_strides=i64_array(strides),
        **segments(1, 1, 0, len(varying)),
    )
    static, dynamic = _separate(list(sizes.values()))
    if static == extents:
        return whole
    return emit(
        "memref.subview",
        ir.MemRefType.get(static, factor.buffer.element, layout),
        whole,
        *dynamic,
        static_offsets=i64_array([0] * len(sizes)),
        static_sizes=i64_array(static),
        static_strides=i64_array([1] * len(sizes)),
        **segments(1, 0, len(dynamic), 0),
    )


@contextmanager
def _forall(sizes: Sequence[Index]) -> Iterator[list[Value]]:
    static, dynamic = _separate(sizes)
    op = create(
        "scf.forall",
        *dynamic,
        regions=1,
        staticLowerBound=i64_array([0] * len(sizes)),
        staticUpperBound=i64_array(static),
        staticStep=i64_array([1] * len(sizes)),
        **segments(0, len(dynamic), 0, 0),
    )
    with block(op, *[ir.IndexType.get()] * len(sizes)) as variables:
        yield [Value(variable) for variable in variables]
        create("scf.forall.in_parallel", regions=1).regions[0].blocks.append()
