"""Sends a patch of sums through the epilogue and stores it."""

from collections.abc import Sequence

from convgen._ir.value import Condition, Value, negate, select
from convgen._linalg.epilogue import apply_epilogue
from convgen._linalg.gpu.thread import Place, Thread
from convgen._plan.gpu.launch import Sink


def deliver(
    thread: Thread,
    sink: Sink,
    place: Place,
    sums: Sequence[Value],
    first: Condition = True,
    last: Condition = True,
) -> None:
    """A sum may come in parts. Until the `last`, its total waits where the result will be."""
    if first is not True:
        earlier = thread.read(sink.out, place.where(negate(first)))
        sums = [part + total for part, total in zip(sums, earlier, strict=True)]
    operands = {
        name: thread.read(access, place.where(last), name) for name, access in sink.operands.items()
    }
    results = []
    for number, total in enumerate(sums):
        own = {name: elements[number] for name, elements in operands.items()}
        results.append(select(last, apply_epilogue(sink.epilogue, total, own.__getitem__), total))
    thread.write(place, results)
