"""The second step of split-K."""

import math

from convgen._ir.control import fold
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.tensors import Point, first_lanes
from convgen._plan.cpu.steps import SumSplits
from convgen._plan.view import Axis, Bound, View


def sum_splits(frame: Frame, step: SumSplits, item: Point) -> None:
    spec, partials, lanes = step.problem.result, frame.buffers["partials"], frame.lanes
    shape = spec.storage_shape
    along = -2 if spec.column_major else step.problem._channel_axis
    outer, channel, inner = axes = (
        Axis("outer", math.prod(shape[:along])),
        Axis("channel", shape[along]),
        Axis("inner", math.prod(shape[along:][1:])),
    )
    out, per_channel = (
        View.dense(spec.name, [Bound(axis.index, axis.extent) for axis in used])
        for used in ((outer, channel, inner), (channel,))
    )
    result, axes = frame.result(out, per_channel).coalesced(axes)
    for run in Span.whole(*axes).piece(item[step.grid[0]], step.CHUNK).runs():
        for position, count in run.vectors(lanes):
            point, mask = run.point(position), first_lanes(count, lanes)
            offset = result.out.offset(point)
            (total,) = fold(
                1,
                step.splits,
                [partials.load(offset, lanes, mask)],
                lambda split, total: [
                    total + partials.load(split * spec.size + offset, lanes, mask)
                ],
            )
            result.store(total, point, run.axis, count)
