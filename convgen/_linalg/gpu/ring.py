"""The walk of a workgroup: fills run ahead of the multiply, around a ring of slots."""

from collections.abc import Callable, Iterable, Sequence

from convgen._ir.control import when
from convgen._ir.gpu import barrier
from convgen._ir.value import Condition, Index, minimum
from convgen._linalg.gpu.fill import Fill
from convgen._linalg.gpu.thread import Thread
from convgen._plan.gpu.stage import Staging


def walk(
    thread: Thread,
    staging: Staging,
    steps: Index,
    moving: Sequence[Fill],
    constant: Sequence[Fill],
    consume: Callable[[Index], None],
    over: Iterable[Index],
) -> None:
    """Call `consume(step)` once that step's slots are full. `over` is the loop of the steps.

    With two slots or more, one barrier a step is enough. It ends both the fill of the slot about
    to be read, and the reads of the slot about to be filled.
    """
    loads = not staging.fillers or thread.id >= staging.computers
    ahead = max(staging.depth - 1, int(staging.prefetch))

    def fill(step: Index, fills: Sequence[Fill] = moving) -> None:
        with when(loads):
            for each in fills:
                each(step)

    def consume_while_fetching(step: Index, more: Condition) -> None:
        fetched = [each.fetch(step + ahead, more) for each in moving]
        consume(step)
        if staging.depth == 1:
            barrier()
        with when(more):
            for each, registers in zip(moving, fetched, strict=True):
                each.commit(step + ahead, registers)

    fill(0, constant)
    for step in thread.loop(0, minimum(ahead, steps)):
        fill(step)
    for step in over:
        if not ahead:
            fill(step)
            barrier()
            consume(step)
            barrier()
        elif staging.prefetch:
            barrier()
            consume_while_fetching(step, step + ahead < steps)
        else:
            barrier()
            with when(step + ahead < steps):
                fill(step + ahead)
            consume(step)
