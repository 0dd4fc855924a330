"""Emits the loops that take their last axis in order: prefix sums, scatters and sorts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from convgen._ir.build import integer_type
from convgen._ir.control import fold, loop, repeat, when
from convgen._ir.value import Index, Value, constant, minimum, select
from convgen._mlir.extents import live
from convgen._network.emit.arithmetic import number, resized
from convgen._network.emit.elements import Elements
from convgen._network.emit.reductions import inner_extents, outranks
from convgen._network.expressions import identity, named, type_of
from convgen._network.graph import Sweep
from convgen._network.loop_nest import LoopNest

# Gives the elements at a position of the last axis, for each of the rows that go side by side.
Rows = Callable[[Index], Sequence[Elements]]
# Loops over the positions whose key may reach a threshold, which it asks for as it goes.
Candidates = Callable[[Index, Callable[[], Value]], Iterable[Index]]
# A key, and the index that breaks ties.
Entry = Sequence[Value]


def every_position(count: Index, _: Callable[[], Value]) -> Iterable[Index]:
    return loop(0, count)


def emit_sweep(nest: LoopNest, rows: Rows, candidates: Candidates = every_position) -> None:
    sweep, dtype = nest.sweep, type_of(nest.expression)
    assert sweep
    ((count, _),) = inner_extents(nest, rows(0)[0])

    def combined(here: Elements, before: Value) -> Value:
        value: Value = here.arithmetic.call(
            named(sweep.op, dtype), dtype, before, here.computed(nest.expression)
        )
        return value

    def accumulate(position: Value, *totals: Value) -> list[Value]:
        new = list(map(combined, own := rows(position), totals))
        for here, total in zip(own, new, strict=True):
            here.write(nest.out, total)
        return new

    def scatter(here: Elements) -> None:
        indices = list(map(here.evaluated, sweep.arguments))
        if sweep.op:
            here.write(nest.out, combined(here, here.read(nest.out, *indices)), *indices)
        else:
            value = here.result(nest.out, nest.expression)
            here.store(nest.out, value, here.clamped(nest.out, indices))

    if sweep.kind == "prefix":
        fold(0, count, [here.computed(sweep.arguments[0]) for here in rows(0)], accumulate)
    elif sweep.kind == "scatter":
        for position in loop(0, count):
            for here in rows(position):
                scatter(here)
    else:
        _sort(nest, sweep, lambda position: rows(position)[0], count, candidates)


def _sort(
    nest: LoopNest, sweep: Sweep, at: Callable[[Index], Elements], count: Index, candidates: Any
) -> None:
    """Keep the best entries in a heap whose root is the worst of them, then take them off it."""
    heap = _Heap(nest, at(0))
    for slot in loop(0, heap.capacity):
        heap.put(slot, heap.blank)
    for position in candidates(count, lambda: heap.get(0)[0]):
        entry = [at(position).computed(tree) for tree in (nest.expression, *sweep.arguments)]
        with when(outranks(entry, heap.get(0))):
            heap.replace_root(entry, heap.capacity)
    for taken in loop(1, heap.capacity):
        size = heap.capacity - taken
        last = heap.get(size)
        heap.put(size, heap.get(0))
        heap.replace_root(last, size)


class _Heap:
    """A binary heap in one row of a sort's result. Its slots are counted in i32."""

    def __init__(self, nest: LoopNest, row: Elements) -> None:
        self._out, self._row, self._word = nest.out, row, integer_type(32)
        self.capacity = resized(live(nest.out.coordinates[1].size), self._word)
        # This loses to every real entry.
        starts = (identity(op, nest.out.dtype) for op in ("maximum", "minimum"))
        self.blank = [number(each.value, each.dtype) for each in starts]

    def get(self, slot: Index) -> Entry:
        return [self._row.read(self._out, *self._indices(part, slot)) for part in (0, 1)]

    def put(self, slot: Index, entry: Entry) -> None:
        for part, value in enumerate(entry):
            self._row.write(self._out, value, *self._indices(part, slot))

    def replace_root(self, entry: Entry, size: Value) -> None:
        """Drop the root of a heap of `size` entries, and let a new one sink to its place."""

        def sink(hole: Value) -> tuple[Value, list[Value]]:
            left, right = (minimum(hole * 2 + side, size - 1) for side in (1, 2))
            children = self.get(left), self.get(right)
            is_right = outranks(*children)
            worse = [select(is_right, b, a) for a, b in zip(*children, strict=True)]
            sinks = (hole * 2 + 1 < size) & outranks(entry, worse)
            self.put(hole, [select(sinks, *pair) for pair in zip(worse, entry, strict=True)])
            return sinks, [select(is_right, right, left)]

        repeat([constant(0, self._word)], sink)

    def _indices(self, part: int, slot: Index) -> list[Value]:
        return [resized(each, self._word) for each in (part, slot)]
