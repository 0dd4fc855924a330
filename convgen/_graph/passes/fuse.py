"""The fusion rules. A tensor that has one reader is not stored, but computed where it is read.

A loop takes in the loops before it, and a layer takes the loop after it as its epilogue.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from convgen._graph.expressions import replaced
from convgen._graph.graph import Graph, Layer, Loop, Step, buffers, throughout, without_dead
from convgen._graph.passes import epilogues
from convgen._graph.passes.activations import with_named_activations
from convgen._graph.passes.dataflow import carried
from convgen._graph.passes.requantise import dequantised_where_read, with_merged_scales
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem.dtypes import is_integer, itemsize
from convgen._problem.expression.tree import Call, Node
from convgen._support.errors import ProblemError

# Past so many operations in one expression, storing a tensor costs less than the longer compile.
_MAX_OPERATIONS = 200
# A loop reads at most so many buffers, which leaves room among the 32 that a GPU dispatch binds.
_MAX_BUFFERS = 24


def fuse(graph: Graph) -> Graph:
    """Fuse every loop but the copies, which the place pass may yet remove.

    Each layer ends with its epilogue in its problem, and a constant weight in the kernel's layout.
    """
    return replace(graph, stage="fuse", steps=throughout(_fused, graph.steps))


def _fused(steps: list[Step]) -> list[Step]:
    # A layer that stores integers takes in further loops only in the second round. By then the next
    # dequantise, add and quantise are one loop on bytes, which fits an epilogue as a whole.
    steps = _round(dequantised_where_read(steps), after_rounding=False)
    steps = _round(list(map(with_merged_scales, steps)), after_rounding=True)
    return list(map(_finished, steps))


def _round(steps: list[Step], after_rounding: bool) -> list[Step]:
    return _Fusion(without_dead(steps), after_rounding).run(lambda loop: not loop.is_copy)


def _finished(step: Step) -> Step:
    if isinstance(step, Layer):
        return epilogues.settled(replace(step, expression=with_named_activations(step.expression)))
    return step.rewritten(with_named_activations) if isinstance(step, Loop) else step


def fuse_copies(steps: list[Step]) -> list[Step]:
    """Fuse into each remaining copy the pointwise loop that produces its source."""
    return _Fusion(steps, None).run(lambda loop: loop.is_copy)


class _Fusion:
    """One round of fusion over the steps.

    `after_rounding` says whether layers that already store integers may take in more loops. If it
    is None, no layer takes in any.
    """

    def __init__(self, steps: list[Step], after_rounding: bool | None) -> None:
        self._after_rounding = after_rounding
        self._steps: dict[int, Step] = {}
        self._readers: dict[GraphBuffer, set[int]] = defaultdict(set)
        self._writers: dict[GraphBuffer, set[int]] = defaultdict(set)
        for place, step in enumerate(steps):
            self._put(place, step)

    def run(self, is_wanted: Callable[[Loop], bool]) -> list[Step]:
        for place, step in list(self._steps.items()):
            if isinstance(step, Loop) and is_wanted(step):
                while self._absorb(place):
                    pass
        return [self._steps[place] for place in sorted(self._steps)]

    def _put(self, place: int, step: Step) -> None:
        self._steps[place] = step
        for users, tensors in (self._readers, step.reads), (self._writers, step.writes):
            for buffer in buffers(tensors):
                users[buffer].add(place)

    def _remove(self, place: int) -> None:
        step = self._steps.pop(place)
        for users, tensors in (self._readers, step.reads), (self._writers, step.writes):
            for buffer in buffers(tensors):
                users[buffer].discard(place)

    def _absorb(self, place: int) -> bool:
        """Fuse the loop at `place` with one producer: a loop if possible, else the latest layer."""
        if not isinstance(loop := self._steps[place], Loop):
            return False
        made = {
            at: tensor for tensor in loop.reads if (at := self._maker(tensor, place)) is not None
        }
        for at in sorted(made, key=lambda at: (isinstance(self._steps[at], Layer), -at)):
            with contextlib.suppress(ProblemError):  # an expression that is too deep
                if fused := self._fused(self._steps[at], loop, made[at]):
                    nodes = tuple(dict.fromkeys(self._steps[at].nodes + loop.nodes))
                    self._remove(at)
                    self._remove(place)
                    self._put(place, replace(fused, nodes=nodes))
                    return True
        return False

    def _maker(self, tensor: GraphTensor, reader: int) -> int | None:
        """Return the place of a tensor's only writer, if `reader` alone reads each element once."""
        buffer = tensor.buffer
        views = [view for view in self._steps[reader].reads if view.buffer is buffer]
        alone = self._readers[buffer] == {reader} and len(self._writers[buffer]) == len(views) == 1
        if not (alone and buffer.is_temporary and not buffer.is_pinned and tensor.is_whole):
            return None
        (writer,) = self._writers[buffer]
        return writer if self._steps[writer].writes[0].is_whole else None

    def _fused(self, producer: Step, loop: Loop, between: GraphTensor) -> Layer | Loop | None:
        if isinstance(producer, Loop):
            is_free = _gains_from_inlining(producer, loop, between)
            return _inlined(producer, loop, between) if is_free else None
        if not isinstance(producer, Layer) or self._after_rounding is None:
            return None
        before, after = between.buffer.dtype, loop.out.buffer.dtype
        if itemsize(before) > 4 or before == "i32":  # an epilogue's y is an f32
            return None
        if is_integer(before) and not (self._after_rounding and itemsize(after) == 1):
            return None
        return _as_epilogue(producer, loop, between)


def _gains_from_inlining(producer: Loop, loop: Loop, between: GraphTensor) -> bool:
    if loop.is_copy:
        return producer.is_pointwise
    if producer.is_lookup or loop.is_lookup:  # Alone, it takes a register of bytes at a time.
        return False
    # A reduction was laid out for its own vectors, so it does not join a loop that transposes.
    return not (producer.reduction and loop.is_pointwise and _transposes(loop.out, between))


def _transposes(out: GraphTensor, source: GraphTensor) -> bool:
    return any(
        n != 1 and to == 1 != of
        for n, to, of in zip(out.shape, out.strides, source.strides, strict=True)
    )


def _inlined(producer: Loop, loop: Loop, between: GraphTensor) -> Loop | None:
    """Return `loop` with the producer's expression in place of its loads of `between`, or None."""
    if producer.sweep or (producer.reduction and (loop.reduction or loop.sweep)):
        return None
    moves = {tree: carried(tree, producer.out, between) for tree in producer.trees}
    if None in moves.values():
        return None
    moved = producer.rewritten(moves.__getitem__)
    fused = loop.rewritten(lambda tree: replaced(tree, between, moved.expression))
    fused = replace(fused, reduction=fused.reduction or moved.reduction)
    is_small = all(map(_is_short, fused.trees)) and len(buffers(fused.reads)) <= _MAX_BUFFERS
    return fused if is_small else None


def _as_epilogue(layer: Layer, loop: Loop, between: GraphTensor) -> Layer | None:
    """Return the layer with a pointwise loop appended to its expression, or None."""
    if not (loop.is_pointwise and loop.out.is_whole and loop.out.strides == between.strides):
        return None
    after = carried(replaced(loop.expression, between, "y"), between, layer.out)
    if after is None:
        return None
    out = replace(layer.out, buffer=loop.out.buffer, dtype=loop.out.dtype)
    fused = replace(layer, out=out, expression=replaced(after, "y", layer.expression))
    return fused if _is_short(fused.expression) and epilogues.can_settle(fused) else None


def _is_short(tree: Node) -> bool:
    return not isinstance(tree, Call) or tree.size <= _MAX_OPERATIONS
