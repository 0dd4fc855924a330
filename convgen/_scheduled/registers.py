"""Writes a CPU tile's `vector.contract` out as loads and fused multiply-adds.

MLIR would read the left operand as a column and shuffle it into place, at half the speed. Here
an operand that does not run along the lanes is loaded as a scalar and broadcast, right beside
the multiply-adds that use it. Elements at one address are loaded once, so a sliding window stays
in registers.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from convgen._ir.build import find
from convgen._ir.value import Value, emit, fma, index, shaped

Point = Sequence[int]


def unroll_into_registers(module: ir.Module) -> None:
    for op in find(module, "vector.contract"):
        if "convgen.registers" in op.attributes:
            with ir.InsertionPoint(op):
                op.result.replace_all_uses_with(_unroll(op).raw)
            op.erase()


def _unroll(contract: Any) -> Value:
    """Both factors span the whole iteration space: the result's axes, then the reduced ones."""
    result = Value(contract.operands[2])
    lane = len(result.shape) - 1
    lhs, rhs = (_Factor(operand.owner, lane) for operand in list(contract.operands)[:2])
    space = [range(1 if axis == lane else size) for axis, size in enumerate(lhs.shape)]
    sums = {at: result.extract(*at) for at in itertools.product(*space[:lane])}
    for point in sorted(itertools.product(*space), key=lhs.address):
        right = rhs.load(point)
        sums[point[:lane]] = fma(lhs.load(point), right, sums[point[:lane]])
    for at, total in sums.items():
        result = result.insert(total, *at)
    return result


class _Factor:
    """A `vector.transfer_read`, element by element."""

    def __init__(self, read: Any, lane: int) -> None:
        self.source = read.operands[0]
        self.shape = Value(read.result).shape
        self._lane = lane
        self._origin = [Value(each) for each in list(read.operands)[1 : 1 + self.source.type.rank]]
        results = read.attributes["permutation_map"].value.results
        # The axis of the iteration space that runs along each dimension of the source.
        self._axes = {
            ir.AffineDimExpr(expression).position: axis
            for axis, expression in enumerate(results)
            if isinstance(expression, ir.AffineDimExpr)
        }
        self._strides, _ = self.source.type.get_strides_and_offset()
        self._loaded: dict[int, Value] = {}

    def address(self, point: Point) -> int:
        return sum(self._strides[dimension] * point[axis] for dimension, axis in self._axes.items())

    def load(self, point: Point) -> Value:
        address = self.address(point)
        if address not in self._loaded:
            at = [
                index(origin + point[self._axes[dimension]]) if dimension in self._axes else origin
                for dimension, origin in enumerate(self._origin)
            ]
            element, lanes = self.source.type.element_type, self.shape[self._lane]
            if self._lane in self._axes.values():
                loaded = emit("vector.load", shaped(element, (lanes,)), self.source, *at)
            else:
                loaded = emit("memref.load", element, self.source, *at).broadcast(lanes)
            self._loaded[address] = loaded
        return self._loaded[address]
