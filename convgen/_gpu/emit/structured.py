"""The linalg ops of a workgroup, over named axes. The axes that count its threads come first."""

from collections.abc import Callable, Collection, Sequence

from iree.compiler import ir

from convgen._core.view import Affine, Axes, Axis
from convgen._ir.build import block, create, segments
from convgen._ir.value import Value, multiply_add

# A memref, and how the op's axes index each of its dimensions.
Indexed = tuple[Value, Sequence[Axis | Affine]]


def multiply(
    axes: Axes,
    summed: Collection[Axis],
    lhs: Indexed,
    rhs: Indexed,
    sums: Indexed,
    unsigned: Sequence[bool] = (False, False),
) -> None:
    def body(a: Value, b: Value, addend: Value) -> Value:
        casts = ["extf" if addend.is_float else "extui" if each else "extsi" for each in unsigned]
        return multiply_add(
            a.convert(casts[0], addend.type), b.convert(casts[1], addend.type), addend
        )

    _generic("multiply", axes, summed, (lhs, rhs, sums), body)


def clear(axes: Axes, sums: Indexed, zero: Value) -> None:
    _generic("move", axes, (), (sums,), lambda _: zero)


def copy(axes: Axes, source: Indexed, target: Indexed) -> None:
    _generic("move", axes, (), (source, target), lambda element, _: element)


def add(axes: Axes, source: Indexed, target: Indexed) -> None:
    _generic("move", axes, (), (source, target), lambda element, total: total + element)


def _generic(
    role: str,
    axes: Axes,
    summed: Collection[Axis],
    operands: Sequence[Indexed],
    body: Callable[..., Value],
) -> None:
    """The last operand is the result. The script finds the op by its `role`."""

    def expression(index: Axis | Affine) -> ir.AffineExpr:
        terms = (index.index if isinstance(index, Axis) else index).terms
        parts = (ir.AffineDimExpr.get(axes.index(axis)) * factor for axis, factor in terms)
        return sum(
            parts, ir.AffineConstantExpr.get(0 if isinstance(index, Axis) else index.constant)
        )

    maps = (ir.AffineMap.get(len(axes), 0, list(map(expression, each))) for _, each in operands)
    kinds = ("reduction" if axis in summed else "parallel" for axis in axes)
    op = create(
        "linalg.generic",
        *(memref for memref, _ in operands),
        regions=1,
        indexing_maps=[ir.AffineMapAttr.get(each) for each in maps],
        iterator_types=[ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds],
        role=role,
        **segments(len(operands) - 1, 1),
    )
    with block(op, *(memref.type.element_type for memref, _ in operands)) as elements:
        create("linalg.yield", body(*map(Value, elements)))
