"""Where a register tile's sums go when its multiply is done."""

from convgen._cpu.emit.multiply import Sums
from convgen._cpu.emit.ranges import IndexRange
from convgen._cpu.emit.stages import Stage, store_stage
from convgen._cpu.emit.tensors import Point, Result
from convgen._ir.control import branch, when
from convgen._ir.value import Condition, Index, equal


def store_result_tile(
    sums: Sums,
    kept: Stage,
    last: Condition,
    result: Result,
    at: Point,
    rows: IndexRange,
    columns: IndexRange,
    skipped: tuple[Index, Index] = (0, 0),
) -> None:
    """After the `last` block of K store the tile's `rows` and `columns`; before it, keep the tile.

    A whole tile goes straight from its registers. A ragged one goes by way of `kept`, so that the
    code for masks is not repeated per register. Its first `skipped` (rows, columns) are not stored.
    """
    height, vectors = (count + 1 for count in max(sums))
    width = vectors * result.lanes
    joined, axes = result.coalesced(columns.axes)
    run, first = axes[-1], columns.over(axes).point(0)

    def from_registers() -> None:
        flat, row_axes = joined.coalesced(rows.axes)
        for (row, vector), value in sums.items():
            point = {**at, **rows.over(row_axes).point(row), **first}
            point[run] += vector * result.lanes
            flat.store(value, point, run, result.lanes)

    def through_stage() -> None:
        kept.store_tile(sums)
        with when(last):
            store_stage(kept.corner(*skipped), result, at, rows, columns)

    whole = last & equal(rows.count, height) & equal(columns.count, width)
    if len(axes) > 1 and run.extent % width:
        whole &= first[run] + width <= run.extent
    plain = joined.view.stride(run) == 1 and not joined.view.bounds and joined.is_cheap
    branch(plain and whole, from_registers, through_stage)
