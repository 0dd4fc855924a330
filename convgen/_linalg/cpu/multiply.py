"""The tile multiply that every method shares: one linalg op over a block, and a loop that stores.

The op sums into a buffer that never comes to exist. The script fuses the op's tile loop with the
loop that stores, and the sums then pass between them in registers.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._ir.build import block, create, i64_array, segments
from convgen._ir.value import Index, Value, constant, emit, index, shaped
from convgen._linalg.cpu.memory import Buffer
from convgen._plan.cpu.steps import Tiling
from convgen._plan.view import Axes, Axis

Sums = dict[tuple[int, ...], Value]


@dataclass(frozen=True)
class Factor:
    """An operand of the multiply: its stride along each axis that it depends on, lanes last."""

    buffer: Buffer
    start: Index
    strides: Mapping[Axis, int]


@contextmanager
def multiply(
    tiling: Tiling, lhs: Factor, rhs: Factor, counts: Mapping[Axis, Index]
) -> Iterator[tuple[list[Value], Sums]]:
    """Sum lhs · rhs. The body runs per tile, and is given its indices and its vectors of sums.

    `counts` shortens axes for a ragged block.
    """
    element, parallel = lhs.buffer.element, tiling.tiles + tiling.registers

    def sizes(axes: Sequence[Axis]) -> list[Index]:
        return [counts.get(axis, axis.extent) for axis in axes]

    static, dynamic = _separate(sizes(parallel))
    sums = emit(
        "memref.alloc", ir.MemRefType.get(static, element), *dynamic, **segments(len(dynamic), 0)
    )
    zero = constant(0, element)
    with block(
        create("linalg.fill", zero, sums, regions=1, **segments(1, 1)), element, element
    ) as (value, _):
        create("linalg.yield", value)

    factors = [_strided(factor, sizes(list(factor.strides))) for factor in (lhs, rhs)]
    kinds = ["parallel" if axis in parallel else "reduction" for axis in tiling.axes]
    op = create(
        "linalg.generic",
        *factors,
        sums,
        regions=1,
        indexing_maps=[
            _map(tiling.axes, used) for used in (tuple(lhs.strides), tuple(rhs.strides), parallel)
        ],
        iterator_types=[ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds],
        **segments(2, 1),
    )
    with block(op, element, element, element) as arguments:
        a, b, total = map(Value, arguments)
        create("linalg.yield", total + a * b)

    with _forall(sizes(tiling.tiles)) as tile:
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


def _separate(sizes: Sequence[Index]) -> tuple[list[int], list[Value]]:
    """Mixed sizes as MLIR wants them: the static ones with gaps, and what fills the gaps."""
    gap = ir.ShapedType.get_dynamic_size()
    static = [size if isinstance(size, int) else gap for size in sizes]
    return static, [size for size in sizes if isinstance(size, Value)]


def _map(axes: Axes, used: Axes) -> Any:
    results = [ir.AffineDimExpr.get(axes.index(axis)) for axis in used]
    return ir.AffineMapAttr.get(ir.AffineMap.get(len(axes), 0, results))


def _strided(factor: Factor, sizes: Sequence[Index]) -> Value:
    """A dimension per axis. Strides may overlap, which makes a sliding window a plain memref."""
    extents, strides = [axis.extent for axis in factor.strides], list(factor.strides.values())
    gap = ir.ShapedType.get_dynamic_stride_or_offset()
    layout = ir.StridedLayoutAttr.get(gap, strides)
    whole = emit(
        "memref.reinterpret_cast",
        ir.MemRefType.get(extents, factor.buffer.element, layout),
        factor.buffer.memref,
        index(factor.start),
        static_offsets=i64_array([gap]),
        static_sizes=i64_array(extents),
        static_strides=i64_array(strides),
        **segments(1, 1, 0, 0),
    )
    static, dynamic = _separate(sizes)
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
