"""Sends patches of sums through the epilogue and stores them."""

from collections.abc import Sequence

from convgen._gpu.emit.thread import Place, Thread
from convgen._gpu.launch import Sink
from convgen._ir.value import Value
from convgen._mlir.epilogue import apply_epilogue


def deliver(thread: Thread, sink: Sink, patches: Sequence[tuple[Place, Sequence[Value]]]) -> None:
    """All of the epilogue's loads come first, so that their latencies overlap."""
    loads = [
        {name: thread.load(access, place) for name, access in sink.operands.items()}
        for place, _ in patches
    ]
    for (place, sums), loaded in zip(patches, loads, strict=True):
        operands, results = {name: each.values() for name, each in loaded.items()}, []
        for number, total in enumerate(sums):
            own = {name: elements[number] for name, elements in operands.items()}
            results.append(
                apply_epilogue(sink.epilogue, total, own.__getitem__, sink.out.spec.dtype)
            )
        thread.write(sink.out, place, results)
