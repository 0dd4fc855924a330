"""Sums a Winograd result directly, so that a huge input spoils only the windows that hold it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convgen._codegen.core.view import Axis, extent, flatten
from convgen._codegen.cpu.emit.frame import Frame
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.ranges import IndexRange
from convgen._codegen.cpu.emit.stages import Stage
from convgen._codegen.cpu.emit.tensors import Point
from convgen._codegen.cpu.method import MAX_RUN
from convgen._codegen.cpu.methods.winograd.emit.patches import packed_planes
from convgen._codegen.cpu.methods.winograd.emit.transforms import transform
from convgen._codegen.cpu.methods.winograd.steps import WinogradStep
from convgen._codegen.ir.control import fold, loop
from convgen._codegen.ir.value import Index, Value, fma, select
from convgen._problem.dtypes import NUMPY

# A recovered weight is off by fewer than so many ulps of the greatest tap of its channel.
_NOISE_ULPS = 32


def direct_sum(
    frame: Frame,
    step: WinogradStep,
    interval: IndexRange,
    panel: IndexRange,
    where: Point,
    axis: Axis,
    count: Index,
) -> Value:
    """Sum `count` lanes along `axis` from a point, which lie within the columns of `panel`."""
    c, taps = step.tiled.contraction, IndexRange.whole(*step.tiled.summed)
    depth = max(1, MAX_RUN // taps.most)

    def add_patch(ks: IndexRange, i: Value, total: Value) -> list[Value]:
        at = {**where, **ks.point(i)}
        recovered = step.packed and _recovered(frame, step, at, ks.start + i, panel)

        def add_term(tap: Value, total: Value) -> list[Value]:
            point = at | taps.point(tap)
            lhs, rhs = (frame.tensor(view).unwrapped(point, axis) for view in (c.lhs, c.rhs))
            inside = lhs.holds(point, axis, 1) & rhs.holds(point, axis, 1)
            a = lhs.buffer.scalar(select(inside, lhs.offset(point), 0))
            if not recovered:
                return [select(inside, fma(a, rhs.load(point, axis, count), total), total)]
            mask, b = rhs.mask(point, axis, count), recovered.load(tap, 0, frame.lanes)
            added = select(True if mask is None else mask, fma(a, b, total), total)
            return [select(inside, added, total)]

        return fold(0, taps.count, [total], add_term)

    def add_block(number: Value, total: Value) -> list[Value]:
        ks = interval.piece(number, depth)
        return [total + fold(0, ks.count, [frame.zeros()], partial(add_patch, ks))[0]]

    return fold(0, interval.pieces(depth), [frame.zeros()], add_block)[0]


def _recovered(frame: Frame, step: WinogradStep, at: Point, k: Index, panel: IndexRange) -> Stage:
    """Recover the weights from their transform, into a stage with a row for each tap.

    A kernel with bound weights has only the transformed ones.
    """
    assert step.packed
    t, lanes, depth = step.tiled, frame.lanes, step.packed.depth
    planes = packed_planes(frame, step.packed, at, replace(panel, start=k), panel)
    column = flatten([at[axis] for axis in t.contraction.n], [a.extent for a in t.contraction.n])
    taps = Stage(Buffer.on_stack(extent(t.summed) * lanes, frame.zeros().element), lanes)

    def read(point: Sequence[Index]) -> Value:
        plane = planes.at(flatten(point, t.rhs.points))
        return plane.load(k % depth, column - panel.start, lanes)

    def write(tap: Sequence[Index], value: Value) -> None:
        taps.store(value, flatten(tap, [axis.extent for axis in t.summed]), 0)

    transform(read, t.inverses, write)
    _restore_zeros(frame, taps, extent(t.summed))
    return taps


def _restore_zeros(frame: Frame, taps: Stage, count: int) -> None:
    """Flush what is only the recovery's rounding. 0 · ∞ must be NaN, and a ReLU would hide −∞."""

    def larger(tap: Value, greatest: Value) -> list[Value]:
        size = abs(taps.load(tap, 0, frame.lanes))
        return [select(size > greatest, size, greatest)]

    (greatest,) = fold(0, count, [frame.zeros()], larger)
    noise = greatest * float(_NOISE_ULPS * np.finfo(NUMPY[frame.step.machine.dtype]).eps)
    for tap in loop(0, count):
        weight = taps.load(tap, 0, frame.lanes)
        taps.store(select(abs(weight) < noise, 0.0, weight), tap, 0)
