"""Finds the results that Winograd's rounding would spoil, as their tile holds far larger inputs.

The transforms mix all of a tile's inputs, so each result's error follows the tile's energy: the sum
of the squares of its inputs. A result may be kept if its own window has a fair share of that.

Nearly every tile is settled by a quick test, from sums that the input's transform takes as it
reads. Neighbouring results form a group, whose windows all hold a few pixels: the group's core. If
each core has its share, so has each window. The other tiles are read again, window by window.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from convgen._codegen.core.view import Axes, Axis, View, extent, flatten, unflatten
from convgen._codegen.cpu.emit.frame import Frame
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.ranges import IndexRange
from convgen._codegen.cpu.emit.stages import Stage, sum_of_each
from convgen._codegen.cpu.emit.tensors import Point, first_lanes
from convgen._codegen.cpu.methods.winograd.emit.patch_loops import PatchVector
from convgen._codegen.cpu.methods.winograd.steps import WinogradStep
from convgen._codegen.ir.build import element_type
from convgen._codegen.ir.control import loop, when
from convgen._codegen.ir.functions import Routine, routine
from convgen._codegen.ir.value import (
    Condition,
    Index,
    Value,
    constant,
    equal,
    fma,
    index,
    select,
    unequal,
    within,
)
from convgen._codegen.mlir.extents import holds, live_at
from convgen._problem.dtypes import NUMPY
from convgen._support.integers import ceil_div

# The verdicts on a result. A window of zeros has the sum zero, so it needs no direct sum.
KEEP, ZERO, REDO = 0.0, 1.0, 2.0
# Stand-ins for the `limit` of a tile that failed the quick test, before and after its results get
# their verdicts. They are negative, so every sum exceeds them.
_DOUBTFUL, _JUDGED = -1.0, -2.0
# A tile's two energies: that of all its inputs, and a lower bound on that of each core.
_TOTAL, _LEAST = 0, 1


@dataclass(frozen=True)
class Outliers:
    """The outlier test of one block. Each row of the block is a tile."""

    frame: Frame
    step: WinogradStep
    # The part of K that the block sums.
    interval: IndexRange

    def clear(self, rows: IndexRange) -> None:
        for row in loop(0, rows.count):
            for kind in _TOTAL, _LEAST:
                self._energies(row).store(self.frame.zeros(), kind, 0)

    def measured(
        self, row: Index, patches: Iterable[PatchVector]
    ) -> Iterator[tuple[PatchVector, Routine]]:
        """Yield each patch of a row with a routine. Call that on each vector of the patch."""
        t, lanes = self.step.tiled, self.frame.lanes
        energies, stored = self._registers(2), self._energies(row)
        for patch in patches:
            # The energy outside the cores, and then that of each core.
            sums = self._registers(1 + len(t.first_results))
            yield patch, Routine("add_square", partial(self._add_square, sums))
            rest, *cores = (sums.load(n, 0, lanes) for n in range(1 + len(t.first_results)))
            live = first_lanes(patch.count, lanes)
            for kind, value in (_TOTAL, sum(cores, rest)), (_LEAST, self._least(patch, cores)):
                _add_to(energies, kind, value if live is None else select(live, value, 0.0))
        for kind in _TOTAL, _LEAST:
            _add_to(stored, kind, energies.load(kind, 0, lanes))

    def _registers(self, count: int) -> Stage:
        """Return vectors of zeros, whose every index is a constant once routines are inlined."""
        lanes, zeros = self.frame.lanes, self.frame.zeros()
        vectors = Stage(Buffer.on_stack(count * lanes, zeros.element), lanes)
        for number in range(count):
            vectors.store(zeros, number, 0)
        return vectors

    def _add_square(self, sums: Stage, local: Sequence[Index], value: Value) -> None:
        slot = self._slot_of(local)
        sums.store(fma(value, value, sums.load(slot, 0, self.frame.lanes)), slot, 0)

    def _least(self, patch: PatchVector, cores: list[Value]) -> Value:
        """Return each channel's least core energy. Summed, these bound every core from below."""
        t, least = self.step.tiled, cores[0]
        for core, first in zip(cores[1:], t.first_results[1:], strict=True):
            exists = _holds(t.positions, patch.point | dict(zip(t.out.local, first, strict=True)))
            least = select(exists, select(core < least, core, least), least)
        # Where a filter was lengthened with taps of zero, a core's pixel may lie under one.
        last_taps = {axis: axis.extent - 1 for axis in t.summed}
        counted: Value = select(_holds(t.taps, patch.point | last_taps), least, 0.0)
        return counted

    def judge_tiles(self, rows: IndexRange) -> None:
        """Give each tile the quick test, once all its inputs have been measured."""
        dtype, lanes = self.step.machine.dtype, self.frame.lanes

        def sums(first: Value) -> Value:
            vectors = Stage(self.frame.stages["energies"], 2 * lanes, first * lanes)
            return sum_of_each([vectors.load(row, 0, lanes) for row in range(lanes)])

        sums_from = Routine("sum_energies", sums)
        with routine("judge_tiles"):
            for row in loop(0, rows.count, lanes):  # A lane is a tile. Spare lanes do no harm.
                total, least = (sums_from(index(2 * row + kind)) for kind in (_TOTAL, _LEAST))
                is_even = _is_in_range(total, dtype) & (least * self.step.energy_ratio >= total)
                # Tiny inputs have no energy either. Only a tile of zeros has results of zero too.
                doubt = select(equal(total, 0.0), _like(0, total), _DOUBTFUL)
                limits = select(is_even, float(np.finfo(NUMPY[dtype]).max), doubt)
                self.frame.stages["limits"].store(limits, row)

    def limit(self, row: Index) -> Value:
        """Return the magnitude up to which the sum of a tile's results needs no closer look."""
        return self.frame.stages["limits"].scalar(row)

    def judge_windows(self, patch: PatchVector) -> None:
        """Give a verdict on each result of a tile that is past its limit, unless that is done."""
        with when(unequal(limit := self.limit(patch.row), _JUDGED)):
            self._judge_windows(patch.row, patch.point)
            self.frame.stages["limits"].store(_like(_JUDGED, limit).broadcast(1), patch.row)

    def verdict(self, row: Index, number: Index) -> Value:
        return self._verdicts(row).load(number, 0, 1).extract(0)

    def _judge_windows(self, row: Index, tile: Point) -> None:
        """Sum the energy of each window in f64, where no square of an f32 is out of range."""
        t, wide = self.step.tiled, element_type("f64")
        pixels, results = extent(t.lhs.local), extent(t.out.local)
        of_pixel, of_window = (Stage(Buffer.on_stack(n, wide), 1) for n in (pixels, results + 1))
        for number in loop(0, results + 1):
            of_window.store(constant(0, wide, 1), number, 0)
        source, lanes = self.frame.tensor(t.lhs.view), self.frame.lanes
        squares = Stage(Buffer.on_stack(lanes, wide), lanes)
        for run in self.interval.runs():
            for pixel, local in _places(t.lhs.local):
                squares.store(constant(0, wide, lanes), 0, 0)
                for step, count in run.masked_vectors(lanes):
                    x = source.load({**tile, **run.point(step), **local}, run.axis, count)
                    x = x.convert("extf", wide)
                    # A square that vanishes still counts, so that only zeros have no energy.
                    trace = select(unequal(x, 0.0), _like(np.finfo(float).tiny, x), 0.0)
                    _add_to(squares, 0, fma(x, x, trace))
                energy = squares.load(0, 0, lanes).reduce("add").broadcast(1)
                of_pixel.store(energy, pixel, 0)
                _add_to(of_window, results, energy)
            for _, tap in _places(t.summed):
                with when(_holds(t.taps, run.outer | tap)):
                    for number, result in _places(t.out.local):
                        met = [i + j for i, j in zip(result.values(), tap.values(), strict=True)]
                        _add_to(of_window, number, of_pixel.load(flatten(met, t.lhs.points), 0, 1))
        total = of_window.load(results, 0, 1)
        for number in loop(0, results):
            energy = of_window.load(number, 0, 1)
            is_fair = _is_in_range(total, "f64") & (energy * self.step.energy_ratio >= total)
            keep = constant(KEEP, self.frame.zeros().element, 1)
            verdict = select(is_fair, keep, select(equal(energy, 0.0), _like(ZERO, keep), REDO))
            self._verdicts(row).store(verdict, number, 0)

    def _slot_of(self, local: Sequence[Index]) -> Index:
        """Return the slot of the core that a pixel of a patch is in, or 0 if it is in none."""
        t, groups, counts = self.step.tiled, [], []
        is_core: Condition = True
        for x, results, taps, size in zip(local, t.out.local, t.summed, t.group, strict=True):
            counts.append(ceil_div(results.extent, size))
            # The windows of a group share the pixels from its last result's first one on.
            group, place = divmod(x + 1, size)
            is_core &= within(group - 1, counts[-1]) & (place <= taps.extent - size)
            groups.append(group - 1)
        slot: Index = select(is_core, 1 + flatten(groups, counts), 0)
        return slot

    def _energies(self, row: Index) -> Stage:
        return Stage(self.frame.stages["energies"], self.frame.lanes).corner(2 * row, 0)

    def _verdicts(self, row: Index) -> Stage:
        return Stage(self.frame.stages["verdicts"], 1, row * self.step.tiled.out.size)


def _places(axes: Axes) -> Iterator[tuple[Index, dict[Axis, Index]]]:
    """Loop over the points of some axes, each with its flat index."""
    for number in loop(0, extent(axes)):
        yield number, unflatten(axes, number)


def _holds(view: View, point: Point) -> Condition:
    inside: Condition = True
    for bound in view.bounds:
        inside &= holds(bound, live_at(bound.index, point))
    return inside


def _is_in_range(energy: Value, dtype: str) -> Condition:
    """Say whether an energy is finite, and so large that squares which vanished do not matter."""
    info = np.finfo(NUMPY[dtype])
    is_in_range: Condition = (energy >= float(info.tiny / info.eps)) & (energy < math.inf)
    return is_in_range


def _add_to(vectors: Stage, number: Index, value: Value) -> None:
    vectors.store(vectors.load(number, 0, *value.shape) + value, number, 0)


def _like(number: float, value: Value) -> Value:
    return constant(float(number), value.element, *value.shape)
