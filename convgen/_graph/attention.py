"""Attention as one step, which never stores its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from convgen._graph.expressions import leaves, with_leaves
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import Node


@dataclass(frozen=True, eq=False)
class Attention:
    """The step out = softmax(score(query · keyᵀ)) · value, on f32 tensors of any strides.

    After the batch axes, which all share, `query` is (M, D), `key` (N, D), `value` (N, E) and `out`
    (M, E). The leaves of `score` are (M, N), and its `Total` is the product of a query and a key.
    """

    name: str
    nodes: tuple[str, ...]
    query: GraphTensor
    key: GraphTensor
    value: GraphTensor
    out: GraphTensor
    score: Node
    # Whether the model replaces a NaN from the softmax by 0, as PyTorch does for a masked-out row.
    zeroes_nan: bool

    kind = "attention"

    @cached_property
    def reads(self) -> list[GraphTensor]:
        masks = (leaf for leaf in leaves(self.score) if isinstance(leaf, GraphTensor))
        return [self.query, self.key, self.value, *masks]

    @property
    def writes(self) -> list[GraphTensor]:
        return [self.out]

    def changed(self, change: Callable[[GraphTensor], GraphTensor]) -> Self:
        query, key, value, out = map(change, (self.query, self.key, self.value, self.out))
        score = with_leaves(self.score, change, GraphTensor)
        return replace(self, query=query, key=key, value=value, out=out, score=score)
