"""The kernel that adds up a reduction's splits, in an order that depends only on their number."""

from convgen._codegen.gpu.emit.compensated_sum import added, carry
from convgen._codegen.gpu.emit.epilogue import store_through_epilogue
from convgen._codegen.gpu.emit.lanes import add_lanes
from convgen._codegen.gpu.emit.matrix import BlockRange, in_patches, positions_of, ragged
from convgen._codegen.gpu.emit.thread import Thread, emit_kernel
from convgen._codegen.gpu.matrix import VectorMatrix
from convgen._codegen.gpu.split_k_reduce import IN_FLIGHT, SplitKReduceKernel
from convgen._codegen.ir.control import fold, when
from convgen._codegen.ir.functions import Routine
from convgen._codegen.ir.value import Index, Value, equal
from convgen._codegen.mlir.extents import live_extent, live_point
from convgen._support.integers import ceil_div


@emit_kernel.register
def split_k_reduce(kernel: SplitKReduceKernel, thread: Thread, workgroup: Index) -> None:
    out, launch, lanes = kernel.out, kernel.launch, kernel.lanes
    lane, owner = divmod(thread.id, launch.per_workgroup) if lanes > 1 else (0, thread.id)
    number = workgroup * launch.per_workgroup + owner
    batch, row, vector = live_point(kernel.vectors, number).values()
    live = number < live_extent(*kernel.vectors)
    width, columns = out.width, live_extent(*out.minor)
    across = BlockRange(0, end=columns if ragged(columns, width) else None)
    where = (BlockRange(0), row), (across, vector * width)
    # A lane has consecutive splits, which it loads in rounds.
    rounds = ceil_div(kernel.splits, lanes * IN_FLIGHT) or 1
    loads = ceil_div(kernel.splits, lanes * rounds)

    def read(partials: VectorMatrix, split: Value) -> list[Value]:
        is_live = live & (lanes * rounds * loads == kernel.splits or split < kernel.splits)
        patches = positions_of(partials, split * live_extent(*out.batch) + batch, *where)
        return [x for at in patches for x in thread.read(partials.accesses[0], at.where(is_live))]

    def add(partials: VectorMatrix, turn: Index, *carried: Value) -> list[Value]:
        first = thread.value((lane * rounds + thread.integer(turn)) * loads)
        reader = Routine("read_split", lambda split: read(partials, split))
        parts = list(carried[width:])
        for vector in [reader(first + step) for step in range(loads)]:
            parts = added(parts, vector)
        totals, rests = carry(carried[:width], parts) if rounds > 1 else (parts, parts)
        return totals + rests

    sums = [thread.zero()] * width
    if (partials := kernel.partials) and rounds > 1:
        sums = fold(0, rounds, sums * 2, lambda *carried: add(partials, *carried))[:width]
    elif partials:
        sums = add(partials, 0, *sums * 2)[:width]
    sums = add_lanes(launch, thread, sums, equal(lane, 0), lanes, apart=launch.per_workgroup)
    with when(equal(lane, 0)):
        places = (place.where(live) for place in positions_of(out, batch, *where))
        store_through_epilogue(thread, launch.epilogue, list(in_patches(out, places, sums)))
