"""The loop nest of implicit GEMM."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from convgen._core.view import Affine, Axis
from convgen._cpu.emit.cursor import Cursor
from convgen._cpu.emit.frame import Frame, GemmBlock, emit_item
from convgen._cpu.emit.memory import Buffer
from convgen._cpu.emit.multiply import Factor, Sums, multiply
from convgen._cpu.emit.panels import Panels
from convgen._cpu.emit.prefetch import WHOLE, Share, prefetch, prefetch_result
from convgen._cpu.emit.ranges import IndexRange, Piece
from convgen._cpu.emit.stages import Stage, fill, store_result_tile, store_stage
from convgen._cpu.emit.tensors import Point, Tensor
from convgen._cpu.emit.vnni import column_shifts
from convgen._cpu.methods.implicit_gemm.step import GemmStep
from convgen._cpu.steps import Tiling
from convgen._ir.control import loop, when
from convgen._ir.value import Condition, Index, equal, maximum, negate, select
from convgen._mlir.extents import live

Side = TypeVar("Side", IndexRange, Affine, Index)


@emit_item.register
def gemm(step: GemmStep, frame: Frame, item: Point) -> None:
    block = _GemmItem(frame, step, item)
    if step.tiling:
        block.multiply(step.tiling)
    else:
        block.store_zeros()


class _GemmItem(GemmBlock):
    """This emits one item: its fills, its multiply, its prefetches and its stores."""

    def __init__(self, frame: Frame, step: GemmStep, item: Point) -> None:
        super().__init__(step, item)
        self.frame, self.step, self.operands, c = frame, step, step.operands, step.contraction
        self.result = frame.result(c.out, c.broadcasts, self.split)
        self.sums = Stage(frame.stages["sums"], step.sums_pitch)
        self.height, self.width, _ = step.choice.tile
        self.shifts = Stage(frame.stages["shifts"], self.width)
        self.cursor = Cursor(step.prefetched_bytes) if step.prefetched_bytes else None
        # Rows that are multiplied ahead of the block's own, so that no tile reads past the end.
        self.early: Index = 0
        if step.starts_early:
            self.early = self.rows.pieces(self.height) * self.height - self.rows.count

    def multiply(self, tiling: Tiling) -> None:
        """For each block of K, stage the right operand whole and the left one band by band."""
        tile_m, tile_n = tiling.tiles
        row, _, _ = tiling.registers
        run, step = tiling.reductions
        m, k = tile_m.index * self.height + row.index, run.index * step.extent + step.index
        for ks in self.interval.blocks(self.step.block[2]):
            panels = self._rhs(ks)
            rhs = panels.first.factor(k, tile_n.index * panels.distance + tiling.column)
            self._sum_shifts(panels, ks)
            ahead = self.after(self.frame, self.step, ks)
            aim = self._weights_ahead(ks, *ahead)
            for band in self.rows.blocks(self.step.band):
                aim(band.number * tile_m.extent, 0)
                if self.step.window_run:
                    lhs = self._window_or_stage(band, ks, tiling)
                elif self.step.stages_ragged_band:
                    lhs = self._rows_or_stage(band, ks, tiling)
                else:
                    lhs = self._lhs(band, ks).factor(*self._by_lhs(m, k))
                counts = {
                    tile_m: band.pieces(self.height),
                    tile_n: self.columns.pieces(self.width),
                    step: step.extent if self.step.window_run else ks.count,
                }
                with multiply(tiling, lhs, rhs, counts) as ((i, j), sums):
                    i += band.number * tile_m.extent
                    self._accumulate(i, j, self._unshifted(j, sums), ks.is_first, ks.is_last)
                    self._prefetch_next(i, j, ks, *ahead)
                    is_last = equal(j + 1, counts[tile_n])
                    aim(select(is_last, i + 1, i), select(is_last, 0, j + 1))
        if self.operands.out.transposed:
            self._store(self.sums.corner(self.early, 0))

    def store_zeros(self) -> None:
        """Store an empty reduction, in which every row of the block is the same row of zeros."""
        for column in loop(0, self.sums.pitch, self.frame.lanes):
            self.sums.store(self.frame.zeros(), 0, column)
        self._store(replace(self.sums, pitch=0))

    def _store(self, sums: Stage) -> None:
        store_stage(
            sums, self.result, self.at, self.rows, self.columns, self.operands.out.transposed
        )

    def _by_lhs(self, m: Side, k: Side) -> tuple[Side, Side]:
        return (m, k) if self.operands.lhs_by_rows else (k, m)

    def _lhs(self, band: IndexRange, ks: IndexRange) -> Stage:
        lhs = self.operands.lhs
        if self.step.lhs_in_place:
            return self.frame.in_place(lhs, self.at).corner(
                *self._by_lhs(band.start - self.early, ks.start)
            )
        stage = Stage(self.frame.stages["lhs"], self.step.lhs_pitch)
        fill(stage, self.frame.tensor(lhs.view), self.at, *self._by_lhs(band, ks))
        return stage

    def _window_or_stage(self, band: IndexRange, ks: IndexRange, tiling: Tiling) -> Factor:
        """Read a tile's windows where they lie, if they are in one row and meet no padding."""
        row, run = tiling.registers[0], tiling.reductions[0]
        source, k_axes = self.frame.tensor(self.operands.lhs.view).coalesced(ks.axes)
        source, m_axes = source.coalesced(band.axes)
        x, outer = m_axes[-1], k_axes[max(-2, -len(k_axes))]
        first = self.at | band.over(m_axes).point(0) | ks.over(k_axes).point(0)
        last = first | {x: first[x] + (row.extent - 1)} | ks.over(k_axes).point(ks.most - 1)
        inside = equal(band.count, row.extent) & (last[x] < live(x.size))
        inside &= source.holds(first, x, 1) & source.holds(last, x, 1)
        strides = {row: live(source.view.offset[x]), run: live(source.view.offset[outer])}
        return self._or_stage(inside, source, first, strides, band, ks, tiling)

    def _rows_or_stage(self, band: IndexRange, ks: IndexRange, tiling: Tiling) -> Factor:
        row, lhs = tiling.registers[0], self.operands.lhs
        assert lhs.pitch is not None
        source, first = self.frame.tensor(lhs.view), self.at | band.point(0) | ks.point(0)
        whole = equal(band.count, row.extent)
        return self._or_stage(whole, source, first, {row: lhs.pitch}, band, ks, tiling)

    def _or_stage(
        self,
        inside: Condition,
        source: Tensor,
        first: Point,
        strides: dict[Axis, Index],
        band: IndexRange,
        ks: IndexRange,
        tiling: Tiling,
    ) -> Factor:
        """Read a band in place from `first` with these strides if `inside`, or else stage it."""
        row, (run, step) = tiling.registers[0], tiling.reductions
        with when(negate(inside)):
            self._lhs(band, ks)
        stage = Stage(self.frame.stages["lhs"], self.step.lhs_pitch)
        staged = stage.factor(row.index, run.index * step.extent + step.index)
        in_place = source.buffer.address + source.offset(first) * source.buffer.itemsize
        buffer = Buffer.at(select(inside, in_place, stage.buffer.address), stage.buffer.element)
        chosen = {axis: select(inside, own, staged.offset[axis]) for axis, own in strides.items()}
        return replace(staged, buffer=buffer, strides=chosen)

    def _rhs(self, ks: IndexRange) -> Panels:
        rhs = self.operands.rhs
        if self.step.packed:
            return Panels.packed(self.frame, self.step.packed, self.at, ks, self.columns)
        if self.step.rhs_in_place:
            first = self.frame.in_place(rhs, self.at).corner(ks.start, self.columns.start)
            return Panels(first, self.width)
        stage = Stage(self.frame.stages["rhs"], self.width)
        panels = Panels(stage, self.width * self.step.block[2])
        panels.fill(self.frame.tensor(rhs.view), self.at, ks, self.columns, rhs.transposed)
        return panels

    def _sum_shifts(self, panels: Panels, ks: IndexRange) -> None:
        dot, lanes = self.step.machine.dot, self.frame.lanes
        if dot and dot.shift:
            for j in loop(0, self.columns.pieces(self.width)):
                panel = panels.first.corner(0, j * panels.distance)
                for v, shifts in enumerate(column_shifts(dot, panel, ks.count, self.width, lanes)):
                    self.shifts.store(shifts, j, v * lanes)

    def _unshifted(self, j: Index, sums: Sums) -> Sums:
        if not self.step.is_shifted:
            return sums
        lanes = self.frame.lanes
        return {at: each - self.shifts.load(j, at[1] * lanes, lanes) for at, each in sums.items()}

    def _accumulate(
        self, i: Index, j: Index, sums: Sums, first: Condition, last: Condition
    ) -> None:
        kept = self.sums
        if self.step.keeps_block:
            kept = kept.corner(i * self.height, j * self.width)
        sums = kept.accumulate(sums, first)
        if self.operands.out.transposed:
            kept.store_tile(sums)
            return
        rows, columns = self.rows.piece(i, self.height), self.columns.piece(j, self.width)
        skipped: Index = 0
        if self.step.starts_early:
            top = i * self.height - self.early
            skipped = maximum(0 - top, 0)
            rows = IndexRange(
                rows.axes, self.rows.start + top + skipped, self.height - skipped, rows.most
            )
        store_result_tile(sums, kept, last, self.result, self.at, rows, columns, (skipped, 0))

    def _weights_ahead(
        self, ks: Piece, block: GemmBlock, next_ks: IndexRange
    ) -> Callable[[Index, Index], None]:
        """Return what gives each tile its share of the packed weights that come next."""
        step, cursor = self.step, self.cursor
        if not (step.packed and cursor):
            return lambda i, j: None
        first: Index = 0
        stride: Index = step.prefetched_bytes
        if step.holds_rhs and (sharers := step.grid[-1]).extent > 1:
            # Of the items that share weights, the first fetches them, and all fetch the next ones.
            number, count = self.rows.start // step.block[0], live(sharers.size)
            block = GemmBlock(step, self.frame.item_ahead(select(ks.is_last, count - number, 0)))
            next_ks = block.interval.piece(select(ks.is_last, 0, ks.number + 1), step.block[2])
            first = select(ks.is_last, number * (step.block[0] // self.height), 0)
            own = select(equal(number, 0), stride, 0)
            stride = select(ks.is_last, (stride + count - 1) // count, own)
        panels = Panels.packed(self.frame, step.packed, block.at, next_ks, block.columns)

        def aim(i: Index, j: Index) -> None:
            panel = panels.first.corner(0, j * panels.distance)
            cursor.aim(panel, (first + i) * stride * step.block[2], stride)

        return aim

    def _prefetch_next(
        self, i: Index, j: Index, ks: Piece, block: GemmBlock, next_ks: IndexRange
    ) -> None:
        step, frame, c = self.step, self.frame, self.operands.contraction
        down, across = (step.block[0] // self.height, step.block[1] // self.width)
        of_block, of_band = Share(i * across + j, down * across), Share(j, across)
        if self.operands.lhs_by_rows:
            # With one tile to a band, the next band is needed at once.
            rows = self.rows.beyond(i + (1 if across > 1 else 2), self.height)
            prefetch(of_band, frame.tensor(c.lhs), self.at, rows, ks)
        else:
            prefetch(of_block, frame.tensor(c.lhs), block.at, block.rows, next_ks)
        if not step.packed:
            prefetch(of_block, frame.tensor(c.rhs), block.at, next_ks, block.columns)
        if not self.operands.out.transposed:
            tile = self.rows.beyond(i + 1, self.height), self.columns.beyond(j, self.width)
            with when(ks.is_last):
                prefetch_result(WHOLE, self.result, self.at, *tile)
