"""Makes one step of a loop and the reductions along its rows that only it reads.

A layer norm or a softmax then reads each row from memory once, and takes one launch on a GPU.
"""

from dataclasses import replace

from convgen._graph.expressions import Total, leaves, type_of, with_leaves
from convgen._graph.graph import Loop, Step, Sweep
from convgen._graph.operators.reductions import last
from convgen._graph.passes.dataflow import Dataflow, carried
from convgen._graph.tensor import GraphTensor, Strided
from convgen._problem.epilogue import COSTLY
from convgen._problem.expression.tree import Call, Node, walk
from convgen._support.errors import ProblemError

# Past so many operations in a loop, it is not merged, as its expression is repeated.
_MAX_OPERATIONS = 32
# A group looks back through so many loops. Else norms in a row would all become one expression.
_MAX_LOOPS = 8


def fuse_statistics(steps: list[Step], on_cpu: bool) -> list[Step]:
    flow, changes = Dataflow(steps), dict[Step, Step | None]()
    for step in reversed(steps):
        if step in changes or not (isinstance(step, Loop) and step.is_pointwise):
            continue
        for axis in reversed(step.out.order):
            group = _RowGroup(flow, step, axis)
            if (merged := group.merged()) and (not on_cpu or group.suits_a_cpu(merged)):
                changes |= dict.fromkeys(group.absorbed)
                changes[step] = merged
                break
    return list(filter(None, (changes.get(step, step) for step in steps)))


class _RowGroup:
    """A pointwise loop, and the steps before it that can run row by row along one of its axes."""

    def __init__(self, flow: Dataflow, loop: Loop, axis: int) -> None:
        self._flow, self._loop, self._axis = flow, loop, axis
        self._out: GraphTensor = last(loop.out, axis)
        self.absorbed: dict[Loop, None] = {}
        # The op, the terms and the final expression of each statistic, in order.
        self._statistics: list[tuple[str, Node, Node]] = []
        self._known: dict[GraphTensor, Node] = {}
        self._visited: set[Loop] = set()

    def merged(self) -> Loop | None:
        if self._out.shape[-1] == 1 or not _is_short(self._loop):
            return None
        try:
            tree = self._expanded(with_leaves(self._loop.expression, lambda x: last(x, self._axis)))
        except ProblemError:  # an expression that is too large
            return None
        members = {self._loop, *self.absorbed}
        is_private = all(
            members.issuperset(self._flow.readers[s.out.buffer]) for s in self.absorbed
        )
        if not (self._statistics and is_private):
            return None
        ops = " ".join(op for op, _, _ in self._statistics)
        trees = tuple(tree for _, *pair in self._statistics for tree in pair)
        nodes = tuple(dict.fromkeys(n for s in (*self.absorbed, self._loop) for n in s.nodes))
        return Loop(self._loop.name, nodes, self._out, tree, sweep=Sweep("normalise", ops, trees))

    def suits_a_cpu(self, merged: Loop) -> bool:
        """Say whether rows are contiguous, and nothing costly would be computed twice."""
        repeated = (node for s in self.absorbed if s.is_pointwise for node in walk(s.expression))
        is_cheap = not any(isinstance(node, Call) and node.op in COSTLY for node in repeated)
        return is_cheap and all(x.strides[-1] in (0, 1) for x in (merged.out, *merged.reads))

    def _expanded(self, tree: Node) -> Node:
        return with_leaves(tree, self._leaf, GraphTensor)

    def _leaf(self, x: GraphTensor) -> Node:
        if x not in self._known:
            writer = None if x.buffer.is_pinned else self._flow.sole_writer(x)
            tree = None
            has_room = writer in self._visited or len(self._visited) < _MAX_LOOPS
            if isinstance(writer, Loop) and _is_short(writer) and has_room:
                self._visited.add(writer)
                tree = self._statistic(writer, x) if writer.reduction else self._inlined(writer, x)
                self.absorbed |= {writer: None} if tree else {}
            self._known[x] = tree or x
        return self._known[x]

    def _inlined(self, loop: Loop, x: GraphTensor) -> Node | None:
        """Return a pointwise loop's expression, if it reads a reduction, as x − mean does."""
        writers = map(self._flow.sole_writer, loop.reads)
        is_between = any(isinstance(writer, Loop) and writer.reduction for writer in writers)
        tree = (
            is_between
            and loop.is_pointwise
            and x.is_whole
            and carried(loop.expression, loop.out, x)
        )
        return self._expanded(tree) if tree else None

    def _statistic(self, loop: Loop, x: GraphTensor) -> Node | None:
        rows, reduction = x.permuted(range(x.rank - 1)), loop.reduction
        assert reduction
        is_plain = len(loop.trees) == 2 and all(tensor.is_plain for tensor in loop.reads)
        is_along = reduction.extents == x.shape[-1:] and not x.strides[-1] and rows.is_whole
        if not (is_plain and is_along and type_of(reduction.body) in ("f32", "f64")):
            return None
        terms, final = (carried(tree, loop.out, rows) for tree in (reduction.body, loop.expression))
        if terms is None or final is None or any(isinstance(n, GraphTensor) for n in leaves(final)):
            return None
        terms, number = self._expanded(terms), len(self._statistics)

        def along_rows(leaf: Strided) -> Strided:
            return replace(leaf, shape=x.shape, strides=(*leaf.strides, 0))

        final = with_leaves(with_leaves(final, along_rows), lambda y: Total(y.dtype, number), Total)
        self._statistics.append((reduction.op, terms, final))
        return Total(type_of(final), number)


def _is_short(loop: Loop) -> bool:
    return sum(tree.size for tree in loop.trees if isinstance(tree, Call)) <= _MAX_OPERATIONS
