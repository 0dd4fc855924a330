"""The implicit GEMM kernel: fills, a linalg contraction of two stages, and the way out."""

from collections.abc import Callable

from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.value import Condition, Index, equal, minimum
from convgen._linalg.gpu import structured
from convgen._linalg.gpu.fill import Fill
from convgen._linalg.gpu.matrix import Span, places
from convgen._linalg.gpu.ring import walk
from convgen._linalg.gpu.sink import deliver
from convgen._linalg.gpu.thread import Thread
from convgen._linalg.gpu.turns import turns
from convgen._plan.gpu import ImplicitGemm
from convgen._plan.gpu.access import Point
from convgen._plan.gpu.matrix import Dim
from convgen._plan.view import Axes, Axis, unflatten


def build(kernel: ImplicitGemm, thread: Thread, workgroup: Index) -> None:
    group = _Workgroup(kernel, thread, workgroup)
    if kernel.sweep > 1:
        group.walk_along_m()
    else:
        group.walk_along_k()


class _Workgroup:
    def __init__(self, kernel: ImplicitGemm, thread: Thread, number: Index) -> None:
        self.kernel, self.thread, self.staging = kernel, thread, kernel.staging
        self.split, self.batch, self.row, self.column = unflatten(kernel.grid, number).values()
        self.sum_axes = self.staging.sum_axes
        self.sums = gpu.private_memory(_shape(self.sum_axes), thread.element, role="sums")

    def walk_along_k(self) -> None:
        kernel = self.kernel
        for start in self.thread.loop(0, kernel.steps, kernel.chain):
            self._sum_from(start)
            if kernel.chain < kernel.steps:
                gpu.barrier()

    def walk_along_m(self) -> None:
        first = self.row * self.kernel.sweep
        fills = self._fills(lambda step: self._block(first + step, 0))

        def consume(step: Index) -> None:
            self._clear()
            self._multiply(fills, step)
            self._drain(self._block(first + step, 0))

        walk(self.thread, self.staging, self.kernel.sweep, fills[:1], fills[1:], consume)

    def _sum_from(self, start: Index) -> None:
        """One chain of steps, from zero to the result."""
        steps, chain = self.kernel.steps, self.kernel.chain
        count = chain if steps % chain == 0 else minimum(chain, steps - start)
        fills = self._fills(lambda step: self._block(self.row, start + step))
        self._clear()
        walk(self.thread, self.staging, count, fills, (), lambda step: self._multiply(fills, step))
        self._drain(self._block(self.row, 0), equal(start, 0), start + chain >= steps)

    def _block(self, row: Index, step: Index) -> dict[Dim, Span]:
        kernel, (m, n, k) = self.kernel, self.kernel.extents
        block_m, block_n, block_k = map(self.staging.block, Dim)
        splits, begin = kernel.grid[0].extent, self.split * kernel.interval
        whole = kernel.interval % block_k == 0
        end: Index | None
        if whole:
            end = None if kernel.interval * splits == k else k
        else:
            end = minimum(begin + kernel.interval, k)
        return {
            Dim.M: Span(row * block_m, block_m, m if m % (block_m * kernel.sweep) else None),
            Dim.N: Span(self.column * block_n, block_n, n if n % block_n else None),
            Dim.K: Span(begin + step * block_k, block_k if whole or splits == 1 else None, end),
        }

    def _fills(self, block: Callable[[Index], dict[Dim, Span]]) -> list[Fill]:
        return [
            Fill(self.thread, self.staging, each, self.batch, block) for each in self.kernel.rings
        ]

    def _clear(self) -> None:
        structured.clear(self.sum_axes, (self.sums, self.sum_axes), self.thread.zero())

    def _multiply(self, fills: list[Fill], step: Index) -> None:
        lhs, rhs = (
            (each.slot(step, *_shape(each.ring.stage.axes)), each.ring.stage.axes) for each in fills
        )
        axes, summed = self.staging.product_axes, self.staging.axes[Dim.K]
        structured.multiply(axes, summed, lhs, rhs, (self.sums, self.sum_axes))

    def _drain(
        self, block: dict[Dim, Span], first: Condition = True, last: Condition = True
    ) -> None:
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
                    for number, place in enumerate(
                        places(out, batch, (rows, turn.major), (columns, turn.minor))
                    ):
                        patch = sums[number * out.run :][: out.run]
                        deliver(thread, kernel.launch.sink, place, patch, first, last)

    def _stage_slice(self, origin: Point) -> None:
        piece = self.kernel.slice
        axes = tuple(Axis(axis.name, 1) if axis in origin else axis for axis in self.sum_axes)
        part = gpu.subview(self.sums, [origin.get(axis, 0) for axis in self.sum_axes], _shape(axes))
        staged = self.thread.shared("out", self.kernel.slice_offset, *_shape(piece.axes))
        structured.copy(axes, (part, axes), (staged, piece.axes))


def _shape(axes: Axes) -> list[int]:
    return [axis.extent for axis in axes]
