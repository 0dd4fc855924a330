"""Emits the loops of a reduction, whose running totals may be scalars or vectors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from convgen._codegen.ir.control import fold
from convgen._codegen.ir.value import Index, Value, equal, maximum, minimum, select
from convgen._codegen.loops.emit.arithmetic import Arithmetic, number, resized
from convgen._codegen.loops.emit.elements import Elements
from convgen._codegen.loops.nest import LoopNest
from convgen._codegen.mlir.extents import live
from convgen._graph.expressions import identity, named, type_of
from convgen._graph.graph import Reduction
from convgen._problem.dtypes import is_float
from convgen._problem.formula import upper_bound
from convgen._support.integers import ceil_div

# A long sum is cut into blocks of this many terms, which keeps its error as small as a layer's.
_BLOCK_TERMS = 512
# A reduction of at most this many terms, such as a pooling window, is unrolled.
_WRITTEN_OUT = 9

# Running totals that are computed side by side. In a reduction with an index, each total is two
# values: the key and the index.
Totals = list[Value]


class Extent(NamedTuple):
    """The number of terms along an axis in this call, and the most that it can be."""

    terms: Any  # an int or an IR value
    most: int


def inner_extents(nest: LoopNest, here: Elements) -> list[Extent]:
    """Return the extents of a nest's inner axes at a point of its outer ones."""
    word, extents = ir.IndexType.get(), []
    for axis, size in enumerate(nest.inner):
        count = size if isinstance(size, int) else resized(live(size), word)
        if nest.loop.counts:
            data = resized(here.scalar().evaluated(nest.loop.counts[axis]), word)
            count = maximum(minimum(data, count), 0)
        extents.append(Extent(count, upper_bound(size)))
    return extents


def outranks(entry: Sequence[Value], other: Sequence[Value]) -> Any:
    """Say whether one (key, index) pair beats another: by greater key, then by lower index."""
    return (entry[0] > other[0]) | (equal(entry[0], other[0]) & (entry[1] < other[1]))


class Reducer:
    def __init__(
        self, reduction: Reduction, arithmetic: Arithmetic, known: Sequence[Value] = ()
    ) -> None:
        """`known` has the values of the row's earlier statistics, which the terms may use."""
        self._known = known
        self._trees = reduction.trees[: 1 if reduction.index is None else 2]
        self._op, self._dtypes = reduction.op, list(map(type_of, self._trees))
        self._arithmetic = arithmetic

    def empty(self, *shape: int) -> Totals:
        """Return the reduction's identity: the total of no terms."""
        starts = map(identity, (self._op, "minimum"), self._dtypes)
        return [number(start.value, start.dtype, *shape) for start in starts]

    def terms(self, elements: Sequence[Elements]) -> Totals:
        return [point.computed(tree, self._known) for point in elements for tree in self._trees]

    def apart(self, totals: Totals) -> list[Totals]:
        width = len(self._trees)
        return [totals[first : first + width] for first in range(0, len(totals), width)]

    def add(self, totals: Sequence[Value], more: Sequence[Value]) -> Totals:
        if len(self._trees) == 1:
            (dtype,), pairs = self._dtypes, zip(totals, more, strict=True)
            return [self._arithmetic.call(named(self._op, dtype), dtype, *pair) for pair in pairs]
        kept: Totals = []
        for old, new in zip(self.apart(list(totals)), self.apart(list(more)), strict=True):
            wins = outranks(new, old)
            kept += [select(wins, *pair) for pair in zip(new, old, strict=True)]
        return kept

    def over(
        self, extents: Sequence[Extent], empty: Totals, terms: Callable[[list[Index]], Totals]
    ) -> Totals:
        """Reduce the terms at every point of some axes, with separate totals for each axis."""
        if not extents:
            return terms([])
        (count, most), *inner = extents

        def at(position: Index) -> Totals:
            return self.over(inner, empty, lambda rest: terms([position, *rest]))

        def between(start: Index, stop: Index) -> Totals:
            return fold(start, stop, empty, lambda place, *totals: self.add(totals, at(place)))

        def add_block(block: Value, *totals: Value) -> Totals:
            start = block * _BLOCK_TERMS
            return self.add(totals, between(start, minimum(start + _BLOCK_TERMS, count)))

        is_fixed = all(isinstance(extent.terms, int) for extent in extents)
        if is_fixed and math.prod(extent.most for extent in extents) <= _WRITTEN_OUT:
            return functools.reduce(self.add, map(at, range(most))) if most else list(empty)
        if self._op == "add" and is_float(self._dtypes[0]) and most > _BLOCK_TERMS:
            return fold(0, ceil_div(count, _BLOCK_TERMS), empty, add_block)
        return between(0, count)


def row_statistics(
    nest: LoopNest, here: Elements, reduce: Callable[[Reducer], Value]
) -> list[Value]:
    """Compute the statistics of the row at `here`, given a way to reduce it."""
    known: list[Value] = []
    for reduction, final in nest.statistics:
        total = reduce(Reducer(reduction, here.arithmetic, known))
        known = [*known, here.evaluated(final, [*known, total])]
    return known
