"""The layouts of the memory through which a CPU's runtime, threads and steps talk.

Every field is a 64-bit word. A stored file keeps the code that reads a `CallRecord` and a
`Mailbox`, so those two must stay as they are.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any


class CallRecord(IntEnum):
    """The words that describe one call to a program's native entry point, `run`."""

    STATUS = 0
    TABLE = 1  # which of the program's tables to run
    FIRST_STEP = 2
    END_STEP = 3
    THREADS = 4
    MAILBOXES = 5  # the address of those of convgen's workers, or 0
    PARALLEL = 6  # the address of an OpenMP runtime's `GOMP_parallel`, or 0
    WEIGHTS = 7
    ARENA = 8
    ARENA_BYTES = 9
    PACKED = 10  # the address of a network's packed weights
    VARIABLES = 11  # the size variables, and then the address of each port


class Table(IntEnum):
    """The tables of steps that a program may have. A file has them all for each kind of CPU."""

    MAIN = 0
    # Packs weights: a network's as it is loaded, and a kernel's in `bind`.
    PACK = 1
    # Runs a kernel on weights that are packed already.
    PACKED = 2


# The status of a call whose arena is too small. `ARENA_BYTES` then holds the size that it needs.
ARENA_TOO_SMALL = -1


class Job(IntEnum):
    """The words that describe one step to one thread. A step is rounds of independent items."""

    THREADS = 0
    FIRST_ROUND = 1  # round 0 packs the weights, in a layer that has packed weights
    END_ROUND = 2
    COUNTERS = 3  # the address of `counter_bytes(threads)` bytes, which the threads share
    SCRATCH = 4  # the address of this thread's stages
    EXTENT = 5  # the batch or m of a dynamic problem
    BUFFERS = 6  # the address of each operand, of the result, of each workspace; then any `size`


# A job lies on its thread's stack, in so many words. A chain of three layers takes about a hundred.
JOB_WORDS = 512


class Mailbox(IntEnum):
    """The words through which one worker thread is offered a call."""

    STATE = 0
    FUNCTION = 1  # to call with the argument
    ARGUMENT = 2
    WAIT = 3  # `sem_wait`
    POST = 4  # `sem_post`
    SEMAPHORE = 8  # a `sem_t`, in place


class State(IntEnum):
    IDLE = 0
    OFFERED = 1
    BUSY = 2
    ASLEEP = 3
    SHUT_DOWN = 4


# More than any machine gains from.
MAX_THREADS = 1024
# Two cache lines, because CPUs fetch them in pairs.
MAILBOX_BYTES = 128
# Each thread has a record of counters, one per round, and two more records are shared.
RECORD_BYTES = 256


def counter_bytes(threads: Any) -> Any:
    """Return the size of a job's counters, for threads that are an int or a symbolic value."""
    return (2 + threads) * RECORD_BYTES


def layer_words(extents: Sequence[Any], buffers: Sequence[Any]) -> tuple[Any, ...]:
    """Arrange a layer's extents and buffers as its job has them, from `Job.EXTENT` on."""
    return (*(extents[:1] or [0]), *buffers, *extents[1:])


def extent_words(extents: int, buffers: int) -> list[int]:
    """Say where a layer's job with so many buffers holds each of its extents."""
    sizes = Job.BUFFERS + buffers
    return [Job.EXTENT, *range(sizes, sizes + extents - 1)][:extents]
