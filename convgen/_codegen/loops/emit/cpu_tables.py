"""Looks bytes up in a table of 256 by shuffling registers. No CPU gathers bytes from memory."""

from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.ir.functions import call
from convgen._codegen.ir.value import Index, Value, select
from convgen._graph.tensor import TABLE_ENTRIES
from convgen._target import Target
from convgen._target.cpu import instruction_set

# The entries that one instruction chooses from: across a register, or within each part of it.
_PERMUTED, _SHUFFLED = 64, 16


def shuffled_lanes(target: Target) -> int:
    """Return the lanes of a vector that `look_up` takes on this target, or 0 if there are none."""
    can_shuffle = not {"avx2", "neon"}.isdisjoint(target.features)
    return instruction_set(target.features).vector_bytes * can_shuffle


def look_up(table: Buffer, start: Index, at: Value, target: Target) -> Value:
    """Find each byte's entry in every row of the table, and let its upper bits pick the row."""
    permutes = not {"avx512vbmi", "neon"}.isdisjoint(target.features)
    name, width = ("permute_bytes", _PERMUTED) if permutes else ("shuffle_bytes", _SHUFFLED)
    rows = [table.load(start + first, width) for first in range(0, TABLE_ENTRIES, width)]
    if not permutes:
        rows = [row.shuffle([lane % width for lane in range(at.shape[0])]) for row in rows]
    column = at & (width - 1)
    found = [call(name, row, column, results=[at.type])[0] for row in rows]
    for bit in range(width.bit_length() - 1, 8):
        is_set = at << (7 - bit) < 0
        pairs = zip(found[::2], found[1::2], strict=True)
        found = [select(is_set, odd, even) for even, odd in pairs]
    return found[0]
