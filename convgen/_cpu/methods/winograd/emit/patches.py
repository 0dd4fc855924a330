"""Emits Winograd's transforms, between a tensor's patches and a matrix for each point."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from convgen._core.view import Affine, Axis, flatten, unflatten
from convgen._cpu.emit.frame import Frame
from convgen._cpu.emit.multiply import Factor
from convgen._cpu.emit.prefetch import Share, prefetch
from convgen._cpu.emit.ranges import IndexRange
from convgen._cpu.emit.result import Result
from convgen._cpu.emit.stages import Stage
from convgen._cpu.emit.tensors import Point, first_lanes
from convgen._cpu.methods.winograd.emit.patch_loops import (
    PatchVector,
    patches_to_read,
    patches_to_write,
)
from convgen._cpu.methods.winograd.emit.transforms import transform, transposed
from convgen._cpu.methods.winograd.patches import Patches
from convgen._cpu.methods.winograd.steps import TransformFilter
from convgen._ir.control import branch, loop
from convgen._ir.functions import APART, Routine, routine
from convgen._ir.value import Index, Value, index

# Computes some lanes of the result with no transform, from a point along an axis.
Redo = Callable[[Point, Axis, Index], Value]


@dataclass(frozen=True)
class Planes:
    """There is one matrix for each point of the transforms, and they lie `distance` apart."""

    first: Stage
    distance: int

    def at(self, point: Index) -> Stage:
        return self.first.corner(0, point * self.distance)

    def factor(self, point: Axis, row: Affine, column: Affine) -> Factor:
        return self.first.factor(row, point.index * self.distance + column)


def packed_planes(
    frame: Frame, step: TransformFilter, at: Point, ks: IndexRange, columns: IndexRange
) -> Planes:
    """Return the transformed weights of one block of K and one panel."""
    group, k_block, panel = step.grid
    number = (at[group] * k_block.extent + ks.start // step.depth) * panel.extent
    number += columns.start // step.width
    start = step.start + number * step.tiled.points * step.plane
    return Planes(Stage(frame.buffers["packed"], step.width, start), step.plane)


def transform_in(
    frame: Frame, patches: Patches, planes: Planes, at: Point, rows: IndexRange, columns: IndexRange
) -> None:
    """Transform the patch at each row and column, and store each point in its own plane."""
    source = frame.tensor(patches.view)

    def write(patch: PatchVector, point: Sequence[Index], value: Value) -> None:
        # In place, columns are written in order, so lanes past the end do no harm.
        count = patch.count if patch.staged else None
        planes.at(flatten(point, patches.points)).store(value, patch.row, patch.column, count)

    with routine(f"fill_from_{patches.view.tensor}"):
        for patch in patches_to_read(frame, patches, at, rows, columns):
            load = Routine(f"load_{patches.view.tensor}", partial(patch.load, source))
            transform(partial(_at_indices, load), patches.matrices, partial(write, patch))


def _at_indices(load: Routine, local: Sequence[Index]) -> Any:
    return load(list(map(index, local)))


def transform_out(
    frame: Frame,
    patches: Patches,
    planes: Planes,
    result: Result,
    at: Point,
    rows: IndexRange,
    columns: IndexRange,
    redo: Redo,
) -> None:
    """Transform sums back and store them. A patch with a NaN or an infinity is summed anew."""

    def store(patch: PatchVector) -> None:
        def read(point: Sequence[Index]) -> Value:
            return planes.at(flatten(point, patches.points)).load(
                patch.row, patch.column, frame.lanes
            )

        def directly() -> None:
            for number in loop(0, patches.size):
                local = list(unflatten(patches.local, number).values())
                patch.store(result, redo(patch.at(local), patch.axis, patch.count), local)

        def as_transformed() -> None:
            places = itertools.product(*(range(len(each)) for each in matrices[1:]))
            for place, line in zip(places, lines, strict=True):
                for i, value in enumerate(line):
                    put(value, list(map(index, (i, *place))))

        put = Routine("store_vector", partial(patch.store, result))
        lines = transform(read, matrices, lambda _, value: value)
        is_spoiled = _any_not_finite([each for line in lines for each in line], patch.count)
        branch(is_spoiled, Routine("store_without_transforms", directly, **APART), as_transformed)

    matrices = [transposed(matrix) for matrix in patches.matrices]
    with routine(f"store_to_{result.view.tensor}"):
        for each in patches_to_write(frame, patches, result, at, rows, columns):
            store(each)


def prefetch_patches(
    share: Share, frame: Frame, patches: Patches, at: Point, rows: IndexRange, columns: IndexRange
) -> None:
    """Prefetch a block's patches, less the part of each that an earlier tile covers too."""
    fresh = zip(patches.local, patches.fresh, strict=True)
    local = (IndexRange((axis,), axis.extent - count, count, count) for axis, count in fresh)
    prefetch(share, frame.tensor(patches.view), at, rows, *local, columns)


def _any_not_finite(vectors: list[Value], count: Index) -> Value:
    """Test the vectors' sum, which a NaN or infinity survives. An overflow only costs a redo."""
    while len(vectors) > 1:
        vectors = [*vectors[2:], vectors[0] + vectors[1]]
    spoiled = (abs(vectors[0]) < math.inf) ^ -1
    mask = first_lanes(count, spoiled.shape[0])
    return (spoiled if mask is None else spoiled & mask).reduce("or")
