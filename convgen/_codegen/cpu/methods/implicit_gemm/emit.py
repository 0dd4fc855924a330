"""The loop nest of implicit GEMM."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from convgen._codegen.core.view import Affine, Axis
from convgen._codegen.cpu.emit import amx
from convgen._codegen.cpu.emit.cursor import Cursor
from convgen._codegen.cpu.emit.frame import Frame, GemmBlock, emit_item
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.multiply import Factor, Sums, multiply
from convgen._codegen.cpu.emit.panels import Panels
from convgen._codegen.cpu.emit.prefetch import WHOLE, Share, prefetch, prefetch_result
from convgen._codegen.cpu.emit.ranges import IndexRange, Piece
from convgen._codegen.cpu.emit.stages import Stage, fill, store_result_tile, store_stage
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point
from convgen._codegen.cpu.emit.vnni import column_shifts
from convgen._codegen.cpu.methods.implicit_gemm.amx import AmxStep
from convgen._codegen.cpu.methods.implicit_gemm.step import GemmStep
from convgen._codegen.cpu.steps import Tiling
from convgen._codegen.ir.control import loop, when
from convgen._codegen.ir.value import Condition, Index, equal, maximum, negate, select
from convgen._codegen.mlir.extents import live
from convgen._support.integers import ceil_div

Side = TypeVar("Side", IndexRange, Affine, Index)
# Points the cursor at the weights that the tile at this row and column is to prefetch.
Aim = Callable[[Index, Index], None]


@emit_item.register
def gemm(step: GemmStep, frame: Frame, item: Point) -> None:
    if not step.tiling:
        _GemmItem(frame, step, item).store_zeros()
    elif isinstance(step, AmxStep):
        with amx.configured(step.choice.tile[2]):
            _AmxItem(frame, step, item).multiply(step.tiling)
    else:
        _GemmItem(frame, step, item).multiply(step.tiling)


class _GemmItem(GemmBlock):
    """The emitter of one item: its fills, its multiply, its prefetches and its stores."""

    def __init__(self, frame: Frame, step: GemmStep, item: Point) -> None:
        super().__init__(step, item)
        self.frame, self.step, self.operands, c = frame, step, step.operands, step.contraction
        self.result = frame.result(c.out, c.broadcasts, self.split)
        self.sums = Stage(frame.stages["sums"], step.sums_pitch)
        self.height, self.width, _ = step.choice.tile
        # The rows of a tile that are in the vector registers at once.
        self.held = step.tiling.registers[0].extent if step.tiling else self.height
        self.shifts = Stage(frame.stages["shifts"], self.width)
        at_once = step.choice.tile[2] if isinstance(step, AmxStep) else None
        self.cursor = Cursor(step.prefetched_bytes, at_once) if step.prefetched_bytes else None
        # How many rows before the block's first are multiplied too, so that its last tile does not
        # read past the end. Their sums are dropped.
        self.early: Index = 0
        if step.starts_early:
            self.early = self.rows.pieces(self.height) * self.height - self.rows.count

    def multiply(self, tiling: Tiling) -> None:
        """For each block of K, stage the right operand whole and the left one band by band."""
        tile_m, tile_n = tiling.tiles
        row, _, _ = tiling.registers
        run, step = tiling.reductions
        m, k = tile_m.index * self.held + row.index, run.index * step.extent + step.index
        for ks in self.interval.blocks(self.step.block[2]):
            panels = self._rhs(ks)
            rhs = panels.first.factor(k, tile_n.index * panels.distance + tiling.column)
            self._sum_shifts(panels, ks)
            ahead = self.after(self.frame, self.step, ks)
            aim = self._weights_ahead(ks, *ahead)
            for band in self.rows.blocks(self.step.band):
                if self.step.window_run:
                    lhs = self._window_or_stage(band, ks, tiling)
                elif self.step.stages_ragged_band:
                    lhs = self._rows_or_stage(band, ks, tiling)
                else:
                    lhs = self._lhs(band, ks).factor(*self._by_lhs(m, k))
                depth = step.extent if self.step.window_run else ks.count
                for i, j, sums in self._tiles(tiling, band, lhs, rhs, panels, depth, aim):
                    self._accumulate(i, j, self._unshifted(j, sums), ks.is_first, ks.is_last)
                    self._prefetch_next(i, j, ks, *ahead)
        if self.operands.out.transposed:
            self._store(self.sums.corner(self.early, 0))

    def _tiles(
        self,
        tiling: Tiling,
        band: Piece,
        lhs: Factor,
        rhs: Factor,
        panels: Panels,
        depth: Index,
        aim: Aim,
    ) -> Iterator[tuple[Index, Index, Sums]]:
        """Multiply a band, and loop over its vector tiles with their places in the block."""
        (tile_m, tile_n), (_, step) = tiling.tiles, tiling.reductions
        across = self.columns.pieces(self.width)
        counts = {tile_m: band.pieces(self.height), tile_n: across, step: depth}
        aim(top := band.number * tile_m.extent, 0)
        with multiply(tiling, lhs, rhs, counts) as ((i, j), sums):
            yield top + i, j, sums
            is_last = equal(j + 1, across)
            aim(top + select(is_last, i + 1, i), select(is_last, 0, j + 1))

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
        transposed = self.operands.lhs_by_rows and lhs.transposed
        fill(stage, self.frame.tensor(lhs.view), self.at, *self._by_lhs(band, ks), transposed)
        return stage

    def _window_or_stage(self, band: IndexRange, ks: IndexRange, tiling: Tiling) -> Factor:
        """Read a tile's windows where they lie, if they are in one row and meet no padding."""
        row, run = tiling.registers[0], tiling.reductions[0]
        source, k_axes = self.frame.tensor(self.operands.lhs.view).coalesced(ks.axes)
        source, m_axes = source.coalesced(band.axes)
        x, outer = m_axes[-1], k_axes[max(-2, -len(k_axes))]
        first = self.at | band.over(m_axes).point(0) | ks.over(k_axes).point(0)
        # The bytes that fill up a run's last word are safe to read if later windows hold them.
        overhang = ceil_div(self.operands.lhs_unit - 1, source.view.stride(x))
        of_run = {k_axes[-1], self.step.machine.within} if overhang else set()
        bounds = (b for b in source.view.bounds if dict(b.index.terms).keys() - of_run)
        source = source.bounded_by(tuple(bounds)) if overhang else source
        last = first | {x: first[x] + (self.height - 1 + overhang)}
        last |= ks.over(k_axes).point(ks.most - 1)
        inside = equal(band.count, self.height) & (last[x] < live(x.size))
        inside &= source.holds(first, x, 1) & source.holds(last, x, 1)
        strides = {row: live(source.view.offset[x]), run: live(source.view.offset[outer])}
        return self._or_stage(inside, source, first, strides, band, ks, tiling)

    def _rows_or_stage(self, band: IndexRange, ks: IndexRange, tiling: Tiling) -> Factor:
        row, lhs = tiling.registers[0], self.operands.lhs
        assert lhs.pitch is not None
        source, first = self.frame.tensor(lhs.view), self.at | band.point(0) | ks.point(0)
        whole = equal(band.count, self.height)
        return self._or_stage(whole, source, first, {row: lhs.pitch}, band, ks, tiling)

    def _or_stage(
        self,
        inside: Condition,
        source: KernelOperand,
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
        tile_m = tiling.tiles[0]
        # The band's further rows are further vector tiles.
        m = row.index + tile_m.index * self.held if self.held < self.height else row.index
        staged = stage.factor(m, run.index * step.extent + step.index)
        if self.operands.lhs_unit > 1:
            staged = staged.in_elements(*tiling.window)
        in_place = source.buffer.address + source.offset(first) * source.buffer.itemsize
        buffer = Buffer.at(select(inside, in_place, stage.buffer.address), staged.buffer.element)
        chosen = {
            axis: select(inside, stride, staged.offset[axis]) for axis, stride in strides.items()
        }
        if self.held < self.height:
            chosen[tile_m] = chosen[row] * self.held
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
        return {at: total - self.shifts.load(j, at[1] * lanes, lanes) for at, total in sums.items()}

    def _accumulate(
        self, i: Index, j: Index, sums: Sums, first: Condition, last: Condition
    ) -> None:
        kept = self.sums
        if self.step.keeps_block:
            kept = kept.corner(i * self.held, j * self.width)
        sums = kept.accumulate(sums, first)
        if self.operands.out.transposed:
            kept.store_tile(sums)
            return
        rows, columns = self.rows.piece(i, self.held), self.columns.piece(j, self.width)
        skipped: Index = 0
        if self.step.starts_early:
            top = i * self.held - self.early
            skipped = maximum(0 - top, 0)
            rows = IndexRange(
                rows.axes, self.rows.start + top + skipped, self.held - skipped, rows.most
            )
        store_result_tile(sums, kept, last, self.result, self.at, rows, columns, (skipped, 0))

    def _weights_ahead(self, ks: Piece, block: GemmBlock, next_ks: IndexRange) -> Aim:
        """Return a function that aims the cursor at a tile's share of the next packed weights."""
        step, cursor = self.step, self.cursor
        if not (step.packed and cursor):
            return lambda i, j: None
        first: Index = 0
        stride: Index = step.prefetched_bytes
        if step.holds_rhs and not step.groups_adjoin and (sharers := step.grid[-1]).extent > 1:
            # Several items in a row share these weights. Only the first of them prefetches the
            # later blocks of K, and all of them divide up the weights that follow.
            number, count = self.rows.start // step.block[0], live(sharers.size)
            block = GemmBlock(step, self.frame.item_ahead(select(ks.is_last, count - number, 0)))
            next_ks = block.interval.piece(select(ks.is_last, 0, ks.number + 1), step.block[2])
            first = select(ks.is_last, number * (step.block[0] // self.height), 0)
            if_first = select(equal(number, 0), stride, 0)
            stride = select(ks.is_last, (stride + count - 1) // count, if_first)
        panels = Panels.packed(self.frame, step.packed, block.at, next_ks, block.columns)

        def aim(i: Index, j: Index) -> None:
            panel = panels.first.corner(0, j * panels.distance)
            cursor.aim(panel, (first + i) * stride * step.block[2], stride)

        return aim

    def _prefetch_next(
        self, i: Index, j: Index, ks: Piece, block: GemmBlock, next_ks: IndexRange
    ) -> None:
        step, frame, c = self.step, self.frame, self.operands.contraction
        down, across = (step.block[0] // self.held, step.block[1] // self.width)
        of_block, of_band = Share(i * across + j, down * across), Share(j, across)
        if self.operands.lhs_by_rows:
            # With one tile to a band, the next band is needed at once.
            rows = self.rows.beyond(
                i + self.height // self.held * (1 if across > 1 else 2), self.held
            )
            prefetch(of_band, frame.tensor(c.lhs), self.at, rows, ks)
        else:
            prefetch(of_block, frame.tensor(c.lhs), block.at, block.rows, next_ks)
        if not step.packed:
            prefetch(of_block, frame.tensor(c.rhs), block.at, next_ks, block.columns)
        if not self.operands.out.transposed:
            below = self.rows.beyond(i + self.height // self.held, self.held)
            tile = below, self.columns.beyond(j, self.width)
            with when(ks.is_last):
                prefetch_result(WHOLE, self.result, self.at, *tile)


class _AmxItem(_GemmItem):
    def _tiles(
        self,
        tiling: Tiling,
        band: Piece,
        lhs: Factor,
        rhs: Factor,
        panels: Panels,
        depth: Index,
        aim: Aim,
    ) -> Iterator[tuple[Index, Index, Sums]]:
        """Multiply each tile in the tile registers, and then the rest of each run in vectors."""
        (tile_m, _), (run, step), tile = tiling.tiles, tiling.reductions, self.step.choice.tile
        assert tiling.dot
        stage, whole = Stage(self.frame.stages["tile"], self.width), depth // tile[2] * tile[2]
        axes = tiling.registers[0], run, step
        each_step = self.cursor.advance if self.cursor else lambda: None
        down = tile_m.extent if self.step.starts_early else band.pieces(self.held)
        for j in loop(0, self.columns.pieces(self.width)):
            aim(band.number, j)
            panel = replace(rhs, start=rhs.start + j * panels.distance)
            amx.multiply_tile(stage, tile, tiling.dot, lhs, panel, axes, whole, each_step)
            a, b = lhs.advanced(step, whole), panel.advanced(step, whole)
            with multiply(tiling, a, b, {tile_m: down, step: depth - whole}) as ((i, _), sums):
                totals = stage.corner(i * self.held, 0).accumulate(sums, first=False)
                yield band.number * tile_m.extent + i, j, totals
