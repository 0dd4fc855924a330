"""The loop nest of implicit GEMM."""

from dataclasses import dataclass, replace
from functools import cached_property

from convgen._ir.control import branch, loop, when
from convgen._ir.value import Condition, Index, constant, equal, maximum
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.multiply import Factor, Sums, multiply
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage, drain, fill
from convgen._linalg.cpu.tensors import Point, Result
from convgen._plan.cpu.implicit_gemm import BlockProducts, Matrix, PackPanels
from convgen._plan.view import round_up

# Activations that are cheap enough to write out once per accumulator.
_INLINE_ACTIVATIONS = (None, "relu", "relu6")


def pack_panels(frame: Frame, step: PackPanels, item: Point) -> None:
    c, (*_, k_block, n_block) = step.operands.contraction, step.grid
    columns = Span.whole(*c.n).piece(item[n_block], step.block[0])
    ks = Span.whole(*c.k).piece(item[k_block], step.block[1])
    panels, size = _packed_panels(frame, step, item, ks, columns)
    _fill_panels(frame, step.operands.rhs, item, ks, columns, panels, size)


def block_products(frame: Frame, step: BlockProducts, item: Point) -> None:
    _Block(frame, step, item).compute()


def _packed_panels(
    frame: Frame, step: PackPanels, at: Point, ks: Span, columns: Span
) -> tuple[Stage, int]:
    """The first panel of a block of the packed operand, and the distance between panels."""
    c, (_, n, k) = step.operands.contraction, step.operands.shape
    (batch,) = c.batch
    start = step.start + (at[batch] * round_up(n, step.width) + columns.start) * k
    return Stage(frame.buffers["packed"], step.width, start).corner(ks.start, 0), step.width * k


def _fill_panels(
    frame: Frame, rhs: Matrix, at: Point, ks: Span, columns: Span, first: Stage, distance: int
) -> None:
    for panel in loop(0, columns.pieces(first.pitch)):
        stage = first.corner(0, panel * distance)
        fill(
            stage, frame.tensor(rhs.view), at, ks, columns.piece(panel, first.pitch), rhs.transposed
        )


@dataclass
class _Block:
    frame: Frame
    step: BlockProducts
    item: Point

    def __post_init__(self) -> None:
        step, c = self.step, self.step.operands.contraction
        split, *_ = step.grid
        number = {axis.name: self.item[axis] for axis in step.grid[-2:]}
        self.at = {axis: self.item[axis] for axis in c.batch}
        self.rows = Span.whole(*c.m).piece(number["m"], step.block[0])
        self.columns = Span.whole(*c.n).piece(number["n"], step.block[1])
        self.interval = Span.whole(*c.k).split(self.item[split], step.choice.split_k)
        self.result = self.frame.result(c.out, c.channel, self.item[split])
        self.height, self.width, _ = step.choice.tile
        self.tiles = self.rows.pieces(self.height), self.columns.pieces(self.width)
        # Rows that are multiplied ahead of the block's own, so that no tile reads past the end.
        self.early: Index = 0
        if step.starts_early:
            self.early = self.tiles[0] * self.height - self.rows.count

    @cached_property
    def sums(self) -> Stage:
        return Stage(self.frame.stages["sums"], self.step.sums_pitch)

    def compute(self) -> None:
        step = self.step
        if step.tiling is None:
            self._store_zeros()
            return
        depth, (tile_m, tile_n), (k,) = step.block[2], step.tiling.tiles, step.tiling.reductions
        blocks = 1 if step.interval <= depth else maximum(self.interval.pieces(depth), 1)
        for number in loop(0, blocks):
            ks = self.interval if step.interval <= depth else self.interval.piece(number, depth)
            counts = {tile_m: self.tiles[0], tile_n: self.tiles[1], k: ks.count}
            lhs, rhs = self._lhs(ks), self._rhs(ks)
            with multiply(step.tiling, lhs, rhs, counts) as ((i, j), sums):
                self._accumulate(i, j, sums, equal(number, 0), equal(number, blocks - 1))
        if step.operands.out.transposed:
            drain(
                self.sums.corner(self.early, 0), self.result, self.at, self.rows, self.columns, True
            )

    def _store_zeros(self) -> None:
        """An empty reduction: every row of the block is the same row of zeros."""
        zeros = replace(self.sums, pitch=0)
        for column in loop(0, self.step.sums_pitch, self.frame.lanes):
            zeros.store(constant(0, zeros.buffer.element, self.frame.lanes), 0, column)
        drain(
            zeros, self.result, self.at, self.rows, self.columns, self.step.operands.out.transposed
        )

    def _lhs(self, ks: Span) -> Factor:
        step, operands = self.step, self.step.operands
        assert step.tiling
        (tile_m, _), (row, _, _), (k,) = (
            step.tiling.tiles,
            step.tiling.registers,
            step.tiling.reductions,
        )
        source = self.frame.tensor(operands.lhs.view)
        if step.lhs_in_place:
            assert operands.lhs.pitch is not None
            stage = Stage(source.buffer, operands.lhs.pitch, source.offset(self.at))
            stage = stage.corner(self.rows.start - self.early, ks.start)
        else:
            stage = Stage(self.frame.stages["lhs"], step.lhs_pitch)
            fill(
                stage,
                source,
                self.at,
                *((self.rows, ks) if operands.lhs_by_rows else (ks, self.rows)),
            )
        down, along = (stage.pitch, 1) if operands.lhs_by_rows else (1, stage.pitch)
        return Factor(stage.buffer, stage.start, {tile_m: self.height * down, row: down, k: along})

    def _rhs(self, ks: Span) -> Factor:
        step, rhs = self.step, self.step.operands.rhs
        assert step.tiling
        (_, tile_n), (_, vector, lane), (k,) = (
            step.tiling.tiles,
            step.tiling.registers,
            step.tiling.reductions,
        )
        if step.packed:
            panels, distance = _packed_panels(self.frame, step.packed, self.at, ks, self.columns)
        elif step.rhs_in_place:
            assert rhs.pitch is not None
            source = self.frame.tensor(rhs.view)
            panels = Stage(source.buffer, rhs.pitch, source.offset(self.at))
            panels, distance = panels.corner(ks.start, self.columns.start), self.width
        else:
            panels, distance = Stage(self.frame.stages["rhs"], self.width), self.width * k.extent
            _fill_panels(self.frame, rhs, self.at, ks, self.columns, panels, distance)
        strides = {tile_n: distance, k: panels.pitch, vector: lane.extent, lane: 1}
        return Factor(panels.buffer, panels.start, strides)

    def _accumulate(
        self, i: Index, j: Index, sums: Sums, first: Condition, last: Condition
    ) -> None:
        """Add a tile to its earlier blocks of K. Then store it if it is done, or else keep it."""
        kept = (
            self.sums.corner(i * self.height, j * self.width)
            if self.step.keeps_block
            else self.sums
        )
        sums = kept.accumulate(sums, first)
        if self.step.operands.out.transposed:
            kept.store_tile(sums)
            return
        rows, columns = self.rows.piece(i, self.height), self.columns.piece(j, self.width)
        skipped: Index = 0
        if self.step.starts_early:
            top = i * self.height - self.early
            skipped = maximum(0 - top, 0)
            rows = Span(rows.axes, self.rows.start + top + skipped, self.height - skipped)

        def through_stage() -> None:
            kept.store_tile(sums)
            with when(last):
                drain(kept.corner(skipped, 0), self.result, self.at, rows, columns)

        whole = equal(rows.count, self.height) & equal(columns.count, self.width)
        result, axes = self.result.coalesced(columns.axes)
        run, joined = axes[-1], columns.over(axes)
        if len(axes) > 1 and run.extent % self.width:
            whole &= joined.point(0)[run] + self.width <= run.extent
        plain = result.view.stride(run) == 1 and not result.view.bounds
        direct = plain and result.epilogue.activation in _INLINE_ACTIVATIONS and last & whole
        branch(direct, lambda: _store_registers(sums, result, self.at, rows, joined), through_stage)


def _store_registers(sums: Sums, result: Result, at: Point, rows: Span, columns: Span) -> None:
    """Store a whole tile whose columns lie in one run."""
    result, axes = result.coalesced(rows.axes)
    run, first = columns.axes[-1], columns.point(0)
    for (row, vector), value in sums.items():
        point = {
            **at,
            **rows.over(axes).point(row),
            **first,
            run: first[run] + vector * result.lanes,
        }
        result.store(value, point, run, result.lanes)
