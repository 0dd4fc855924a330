"""Sends patches of sums through the epilogue and stores them."""

from collections.abc import Sequence

from convgen._gpu.emit.thread import Position, Thread
from convgen._gpu.launch import EpilogueAccess
from convgen._ir.value import Value
from convgen._mlir.epilogue import apply_epilogue


def store_through_epilogue(
    thread: Thread, epilogue: EpilogueAccess, patches: Sequence[tuple[Position, Sequence[Value]]]
) -> None:
    """Store patches of sums. All the epilogue's loads come first, so that they overlap."""
    loads = [
        {name: thread.load(access, place) for name, access in epilogue.operands.items()}
        for place, _ in patches
    ]
    for (place, sums), loaded in zip(patches, loads, strict=True):
        operands, results = {name: each.values() for name, each in loaded.items()}, []
        for number, total in enumerate(sums):
            own = {name: elements[number] for name, elements in operands.items()}
            results.append(
                apply_epilogue(epilogue.function, total, own.__getitem__, epilogue.out.spec.dtype)
            )
        thread.write(epilogue.out, place, results)
