"""Finds the loops that a script has made around a product, whichever way the script says them."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from convgen._codegen.core.nest import Loop
from convgen._frontends.linalg.script.running import LINE

_DYNAMIC = ir.ShapedType.get_dynamic_stride_or_offset()
_ARITHMETIC = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: operator.mod,
    ir.AffineFloorDivExpr: operator.floordiv,
}
_LEVELS = {"": "block", "block": "block", "warp": "owner", "warpgroup": "owner", "thread": "owner"}


class LoopError(Exception):
    """Something in the tiled payload that convgen cannot generate, at a line of the script."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def line(loop: Any) -> int:
    return int(loop.attributes[LINE].value)


def around(op: Any) -> list[Any]:
    """List the loop ops around an op, the outermost first."""
    parent = op.operation.parent
    return [*around(parent), parent] if LINE in parent.attributes else []


def loops_around(product: Any, dims: Sequence[str]) -> list[tuple[Any, Loop]]:
    """Describe each loop around a product whose own loops are `dims`, with the op that has it."""
    found: list[tuple[Any, Loop]] = []
    for op in around(product):
        is_outer = all(loop.level in ("split", "block") for _, loop in found)
        for loop in _parallel(op, dims) if op.name == "scf.forall" else _serial(op, dims, is_outer):
            for _, earlier in found:
                if (earlier.level, earlier.dim) == (loop.level, loop.dim):
                    reason = f"{loop.dim} has its {loop.level} loop at line {earlier.line} already"
                    raise LoopError(loop.line, f"{reason}. Use one loop for both")
            found.append((op, loop))
    return found


def _serial(op: Any, dims: Sequence[str], is_outer: bool) -> Iterator[Loop]:
    index, carried = op.regions[0].blocks[0].arguments
    step = _evaluated(op.operands[2], {}, op)
    moved = _moves(carried, index, step, op)
    dim = dims[next(iter(moved))] if moved else "k"
    yield Loop("stage" if dim == "k" and is_outer else "tile", dim, step, line=line(op))


def _parallel(op: Any, dims: Sequence[str]) -> Iterator[Loop]:
    *indices, carried = op.regions[0].blocks[0].arguments
    mapping = list(map(str, op.attributes["mapping"])) if "mapping" in op.attributes else []
    units = {re.sub(r"#gpu\.(\w+)<.*", r"\1", entry) for entry in mapping} or {""}
    if len(units) > 1 or (unit := units.pop()) not in _LEVELS:
        known = ", ".join(f"#gpu.{name}" for name in _LEVELS if name)
        raise LoopError(line(op), f"its mapping must be to one of {known}")
    if mapping != sorted(mapping, reverse=True):
        wanted = ", ".join(sorted(mapping, reverse=True))
        raise LoopError(
            line(op), f"convgen numbers the last loop fastest. Use mapping = [{wanted}]"
        )
    bounds = zip(op.attributes["staticUpperBound"], op.attributes["staticStep"], strict=True)
    for index, (end, step) in zip(indices, bounds, strict=True):
        if not (moved := _moves(carried, index, step, op)):
            reason = "its threads would all add to the same sums. Use tile_reduction_using_forall"
            raise LoopError(line(op), reason)
        ((place, distance),) = moved.items()
        if place < len(dims) - 1:
            yield Loop(_LEVELS[unit], dims[place], distance, unit, line(op))
        elif end == _DYNAMIC or unit or len(indices) > 1:
            reason = "a split of K is a fixed count, alone and with no mapping. Use num_threads"
            raise LoopError(line(op), reason)
        else:  # The partial sums have one more dimension than the result.
            yield Loop("split", "k", -(-end // step), line=line(op))


def _moves(sums: Any, index: Any, step: int, loop: Any) -> dict[int, int]:
    """Return how far one step of `index` moves the slice of the sums, along each dimension."""
    users = [use.owner.operation for use in sums.uses]
    if inner := next((op for op in users if op.name == "scf.for"), None):
        # Of the loops that one op makes, only the innermost takes a slice.
        return _moves(inner.regions[0].blocks[0].arguments[1], index, step, loop)
    if not (cut := next((op for op in users if op.name == "tensor.extract_slice"), None)):
        return {}
    values, moved = iter(list(cut.operands)[1:]), dict[int, int]()
    for place, offset in enumerate(cut.attributes["static_offsets"]):
        if offset == _DYNAMIC:
            value = next(values)
            here, after = (_evaluated(value, {index: at}, loop) for at in (0, step))
            moved |= {place: after - here} if after != here else {}
    return moved


def _evaluated(value: Any, indices: Mapping[Any, int], loop: Any) -> int:
    """Compute an offset. Loops that are not in `indices` are at their first step."""
    if isinstance(value.owner, ir.Block):
        return indices.get(value, 0)
    name = getattr(value.owner, "name", "")
    if name == "arith.constant":
        return int(value.owner.attributes["value"].value)
    if name != "affine.apply":
        raise LoopError(line(loop), "its step depends on the call. Use constant tile_sizes")
    mapped = value.owner.attributes["map"].value
    operands = [_evaluated(operand, indices, loop) for operand in value.owner.operands]

    def result(expression: Any) -> int:
        if isinstance(expression, ir.AffineConstantExpr):
            return int(expression.value)
        if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
            skipped = mapped.n_dims * isinstance(expression, ir.AffineSymbolExpr)
            return operands[int(skipped + expression.position)]
        left, right = result(expression.lhs), result(expression.rhs)
        return int(_ARITHMETIC.get(type(expression), lambda a, b: -(-a // b))(left, right))

    return result(mapped.results[0])
