"""The loop nest of implicit GEMM."""

from dataclasses import replace

from convgen._ir.control import loop
from convgen._ir.value import Condition, Index, maximum
from convgen._linalg.cpu.frame import Frame
from convgen._linalg.cpu.multiply import Sums, multiply
from convgen._linalg.cpu.panels import Panels
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.stages import Stage, drain, fill
from convgen._linalg.cpu.tensors import Point
from convgen._linalg.cpu.tiles import finish_tile
from convgen._plan.cpu.implicit_gemm import BlockProducts
from convgen._plan.cpu.steps import Tiling


def block_products(frame: Frame, step: BlockProducts, item: Point) -> None:
    block = _Block(frame, step, item)
    if step.tiling:
        block.multiply(step.tiling)
    else:
        block.store_zeros()


class _Block:
    def __init__(self, frame: Frame, step: BlockProducts, item: Point) -> None:
        c, split = step.operands.contraction, item[step.grid[0]]
        number = {axis.name: item[axis] for axis in step.grid[-2:]}
        self.frame, self.step = frame, step
        self.at = {axis: item[axis] for axis in c.batch}
        self.rows = Span.whole(*c.m).piece(number["m"], step.block[0])
        self.columns = Span.whole(*c.n).piece(number["n"], step.block[1])
        self.interval = Span.whole(*c.k).split(split, step.choice.split_k)
        self.result = frame.result(c.out, c.channel, split)
        self.sums = Stage(frame.stages["sums"], step.sums_pitch)
        self.height, self.width, _ = step.choice.tile
        # Rows that are multiplied ahead of the block's own, so that no tile reads past the end.
        self.early: Index = 0
        if step.starts_early:
            self.early = self.rows.pieces(self.height) * self.height - self.rows.count

    def multiply(self, tiling: Tiling) -> None:
        (tile_m, tile_n), (row, vector, lane), (k,) = (
            tiling.tiles,
            tiling.registers,
            tiling.reductions,
        )
        tiles = {tile_m: self.rows.pieces(self.height), tile_n: self.columns.pieces(self.width)}
        for ks, first, last in self.interval.blocks(k.extent, most=self.step.interval):
            stage, panels = self._lhs(ks), self._rhs(ks)
            down, along = (stage.pitch, 1) if self.step.operands.lhs_by_rows else (1, stage.pitch)
            lhs = stage.factor({tile_m: self.height * down, row: down, k: along})
            rhs = panels.first.factor(
                {tile_n: panels.distance, k: panels.first.pitch, vector: lane.extent, lane: 1}
            )
            with multiply(tiling, lhs, rhs, tiles | {k: ks.count}) as ((i, j), sums):
                self._accumulate(i, j, sums, first, last)
        if self.step.operands.out.transposed:
            self._drain(self.sums.corner(self.early, 0))

    def store_zeros(self) -> None:
        """An empty reduction: every row of the block is the same row of zeros."""
        for column in loop(0, self.sums.pitch, self.frame.lanes):
            self.sums.store(self.frame.zeros(), 0, column)
        self._drain(replace(self.sums, pitch=0))

    def _drain(self, sums: Stage) -> None:
        drain(
            sums, self.result, self.at, self.rows, self.columns, self.step.operands.out.transposed
        )

    def _lhs(self, ks: Span) -> Stage:
        lhs = self.step.operands.lhs
        if self.step.lhs_in_place:
            return self.frame.in_place(lhs, self.at).corner(self.rows.start - self.early, ks.start)
        stage = Stage(self.frame.stages["lhs"], self.step.lhs_pitch)
        spans = (self.rows, ks) if self.step.operands.lhs_by_rows else (ks, self.rows)
        fill(stage, self.frame.tensor(lhs.view), self.at, *spans)
        return stage

    def _rhs(self, ks: Span) -> Panels:
        rhs = self.step.operands.rhs
        if self.step.packed:
            return Panels.packed(self.frame, self.step.packed, self.at, ks, self.columns)
        if self.step.rhs_in_place:
            first = self.frame.in_place(rhs, self.at).corner(ks.start, self.columns.start)
            return Panels(first, self.width)
        panels = Panels(
            Stage(self.frame.stages["rhs"], self.width), self.width * self.step.block[2]
        )
        panels.fill(self.frame.tensor(rhs.view), self.at, ks, self.columns, rhs.transposed)
        return panels

    def _accumulate(
        self, i: Index, j: Index, sums: Sums, first: Condition, last: Condition
    ) -> None:
        kept = self.sums
        if self.step.keeps_block:
            kept = kept.corner(i * self.height, j * self.width)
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
        finish_tile(sums, kept, last, self.result, self.at, rows, columns, skipped)
