"""Emits one band of a chain. The thread calls each layer's kernel alone, on rows in its cache."""

from iree.compiler import ir

from convgen._codegen.cpu.emit.executable import run_alone
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.cpu.emit.tensors import first_lanes
from convgen._codegen.cpu.machine import CACHE_LINE
from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import branch, loop, when
from convgen._codegen.ir.value import Index, Value, constant, equal, index, maximum, select, within
from convgen._codegen.mlir.extents import live
from convgen._graph.bands import BandCall, Cached, CpuChain, Moving
from convgen._program.job import Job, layer_words


def emit_band(plan: CpuChain, places: Word, expected: Word, scratch: Value, item: Value) -> None:
    """Emit the item that computes one band.

    `expected` holds the item after the last one that this thread ran. If that is this item, the
    rows that the two bands share are still in the thread's scratch memory, and are not made again.
    """
    bands, source, maker = plan.bands, plan.source, plan.maker
    image, band = divmod(item, live(bands.per_image))
    lacking = 0 if bands.is_even else maximum((band + 1) * bands.rows - live(bands.height), 0)

    def address(operand: Moving | Cached | None, row: Index, cached_row: Index) -> Index:
        if isinstance(operand, Moving):
            start = (places + operand.number).get() + image * live(operand.image)
            return index(start + row * live(operand.row))
        return index(scratch + operand.offset + cached_row * live(operand.row)) if operand else 0

    def run(call: BandCall, row: Index, cached_row: Index = 0) -> None:
        extents = [live(whole) - lacking * slope for whole, slope in call.extents]
        words = layer_words(extents, [address(x, row, cached_row) for x in call.operands])
        job = Word(Buffer.on_stack(Job.EXTENT + len(words), ir.IndexType.get()).address)
        for number, word in enumerate(words, Job.EXTENT):
            (job + number).set(word)
        run_alone(Word((places + call.code.number).get()), job, scratch, *call.rounds)

    def fill_row(source: Cached, row: Index, cached_row: Index) -> None:
        target = address(source, 0, cached_row)
        branch(
            within(row, live(bands.source_rows)),
            lambda: (
                run(maker, row, cached_row)
                if isinstance(maker, BandCall)
                else _copy(target, address(maker, row, 0), live(source.row))
            ),
            lambda: _copy(target, None, live(source.row)),
        )

    if source:
        kept = select(equal(expected.get(), item) & (index(band) > 0), bands.shared, 0)
        for row in loop(0, kept):
            below = address(source, 0, row + bands.rows * bands.stride)
            _copy(address(source, 0, row), below, live(source.row))
        for row in loop(kept, bands.covered - lacking * bands.stride):
            fill_row(source, band * (bands.rows * bands.stride) - bands.before + row, row)
        expected.set(item + 1)
    for call in plan.calls:
        run(call, band * bands.rows)


def _copy(target: Index, source: Index | None, nbytes: Index) -> None:
    """Copy so many bytes between two addresses. With no source, write zeros."""
    byte, whole = integer_type(8), nbytes // CACHE_LINE * CACHE_LINE

    def move(offset: Index, count: Index) -> None:
        mask, line = first_lanes(count, CACHE_LINE), constant(0, byte, CACHE_LINE)
        if source is not None:
            line = Buffer.at(index(source), byte).load(offset, CACHE_LINE, mask)
        Buffer.at(index(target), byte).store(line, offset, mask)

    for offset in loop(0, whole, CACHE_LINE):
        move(offset, CACHE_LINE)
    with when(nbytes > whole):
        move(whole, nbytes - whole)
