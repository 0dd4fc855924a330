"""Finds attention in a graph, and for a CPU replaces its products and its softmax by one step.

The pattern is plain only before layout and fusion, which know no target. So `find_attention` notes
each match early and pins its tensors, and `attend` swaps the steps once the target is known.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from convgen._graph.attention import Attention
from convgen._graph.expressions import Fault, Number, Total, leaves, replaced, type_of
from convgen._graph.graph import AnyStep, Graph, Layer, Loop, Step, throughout, without_dead
from convgen._graph.origins import Softmax
from convgen._graph.passes.dataflow import Dataflow, carried
from convgen._graph.products import MatMul
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import Call, Node, walk

# The widest head. Its queries and its totals are kept in a thread's scratch memory.
_MAX_HEAD_WIDTH = 576
# With fewer queries most lanes would idle, and the separate products are faster.
_LEAST_QUERIES = 8
# The most loops between the first product and the softmax.
_MAX_SCORE_LOOPS = 8


class _Scores(NamedTuple):
    """A tensor as an expression of a product's result, and the operators that compute it."""

    product: MatMul
    tree: Node
    nodes: tuple[str, ...]


def find_attention(graph: Graph) -> Graph:
    """Return the graph with its `attentions`, whose tensors fusion will then keep."""
    found = list(_Matcher(graph).attentions())
    for tensor in (x for attention in found for x in attention.reads + attention.writes):
        tensor.buffer.is_pinned = True
    return replace(graph, attentions={attention.out.buffer: attention for attention in found})


def attend(graph: Graph, kept: Collection[str]) -> Graph:
    """Fuse each attention that has none of the layers named in `kept`."""
    layers = (step for step in graph.all_steps if isinstance(step, Layer) and step.name in kept)
    spared = {node for layer in layers for node in layer.nodes}

    def fused(steps: list[Step]) -> list[Step]:
        flow, changes = Dataflow(steps), dict[Step, Step | None]()
        for step in steps:
            attention = graph.attentions.get(step.writes[0].buffer)
            if attention and spared.isdisjoint(attention.nodes):
                last, out = step, attention.out
                # The copies that join the heads are saved by writing their destination.
                while (copy := flow.sole_reader(last.writes[0])) and (moved := _through(copy, out)):
                    changes[last], last, out = None, copy, moved  # type: ignore[assignment]
                changes[last] = replace(attention, name=step.name, out=out)
        return without_dead(list(filter(None, (changes.get(step, step) for step in steps))))

    return replace(graph, steps=throughout(fused, graph.steps))


def _through(step: AnyStep, x: GraphTensor) -> GraphTensor | None:
    """Return where a step puts the elements of `x`, if it is a copy of them all."""
    is_copy = isinstance(step, Loop) and step.is_copy and step.out.is_whole
    moved = is_copy and step.reads[0].is_whole and carried(step.writes[0], step.reads[0], x)
    return moved if isinstance(moved, GraphTensor) else None


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._flow = graph, Dataflow(graph.all_steps)
        origins = graph.origins.items()
        self._softmaxes = {x.buffer: (x, o) for x, o in origins if isinstance(o, Softmax)}

    def attentions(self) -> Iterator[Attention]:
        for step in self._graph.all_steps:
            is_second = isinstance(step, MatMul) and self._flow.sole_reader(step.data) is step
            if is_second and (attention := self._ending_in(step)) and self._suits(attention):
                yield attention

    def _ending_in(self, second: MatMul) -> Attention | None:
        weights, zeroes_nan = self._without_nan_guard(second.data)
        if weights.buffer not in self._softmaxes or not weights.is_whole:
            return None
        whole, softmax = self._softmaxes[weights.buffer]
        source = carried(softmax.source, whole, weights)
        is_along_keys = (whole.shape[softmax.axis], whole.strides[softmax.axis]) == (
            weights.shape[-1],
            weights.strides[-1],
        )
        if not (is_along_keys and isinstance(source, GraphTensor)):
            return None
        if not (scores := self._scores(source, _MAX_SCORE_LOOPS)):
            return None
        first, (*batch, _, _) = scores.product, weights.shape
        factors = first.data, _matrix(first).permuted(_turned(first.weight.rank))
        query, key = (
            x.broadcast((*first.out.shape[:-2], *x.shape[-2:])).reshaped((*batch, *x.shape[-2:]))
            for x in factors
        )
        if not (query and key and second.out.shape[:-1] == weights.shape[:-1]):
            return None
        value = (matrix := _matrix(second)).broadcast((*batch, *matrix.shape[-2:]))
        nodes = tuple(dict.fromkeys(scores.nodes + softmax.nodes + second.nodes))
        return Attention(second.name, nodes, query, key, value, second.out, scores.tree, zeroes_nan)

    def _without_nan_guard(self, x: GraphTensor) -> tuple[GraphTensor, bool]:
        """See through where(isnan(p), 0, p). Returns p and True, or else `x` and False."""
        match self._definition(x):
            case Call("where", (GraphTensor() as test, Number(0), GraphTensor() as p)):
                if self._definition(test) == Call("not_equal", (p, p)):
                    return p, True
        return x, False

    def _definition(self, x: GraphTensor) -> Node | None:
        """Return the expression of the pointwise loop that writes all of `x`, in its axes."""
        loop = self._flow.sole_writer(x)
        is_plain = isinstance(loop, Loop) and loop.is_pointwise and x.is_whole
        return carried(loop.expression, loop.out, x) if is_plain else None  # type: ignore[union-attr]

    def _scores(self, x: GraphTensor, loops: int) -> _Scores | None:
        """Trace a tensor back to a product, through at most so many pointwise loops."""
        writer = self._flow.sole_writer(x)
        if not (writer and x.is_whole and x.buffer.dtype == "f32"):
            return None
        if isinstance(writer, MatMul):
            is_same = x == writer.out or (x.is_dense and writer.out.is_dense)
            is_same &= x.shape[-2:] == writer.out.shape[-2:]
            is_same &= not writer.weight.buffer.is_constant
            return _Scores(writer, Total("f32"), writer.nodes) if is_same else None
        tree = self._definition(x) if loops else None
        for leaf in leaves(tree) if tree else ():
            if isinstance(leaf, GraphTensor) and (inner := self._scores(leaf, loops - 1)):
                whole = replaced(tree, leaf, inner.tree)
                return _Scores(inner.product, whole, inner.nodes + writer.nodes)
        return None

    def _suits(self, attention: Attention) -> bool:
        tensors = attention.query, attention.key, attention.value, attention.out
        widths, nodes = [x.shape[-1] for x in tensors], list(walk(attention.score))
        return (
            self._graph.arithmetic in (None, "f32")
            and all(x.dtype == x.buffer.dtype == "f32" for x in tensors)
            and all(isinstance(n, int) and n <= _MAX_HEAD_WIDTH for n in widths)
            and self._graph.sizes.typical(attention.query.shape[-2]) >= _LEAST_QUERIES
            and not any(isinstance(node, Fault) for node in nodes)
            and all(type_of(n) in ("f32", "bool") for n in nodes if Total("f32") in walk(n))
        )


def _matrix(product: MatMul) -> GraphTensor:
    """Return a product's right operand as (K, N)."""
    return product.weight.permuted((1, 0)) if product.transposed else product.weight


def _turned(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]
