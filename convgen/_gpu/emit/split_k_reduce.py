"""The kernel that adds up a reduction's splits, first to last."""

from convgen._core.view import extent
from convgen._gpu.emit.compensated_sum import added, carry
from convgen._gpu.emit.epilogue import store_through_epilogue
from convgen._gpu.emit.matrix import BlockRange, in_patches, positions_of, ragged
from convgen._gpu.emit.thread import Thread, emit_kernel
from convgen._gpu.matrix import VectorMatrix
from convgen._gpu.split_k_reduce import SplitKReduceKernel
from convgen._ir.control import fold
from convgen._ir.value import Index, Value
from convgen._mlir.extents import live_extent, live_point


@emit_kernel.register
def split_k_reduce(kernel: SplitKReduceKernel, thread: Thread, workgroup: Index) -> None:
    out, number = kernel.out, workgroup * kernel.launch.threads + thread.id
    batch, row, vector = live_point(kernel.vectors, number).values()
    live = number < live_extent(*kernel.vectors)
    width, columns = out.width, live_extent(*out.minor)
    across = BlockRange(0, end=columns if ragged(columns, width) else None)
    where = (BlockRange(0), row), (across, vector * width)

    def add(partials: VectorMatrix, split: Value, *carried: Value) -> list[Value]:
        patches = positions_of(partials, thread.integer(split) * extent(out.batch) + batch, *where)
        parts = [x for at in patches for x in thread.read(partials.accesses[0], at.where(live))]
        totals, rests = carry(carried[:width], added(carried[width:], parts))
        return totals + rests

    sums = [thread.zero()] * width
    if partials := kernel.partials:
        sums = fold(0, kernel.splits, sums * 2, lambda *carried: add(partials, *carried))[:width]
    own = (place.where(live) for place in positions_of(out, batch, *where))
    store_through_epilogue(thread, kernel.launch.epilogue, list(in_patches(out, own, sums)))
