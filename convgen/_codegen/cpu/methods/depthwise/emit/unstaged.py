"""The loop nests of depthwise convolutions that read their tensors in place."""

from collections.abc import Iterator
from dataclasses import replace

from convgen._codegen.core.contraction import SlidingWindow
from convgen._codegen.core.view import Affine, Axis, extent, flatten
from convgen._codegen.cpu.emit.frame import Frame, emit_item
from convgen._codegen.cpu.emit.multiply import Factor, multiply
from convgen._codegen.cpu.emit.prefetch import WHOLE, Share, prefetch, prefetch_result
from convgen._codegen.cpu.emit.ranges import IndexRange
from convgen._codegen.cpu.emit.stages import Stage, fill, store_result_tile, store_stage
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point
from convgen._codegen.cpu.methods.depthwise.unstaged import (
    PackFilterRows,
    UnstagedForward,
    UnstagedStep,
    UnstagedWeightGradient,
)
from convgen._codegen.cpu.steps import Tiling
from convgen._codegen.ir.control import loop, when
from convgen._codegen.ir.value import Index, maximum, minimum
from convgen._codegen.mlir.extents import live, live_at

# How many positions ahead a one-dimensional convolution prefetches.
_AHEAD = 16


@emit_item.register
def pack_filter_rows(step: PackFilterRows, frame: Frame, item: Point) -> None:
    taps = step.lanes.filter
    columns = IndexRange.whole(*taps.columns).piece(item[step.grid[0]], step.CHUNK)
    stage = Stage(frame.buffers["packed"], step.width, step.start).corner(0, columns.start)
    fill(stage, frame.tensor(taps.view), {}, IndexRange.whole(*taps.rows), columns, taps.transposed)


@emit_item.register
def unstaged_forward(step: UnstagedForward, frame: Frame, item: Point) -> None:
    part, s, tiling = step.lanes.part, step.lanes.sliding, step.tiling
    positions = IndexRange.whole(*part.m).piece(item[step.grid[0]], step.choice.block[0])
    data, result = frame.tensor(part.data), frame.result(part.out, part.broadcasts)
    sums, phases = Stage(frame.stages["sums"], 0), IndexRange.whole(*s.phases)
    weights = Stage(frame.buffers["packed"], step.packed.width, step.packed.start)
    shape = [tap.extent for tap in s.taps]
    for run in positions.runs():
        for x in loop(0, run.count):
            at = run.point(x)
            taps = {tap: _clip(data, at, IndexRange.whole(tap)) for tap in s.taps}
            first = {tap: indices.start for tap, indices in taps.items()}
            counts = {tap: indices.count for tap, indices in taps.items()}
            for phase in loop(0, phases.count):
                row = phase * extent(s.taps) + flatten(list(first.values()), shape)
                for start, stored in tiles_of(step, item):
                    below = _below(s, at | phases.point(phase))
                    _prefetch_fresh(Share(phase, phases.most), data, s, below, stored)
                    prefetch_result(WHOLE, result, below, stored)
                    lhs = _in_place(data, at | first | {s.group: start}, tiling, s.taps)
                    tap = flatten([tap.index for tap in s.taps], shape)
                    rhs = weights.corner(row, start).factor(tap, tiling.column)
                    with multiply(tiling, lhs, rhs, counts) as (_, tile):
                        where, one = at | phases.point(phase), IndexRange.whole()
                        store_result_tile(
                            tile, sums, True, result, where, one, stored, (0, stored.start - start)
                        )


@emit_item.register
def unstaged_weight_gradient(step: UnstagedWeightGradient, frame: Frame, item: Point) -> None:
    part, s, tiling, split = step.lanes.part, step.lanes.sliding, step.tiling, item[step.grid[0]]
    data, plain = frame.tensor(part.data), frame.tensor(part.lhs)
    x, (along,), taps = s.positions[-1], tiling.reductions, IndexRange.whole(*s.taps)
    channels = channels_of(step, item)
    sums = Stage(frame.stages["sums"], step.sums_pitch)
    for offset in loop(0, taps.count * sums.pitch, frame.lanes):
        sums.store(frame.zeros(), 0, offset)

    pieces = IndexRange.whole(*step.pieces).split(split, step.choice.splits)
    for number in loop(0, pieces.count):
        row = pieces.point(number)
        xs = IndexRange.whole(x).piece(row[step.pieces[-1]], along.extent)
        for start, stored in tiles_of(step, item):
            for tap in loop(0, taps.count):
                share, below = Share(tap, taps.most), _below(s, row | {x: xs.start})
                _prefetch_fresh(share, data, s, below, xs, stored)
                prefetch(share, plain, below, xs, stored)
                met = _clip(data, row | taps.point(tap), xs)
                at = row | taps.point(tap) | {x: met.start, s.group: start}
                lhs, rhs = (_in_place(side, at, tiling, (x,)) for side in (data, plain))
                with (
                    when(data.holds(at, x, 1)),
                    multiply(tiling, lhs, rhs, {along: met.count}) as (_, tile),
                ):
                    kept = sums.corner(tap, stored.start - channels.start)
                    kept.store_tile(kept.accumulate(tile, first=False))

    result = frame.result(part.out, part.broadcasts, split)
    for start, stored in tiles_of(step, item):
        stage = sums.corner(0, 2 * stored.start - start - channels.start)
        store_stage(stage, result, {}, taps, stored, step.lanes.filter.transposed)


def _below(s: SlidingWindow, at: Point) -> Point:
    """Choose where to prefetch: a row further down, or further along the only row."""
    axis, distance = (s.positions[-2], 1) if len(s.positions) > 1 else (s.positions[0], _AHEAD)
    return {**at, axis: at[axis] + distance}


def _prefetch_fresh(
    share: Share, data: KernelOperand, s: SlidingWindow, at: Point, *ranges: IndexRange
) -> None:
    """Prefetch the part of these windows that the windows before them have not read."""
    counts = map(min, s.strides, (tap.extent for tap in s.taps))
    fresh = [
        IndexRange((tap,), tap.extent - n, n, n) for tap, n in zip(s.taps, counts, strict=True)
    ]
    prefetch(share, data, at, *fresh, *ranges)


def channels_of(step: UnstagedStep, item: Point) -> IndexRange:
    return IndexRange.whole(step.lanes.sliding.group).piece(
        item[step.grid[-1]], step.choice.block[1]
    )


def tiles_of(step: UnstagedStep, item: Point) -> Iterator[tuple[Index, IndexRange]]:
    """Loop over an item's tiles, and yield each one's first channel and those that it stores."""
    width = step.choice.tile[1]
    for stored in channels_of(step, item).blocks(width):
        start = (
            minimum(stored.start, step.channels - width) if step.channels % width else stored.start
        )
        yield start, stored


def _clip(tensor: KernelOperand, at: Point, indices: IndexRange) -> IndexRange:
    """Return the part of a range along one axis that is inside the tensor."""
    (axis,), first, end = indices.axes, indices.start, indices.start + indices.count
    for bound in tensor.view.bounds:
        if step := bound.index[axis]:
            origin = live_at(bound.index, at)
            first = maximum(first, (maximum(0 - origin, 0) + (step - 1)) // step)
            end = minimum(end, (maximum(live(bound.size) - origin, 0) + (step - 1)) // step)
    return replace(indices, start=first, count=maximum(end - first, 0), grain=1)


def _in_place(tensor: KernelOperand, at: Point, tiling: Tiling, summed: tuple[Axis, ...]) -> Factor:
    """Make a factor that reads the tensor from `at`. The reductions step along `summed`."""
    steps = zip(tiling.reductions, summed, strict=True)
    offset = sum(
        (reduction.index * tensor.view.offset[axis] for reduction, axis in steps), Affine()
    )
    return Factor(tensor.buffer, tensor.offset(at), offset + tiling.column)
