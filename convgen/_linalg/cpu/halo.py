"""One block of output positions, and loops over its rows and over the rows of data it covers."""

import math
from collections.abc import Iterator, Sequence

from convgen._ir.control import loop
from convgen._ir.value import Index
from convgen._linalg.cpu.spans import Span
from convgen._linalg.cpu.tensors import Point
from convgen._plan.cpu.halo import Halo
from convgen._plan.view import Axis


class HaloBlock:
    """Stages hold a block row by row, at the full block's shape even where it is ragged."""

    def __init__(self, halo: Halo, at: Point) -> None:
        s, (image, *numbers) = halo.sliding, halo.blocks
        self.halo = halo
        self.image = {image: at[image]}
        self.spans = [
            Span.whole(position).piece(at[number], size)
            for position, number, size in zip(s.positions, numbers, halo.block, strict=True)
        ]
        self.covered = [
            Span((axis,), span.start * s.strides[i], halo.reach(i, span.count))
            for i, (axis, span) in enumerate(zip(halo.axes, self.spans, strict=True))
        ]

    def rows(self) -> Iterator[tuple[Index, dict[Axis, Index]]]:
        """A loop over the block's rows: the number of each in a stage, and where it is."""
        return _rows(self.spans[:-1], self.halo.block[:-1], self.image)

    def data_rows(self) -> Iterator[tuple[Index, dict[Axis, Index]]]:
        return _rows(self.covered[:-1], self.halo.shape[:-1], self.image)

    def row(self, steps: Sequence[Index]) -> tuple[Index, dict[Axis, Index]]:
        """The same for the row that is so many steps into the block along each outer axis."""
        number, point = (
            sum(s * p for s, p in zip(steps, pitches(self.halo.block[:-1], 1), strict=True)),
            dict(self.image),
        )
        for span, step in zip(self.spans, steps, strict=False):
            point |= span.point(step)
        return number, point

    def slides(self, unit: Sequence[int]) -> tuple[list[int], list[int]]:
        """How far a position and a tap move along each axis, in a stage of data with these pitches."""
        s = self.halo.sliding
        return (
            [pitch * stride for pitch, stride in zip(unit, s.strides, strict=True)],
            [pitch * dilation for pitch, dilation in zip(unit, s.dilations, strict=True)],
        )


def pitches(shape: Sequence[int], last: int) -> list[int]:
    """The strides of a C-ordered array whose last axis has stride `last`."""
    return [math.prod(shape[axis + 1 :]) * last for axis in range(len(shape))]


def _rows(
    spans: Sequence[Span], shape: Sequence[int], at: dict[Axis, Index], number: Index = 0
) -> Iterator[tuple[Index, dict[Axis, Index]]]:
    if not spans:
        yield number, at
        return
    for step in loop(0, spans[0].count):
        yield from _rows(spans[1:], shape[1:], at | spans[0].point(step), number * shape[0] + step)
