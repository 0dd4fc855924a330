"""The kernel that adds up a reduction's splits, first to last."""

from convgen._ir.control import fold
from convgen._ir.value import Index, Value
from convgen._linalg.gpu.matrix import Span, places
from convgen._linalg.gpu.sink import deliver
from convgen._linalg.gpu.thread import Thread
from convgen._plan.gpu import Finish
from convgen._plan.gpu.matrix import Matrix
from convgen._plan.view import extent, unflatten


def build(kernel: Finish, thread: Thread, workgroup: Index) -> None:
    out, number = kernel.out, workgroup * kernel.launch.threads + thread.id
    batch, row, vector = unflatten(kernel.vectors, number).values()
    live = number < extent(kernel.vectors)
    width, columns = out.width, extent(out.minor)
    where = (Span(0), row), (Span(0, end=columns if columns % width else None), vector * width)

    def add(partials: Matrix, split: Value, *totals: Value) -> list[Value]:
        patches = places(partials, thread.integer(split) * extent(out.batch) + batch, *where)
        parts = (x for at in patches for x in thread.read(partials.accesses[0], at.where(live)))
        return [total + part for total, part in zip(totals, parts, strict=True)]

    sums = [thread.zero()] * width
    if partials := kernel.partials:
        sums = fold(0, kernel.splits, sums, lambda *carried: add(partials, *carried))
    for lane, place in zip(range(0, width, out.run), places(out, batch, *where), strict=True):
        deliver(thread, kernel.launch.sink, place.where(live), sums[lane : lane + out.run])
