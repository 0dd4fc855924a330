"""What passes ask of a list of steps: who writes and reads a buffer, and how views of it relate."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from convgen._graph.expressions import leaves, with_leaves
from convgen._graph.graph import AnyStep, buffers
from convgen._graph.tensor import GraphBuffer, GraphTensor, Strided, inverse
from convgen._problem.expression.tree import Node


class Dataflow:
    """The readers and the writers of each buffer, among some steps."""

    def __init__(self, steps: Iterable[AnyStep]) -> None:
        self.readers: dict[GraphBuffer, list[AnyStep]] = defaultdict(list)
        self.writers: dict[GraphBuffer, list[AnyStep]] = defaultdict(list)
        for step in steps:
            self._note(step, list.append)

    def replace(self, old: AnyStep, new: Iterable[AnyStep]) -> None:
        self._note(old, list.remove)
        for step in new:
            self._note(step, list.append)

    def _note(self, step: AnyStep, change: Callable[[list[AnyStep], AnyStep], None]) -> None:
        for users, tensors in (self.readers, step.reads), (self.writers, step.writes):
            for buffer in buffers(tensors):
                change(users[buffer], step)

    def sole_writer(self, x: GraphTensor) -> AnyStep | None:
        """Return the step that writes the whole of a tensor's buffer, if that is a temporary."""
        writer = _only(x.buffer, self.writers[x.buffer])
        return writer if writer and writer.writes[0].is_whole else None

    def sole_reader(self, x: GraphTensor) -> AnyStep | None:
        return _only(x.buffer, self.readers[x.buffer])


def _only(buffer: GraphBuffer, steps: list[AnyStep]) -> AnyStep | None:
    return steps[0] if len(steps) == 1 and buffer.is_temporary and not buffer.is_carried else None


def carried(tree: Node, source: GraphTensor, target: GraphTensor) -> Node | None:
    """Re-index an expression from the axes of one view of a buffer to those of another, or fail.

    Returns None if the strides of one of its leaves cannot follow the change of shape.
    """

    def move(index: Strided) -> Strided | None:
        reduced = range(index.rank - source.rank)
        shape = (*target.permuted(target.order).shape, *index.shape[source.rank :])
        laid = index.permuted([*source.order, *(source.rank + n for n in reduced)]).reshaped(shape)
        return laid and laid.permuted([*inverse(target.order), *(target.rank + n for n in reduced)])

    moved = {leaf: leaf.transformed(move) for leaf in leaves(tree)}
    return None if None in moved.values() else with_leaves(tree, moved.__getitem__)
