"""The implicit GEMM kernel: fills, a linalg contraction of two stages, and the way out."""

import functools
from collections.abc import Callable

from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.value import Index, maximum, minimum
from convgen._linalg.gpu import structured
from convgen._linalg.gpu.fill import Fill
from convgen._linalg.gpu.matrix import Span, in_patches, places, ragged
from convgen._linalg.gpu.ring import walk
from convgen._linalg.gpu.sink import deliver
from convgen._linalg.gpu.sums import Sums
from convgen._linalg.gpu.thread import Thread
from convgen._linalg.gpu.turns import turns
from convgen._plan.gpu import ImplicitGemm, splits
from convgen._plan.gpu.access import Point
from convgen._plan.gpu.matrix import Dim
from convgen._plan.view import Axes, Axis


def build(kernel: ImplicitGemm, thread: Thread, workgroup: Index) -> None:
    group = _Workgroup(kernel, thread, workgroup)
    if kernel.sweep > 1:
        group.walk_along_m()
    else:
        group.walk_along_k()


class _Workgroup:
    def __init__(self, kernel: ImplicitGemm, thread: Thread, number: Index) -> None:
        self.kernel, self.thread, self.staging = kernel, thread, kernel.staging
        self.split, self.batch, self.row, self.column = thread.point(kernel.grid, number).values()
        self.extents = [thread.extent(axes) for axes in kernel.dims]
        k, block_k = self.extents[Dim.K], self.staging.block(Dim.K)
        self.interval = splits.interval(k, kernel.grid[0].extent)
        self.begin = self.split * self.interval
        self.end = minimum(self.begin + self.interval, k)
        even = isinstance(k, int) and self.interval * kernel.grid[0].extent == k
        terms = self.interval if even else maximum(self.end - self.begin, 0)
        self.steps = (terms + (block_k - 1)) // block_k
        self.sum_axes = self.staging.sum_axes
        self.sums = Sums(kernel, thread, number)

    def walk_along_k(self) -> None:
        steps, fills = self.steps, self._fills(lambda step: self._block(self.row, step))
        self.sums.clear()
        consume = functools.partial(self._multiply, fills)
        walk(self.thread, self.staging, steps, fills, (), consume, self.sums.over(steps))
        self._drain(self._block(self.row, 0))

    def walk_along_m(self) -> None:
        first = self.row * self.kernel.sweep
        fills = self._fills(lambda step: self._block(first + step, 0))

        def consume(step: Index) -> None:
            self.sums.clear()
            self._multiply(fills, step)
            self._drain(self._block(first + step, 0))

        over = self.thread.loop(0, self.kernel.sweep)
        walk(self.thread, self.staging, self.kernel.sweep, fills[:1], fills[1:], consume, over)

    def _block(self, row: Index, step: Index) -> dict[Dim, Span]:
        (m, n, k), split_k = self.extents, self.kernel.grid[0].extent
        block_m, block_n, block_k = map(self.staging.block, Dim)
        whole = split_k == 1 or splits.GRAIN % block_k == 0 or not ragged(self.interval, block_k)
        end = self.end if not whole else k if ragged(k, block_k) else None
        return {
            Dim.M: Span(
                row * block_m, block_m, m if ragged(m, block_m * self.kernel.sweep) else None
            ),
            Dim.N: Span(self.column * block_n, block_n, n if ragged(n, block_n) else None),
            Dim.K: Span(self.begin + step * block_k, block_k if whole else None, end),
        }

    def _fills(self, block: Callable[[Index], dict[Dim, Span]]) -> list[Fill]:
        return [
            Fill(self.thread, self.staging, each, self.batch, block) for each in self.kernel.rings
        ]

    def _multiply(self, fills: list[Fill], step: Index) -> None:
        lhs, rhs = (
            (each.slot(step, *_shape(each.ring.stage.axes)), each.ring.stage.axes) for each in fills
        )
        axes, summed = self.staging.product_axes, self.staging.axes[Dim.K]
        structured.multiply(axes, summed, lhs, rhs, (self.sums.memory, self.sum_axes))

    def _drain(self, block: dict[Dim, Span]) -> None:
        """Regroup the sums in shared memory, so that neighbouring threads store neighbours."""
        kernel, thread, piece, out = self.kernel, self.thread, self.kernel.slice, self.kernel.out
        rows, columns = (block[dim] for dim in piece.order)
        batch = self.split * kernel.grid[1].extent + self.batch
        for origin in kernel.slice_origins:
            gpu.barrier()
            self._stage_slice(origin)
            gpu.barrier()
            staged = thread.shared("out", kernel.slice_offset, piece.size // out.width, out.width)
            for turn in turns(self.staging, piece, thread.id, thread.loop(0, piece.turns), origin):
                with when(turn.live):
                    sums = gpu.load_row(staged, turn.vector)
                    where = places(out, batch, (rows, turn.major), (columns, turn.minor))
                    deliver(thread, kernel.launch.sink, list(in_patches(out, where, sums)))

    def _stage_slice(self, origin: Point) -> None:
        piece = self.kernel.slice
        axes = tuple(Axis(axis.name, 1) if axis in origin else axis for axis in self.sum_axes)
        part = gpu.subview(
            self.sums.memory, [origin.get(axis, 0) for axis in self.sum_axes], _shape(axes)
        )
        staged = self.thread.shared("out", self.kernel.slice_offset, *_shape(piece.axes))
        structured.copy(axes, (part, axes), (staged, piece.axes))


def _shape(axes: Axes) -> list[int]:
    return [axis.extent for axis in axes]
