"""Emits the main loop of implicit GEMM: the fills, the multiply of two stages, and the store."""

from collections.abc import Callable, Iterator

from convgen._codegen.core.split_k import split_length
from convgen._codegen.gpu.emit import linalg
from convgen._codegen.gpu.emit.grid import shares
from convgen._codegen.gpu.emit.matrix import BlockRange, ragged
from convgen._codegen.gpu.emit.thread import Thread, emit_kernel
from convgen._codegen.gpu.matrix import Dim
from convgen._codegen.gpu.methods.implicit_gemm.emit import schedule  # noqa: F401 (it registers itself)
from convgen._codegen.gpu.methods.implicit_gemm.emit.accumulators import (
    Accumulators,
    ThreadAccumulators,
    WarpAccumulators,
)
from convgen._codegen.gpu.methods.implicit_gemm.emit.chunks import finish_stores
from convgen._codegen.gpu.methods.implicit_gemm.emit.copies import AsyncFill, TmaFill
from convgen._codegen.gpu.methods.implicit_gemm.emit.fill import Fill, Slot, SyncFill
from convgen._codegen.gpu.methods.implicit_gemm.emit.pipeline import (
    MultistagePipeline,
    WarpSpecializedPipeline,
)
from convgen._codegen.gpu.methods.implicit_gemm.emit.store import store_block
from convgen._codegen.gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._codegen.ir import gpu
from convgen._codegen.ir.build import element_type
from convgen._codegen.ir.functions import Routine, routine
from convgen._codegen.ir.value import Index, equal, maximum, minimum, select
from convgen._codegen.mlir.extents import live_extent, live_point

_FILLS: dict[str, type[Fill]] = {"sync": SyncFill, "async": AsyncFill, "tma": TmaFill}


@emit_kernel.register
def implicit_gemm(kernel: GemmKernel, thread: Thread, workgroup: Index) -> None:
    def blocks() -> Iterator[_WorkgroupBlock]:
        for number in shares(kernel.launch, thread, workgroup):
            yield _WorkgroupBlock(kernel, thread, number)

    if kernel.staging.warp_specialized:
        _warp_specialized(kernel, WarpSpecializedPipeline(kernel, thread), blocks)
        return
    pipeline = MultistagePipeline(kernel, thread)
    for block in blocks():
        (block.walk_along_m if kernel.sweep > 1 else block.walk_along_k)(pipeline)
        if kernel.staging.persistent and not kernel.output.offset:
            gpu.barrier()  # the next fills overwrite the last slice
    finish_stores(kernel)


def _warp_specialized(
    kernel: GemmKernel,
    pipeline: WarpSpecializedPipeline,
    blocks: Callable[[], Iterator["_WorkgroupBlock"]],
) -> None:
    def fill() -> None:
        for block in blocks():
            pipeline.produce(block.steps, block.fills_along_k())

    def compute() -> None:
        for block in blocks():
            sums = block.sums()
            pipeline.consume(block.steps, block.multiplier(sums), sums.over(block.steps))
            block.store(sums, block.row)
        finish_stores(kernel)

    pipeline.split(fill, compute)


class _WorkgroupBlock:
    """One share of the grid: a block of the result, or a sweep of blocks, in one split."""

    def __init__(self, kernel: GemmKernel, thread: Thread, number: Index) -> None:
        self.kernel, self.thread, self.staging, self.number = kernel, thread, kernel.staging, number
        self.split, self.batch, row, column = live_point(kernel.grid, number).values()
        self.row, self.column = self._in_bands(row, column)
        self.extents = [live_extent(*axes) for axes in kernel.dims]
        k, block_k = self.extents[Dim.K], self.staging.block(Dim.K)
        self.interval = split_length(k, kernel.grid[0].extent, kernel.grain)
        self.begin = self.split * self.interval
        self.end = minimum(self.begin + self.interval, k)
        even = isinstance(k, int) and self.interval * kernel.grid[0].extent == k
        terms = self.interval if even else maximum(self.end - self.begin, 0)
        self.steps = (terms + (block_k - 1)) // block_k

    def walk_along_k(self, pipeline: MultistagePipeline) -> None:
        sums = self.sums()
        pipeline.walk(
            self.steps, self.fills_along_k(), (), self.multiplier(sums), sums.over(self.steps)
        )
        self.store(sums, self.row)

    def walk_along_m(self, pipeline: MultistagePipeline) -> None:
        first, count = self.row * self.kernel.sweep, self.kernel.sweep
        fills = self._fills(lambda step: self._ranges(first + step, 0))

        def consume(step: Index, slot: Slot) -> None:
            sums = self.sums()
            self.multiplier(sums)(step, slot)
            self.store(sums, first + step)

        pipeline.walk(count, fills[:1], fills[1:], consume, self.thread.loop(0, count))

    def fills_along_k(self) -> list[Fill]:
        return self._fills(lambda step: self._ranges(self.row, step))

    def sums(self) -> Accumulators:
        """Return this block's accumulators, set to zero."""
        kind = ThreadAccumulators if self.staging.kind == "register" else WarpAccumulators
        return kind(self.kernel, self.thread, self.number)

    def multiplier(self, sums: Accumulators) -> Callable[[Index, Slot], None]:
        thread, staging = self.thread, self.staging

        def multiply(slot: Slot) -> None:
            lhs, rhs = (
                (slot.view(thread, staging, r, element_type(r.dtype)), staging.read_axes(r.stage))
                for r in self.kernel.rings
            )
            axes, summed = staging.product_axes, staging.axes[Dim.K]
            unsigned = [dtype == "u8" for dtype in staging.instruction.dtypes]
            linalg.multiply(axes, summed, lhs, rhs, (sums.memory, sums.axes), unsigned)

        once = Routine("multiply", multiply)
        return lambda _, slot: once(slot)

    def store(self, sums: Accumulators, row: Index) -> None:
        batch = self.split * live_extent(self.kernel.grid[1]) + self.batch
        with routine("store_block"):
            store_block(self.kernel, self.thread, sums.finished, batch, self._ranges(row, 0))

    def _in_bands(self, row: Index, column: Index) -> tuple[Index, Index]:
        """Renumber the blocks to walk down one band of columns at a time, for reuse in L2."""
        width, (*_, down, across) = self.kernel.band, self.kernel.grid
        if across.extent <= width:
            return row, column
        columns = live_extent(across)
        number, area = row * columns + column, live_extent(down) * width
        band, place = number // area, number % area
        row, column = place // width, place % width
        if (narrow := columns % width) != 0:
            last, narrow = equal(band, columns // width), maximum(narrow, 1)
            row, column = select(last, place // narrow, row), select(last, place % narrow, column)
        return row, band * width + column

    def _ranges(self, row: Index, step: Index) -> dict[Dim, BlockRange]:
        (m, n, k), split_k = self.extents, self.kernel.grid[0].extent
        block_m, block_n, block_k = map(self.staging.block, Dim)
        exact = self.kernel.grain % block_k == 0
        whole = split_k == 1 or exact or not ragged(self.interval, block_k)
        end = self.end if not whole else k if ragged(k, block_k) else None
        return {
            Dim.M: BlockRange(
                row * block_m, block_m, m if ragged(m, block_m * self.kernel.sweep) else None
            ),
            Dim.N: BlockRange(self.column * block_n, block_n, n if ragged(n, block_n) else None),
            Dim.K: BlockRange(self.begin + step * block_k, block_k if whole else None, end),
        }

    def _fills(self, ranges: Callable[[Index], dict[Dim, BlockRange]]) -> list[Fill]:
        fill = _FILLS[self.staging.copy]
        return [fill(self.thread, self.staging, r, self.batch, ranges) for r in self.kernel.rings]
