"""The kernel that adds up a reduction's splits, first to last."""

from convgen._core.view import extent
from convgen._gpu.emit.compensated_sum import added, carry
from convgen._gpu.emit.epilogue import deliver
from convgen._gpu.emit.matrix import Span, in_patches, places, ragged
from convgen._gpu.emit.thread import Thread
from convgen._gpu.matrix import Matrix
from convgen._gpu.planner import Finish
from convgen._ir.control import fold
from convgen._ir.value import Index, Value


def build(kernel: Finish, thread: Thread, workgroup: Index) -> None:
    out, number = kernel.out, workgroup * kernel.launch.threads + thread.id
    batch, row, vector = thread.point(kernel.vectors, number).values()
    live = number < thread.extent(kernel.vectors)
    width, columns = out.width, thread.extent(out.minor)
    across = Span(0, end=columns if ragged(columns, width) else None)
    where = (Span(0), row), (across, vector * width)

    def add(partials: Matrix, split: Value, *carried: Value) -> list[Value]:
        patches = places(partials, thread.integer(split) * extent(out.batch) + batch, *where)
        parts = [x for at in patches for x in thread.read(partials.accesses[0], at.where(live))]
        totals, rests = carry(carried[:width], added(carried[width:], parts))
        return totals + rests

    sums = [thread.zero()] * width
    if partials := kernel.partials:
        sums = fold(0, kernel.splits, sums * 2, lambda *carried: add(partials, *carried))[:width]
    own = (place.where(live) for place in places(out, batch, *where))
    deliver(thread, kernel.launch.sink, list(in_patches(out, own, sums)))
