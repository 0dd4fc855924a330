"""Emits one work item of a loop on a CPU."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from convgen._codegen.ir.control import fold, loop, when
from convgen._codegen.ir.value import Index, Value, minimum, select
from convgen._codegen.loops.emit.arithmetic import any_lane, number
from convgen._codegen.loops.emit.cpu_elements import LoopBuffers, Scalar, Vector
from convgen._codegen.loops.emit.reductions import (
    Extent,
    Reducer,
    Totals,
    inner_extents,
    row_statistics,
)
from convgen._codegen.loops.emit.sweeps import emit_sweep, every_position
from convgen._codegen.loops.nest import axes_of
from convgen._codegen.loops.plan import CpuLoop
from convgen._codegen.mlir.extents import live, live_point
from convgen._graph.expressions import identity, named, type_of
from convgen._graph.graph import Sweep
from convgen._graph.tensor import GraphTensor
from convgen._problem.formula import upper_bound


def emit_item(plan: CpuLoop, memory: LoopBuffers, item: Value) -> None:
    shape = plan.nest.outer
    block, chunk = divmod(item, live(plan.chunks))
    length, start = live(shape[plan.axis]), chunk * plan.chunk
    end = length if plan.chunks == 1 else minimum(start + plan.chunk, length)
    first, rows = block * plan.rows, live(math.prod(plan.grid))
    for row in loop(first, minimum(first + plan.rows, rows)) if plan.grid else [0]:
        points = [list(live_point(axes_of(plan.grid), row).values())]
        if plan.height > 1:  # Past the last row, that row is computed again.
            ((*others, group),), last = points, live(shape[plan.axis - 1] - 1)
            points = [[*others, minimum(group * plan.height + n, last)] for n in range(plan.height)]
        if plan.inwards:
            for position in loop(start, end):
                _compute_inwards(plan, memory, [*points[0], position])
            continue
        for places in _vectors(start, end, shape[plan.axis], plan.lanes, plan.vectors):
            _compute(plan, memory, [([*p, at], count) for p in points for at, count in places])


def _vectors(
    start: Index, end: Index, length: Any, lanes: int, group: int
) -> Iterator[list[tuple[Index, Index]]]:
    """Loop over groups of vectors, then single vectors, and then the rest under a mask."""
    for count in dict.fromkeys((group, 1)):
        width = count * lanes
        stop = end if length % width == 0 else end - (end - start) % width
        for at in loop(start, stop, width):
            yield [(at + number * lanes, lanes) for number in range(count)]
        if length % width == 0:
            return
        start = stop
    with when(start < end):
        yield [(start, end - start)]


def _compute(plan: CpuLoop, memory: LoopBuffers, places: list[tuple[list[Index], Index]]) -> None:
    """Compute and store the vectors that start at some points."""
    nest, out = plan.nest, plan.nest.out

    def vectors(*more: Index) -> list[Vector]:
        return [Vector(memory, [*at, *more], plan.axis, plan.lanes, n) for at, n in places]

    if nest.sweep:
        emit_sweep(nest, vectors)
    elif nest.reduction:
        reducer = Reducer(nest.reduction, memory.arithmetic)
        extents, empty = inner_extents(nest, vectors()[0]), reducer.empty(plan.lanes) * len(places)
        totals = reducer.over(extents, empty, lambda at: reducer.terms(vectors(*at)))
        pairs = zip(outputs := vectors(), reducer.apart(totals), strict=True)
        _store(
            out,
            outputs,
            [vector.result(out, nest.expression, total[-1:]) for vector, total in pairs],
        )
    elif plan.axis == out.rank - 1:
        _store(
            out, outputs := vectors(), [vector.result(out, nest.expression) for vector in outputs]
        )
    else:
        columns = [vectors(column)[0] for column in range(upper_bound(out.shape[-1]))]
        values = [vector.result(out, nest.expression) for vector in columns]
        if out.strides[-2:] == (len(columns), 1):
            columns[0].store_interleaved(out, values)
        else:
            _store(out, columns, values)


def _store(out: GraphTensor, vectors: Sequence[Vector], values: Sequence[Value]) -> None:
    """Store values after all are computed, so that no store keeps equal loads from merging."""
    for vector, value in zip(vectors, values, strict=True):
        vector.store(out, value)


def _compute_inwards(plan: CpuLoop, memory: LoopBuffers, point: list[Index]) -> None:
    """Compute one point of the outer axes, with vectors along the last inner axis."""
    nest, lanes = plan.nest, plan.lanes

    def vector(at: Sequence[Index], count: Index = lanes) -> Vector:
        return Vector(memory, [*point, *at], len(point) + len(at) - 1, lanes, count)

    def candidates(first: Index, count: Index, threshold: Callable[[], Value]) -> Iterator[Index]:
        """Loop over positions, skipping each vector in which no key reaches the threshold."""
        for start in loop(first, count, lanes):
            end = minimum(start + lanes, count)
            keys = vector([start], end - start).computed(nest.expression)
            with when(any_lane(keys >= threshold())):
                yield from loop(start, end)

    here = Scalar(memory, point)
    if nest.reduction:
        total = _reduced(plan, Reducer(nest.reduction, here.arithmetic), here, vector)
        here.store(nest.out, here.result(nest.out, nest.expression, [total]))
    elif nest.statistics:
        known = row_statistics(nest, here, lambda reducer: _reduced(plan, reducer, here, vector))
        for ((start, count),) in _vectors(0, live(nest.inner[0]), nest.inner[0], lanes, 1):
            elements = vector([start], count)
            elements.store(nest.out, elements.result(nest.out, nest.expression, known))
    elif nest.sweep and nest.sweep.kind == "prefix":
        _accumulate(plan, nest.sweep, here, vector)
    else:
        filtered = candidates if nest.loop.kind == "sort" else every_position
        emit_sweep(nest, lambda position: [Scalar(memory, [*point, position])], filtered)


def _reduced(plan: CpuLoop, reducer: Reducer, here: Scalar, vector: Callable[..., Vector]) -> Value:
    lanes = plan.lanes
    *outer, (length, most) = inner_extents(plan.nest, here)
    empty, width = reducer.empty(lanes), plan.vectors * lanes

    def ragged(at: Sequence[Index], count: Index) -> Totals:
        terms = reducer.terms([tail := vector(at, count)])
        mask = True if tail.mask is None else tail.mask
        return [select(mask, *pair) for pair in zip(terms, empty, strict=True)]

    def row(at: Sequence[Index]) -> Totals:
        whole, rest = divmod(length, width)
        starts = range(0, width, lanes)
        totals = reducer.over(
            [Extent(whole, most // width)],
            empty * plan.vectors,
            lambda n: reducer.terms([vector([*at, n[0] * width + start]) for start in starts]),
        )
        if isinstance(rest, Value) or rest:
            count = (rest + lanes - 1) // lanes
            totals += reducer.over(
                [Extent(count, count if isinstance(count, int) else plan.vectors)],
                empty,
                lambda n: ragged(
                    [*at, whole * width + n[0] * lanes], minimum(rest - n[0] * lanes, lanes)
                ),
            )
        return functools.reduce(reducer.add, reducer.apart(totals))

    total = reducer.over(outer, empty, row)
    while half := total[0].shape[0] // 2:
        halves = ([x.shuffle(range(start, start + half)) for x in total] for start in (0, half))
        total = reducer.add(*halves)
    return total[-1].extract(0)


def _accumulate(plan: CpuLoop, sweep: Sweep, here: Scalar, vector: Callable[..., Vector]) -> None:
    """Store a row's running totals. The scan within a vector takes log2(lanes) shifts."""
    nest, lanes, dtype = plan.nest, plan.lanes, type_of(plan.nest.expression)
    combine = functools.partial(here.arithmetic.call, named(sweep.op, dtype), dtype)
    blank = number(identity(sweep.op, dtype).value, dtype, lanes)

    def store(elements: Vector, before: Value) -> list[Value]:
        totals = elements.computed(nest.expression)
        for shift in (2**level for level in range(lanes.bit_length() - 1)):
            shifted = blank.shuffle(range(lanes - shift, 2 * lanes - shift), totals)
            totals = combine(shifted, totals)
        elements.write(nest.out, totals := combine(before, totals))
        return [totals.shuffle([lanes - 1] * lanes)]

    ((count, _),) = inner_extents(nest, here)
    whole, rest = divmod(count, lanes)
    start = [here.evaluated(sweep.arguments[0]).broadcast(lanes)]
    (before,) = fold(0, whole, start, lambda n, before: store(vector([n * lanes]), before))
    if isinstance(rest, Value) or rest:
        with when(rest > 0):
            store(vector([whole * lanes], rest), before)
