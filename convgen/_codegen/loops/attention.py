"""Plans attention for a CPU. An item is the queries of one head that fill a tile's lanes."""

import math
from dataclasses import dataclass

from convgen._codegen.loops.nest import Parameter, numbered, variables_in
from convgen._graph.attention import Attention
from convgen._graph.expressions import Number, Total, call, converted, leaves, type_of, with_leaves
from convgen._graph.tensor import GraphTensor, Shape
from convgen._problem.expression.tree import Call, Node, walk
from convgen._problem.formula import Size, largest
from convgen._support.integers import ceil_div
from convgen._target.cpu import InstructionSet

# The keys whose scores are kept at once. They stay in L1, and every tile height divides them.
BLOCK_KEYS = 96
# A tile holds at least so many queries, in at least two vectors, and has at most so many rows.
_LEAST_QUERIES, _MAX_ROWS = 16, 8
_SCORE_BYTES = 4


@dataclass(frozen=True)
class CpuAttention:
    """The plan of an `Attention` on numbered buffers, in tiles of `rows` by `vectors` vectors.

    The parts of the score that differ between queries, such as a causal mask, are `masks`. Each is
    computed into a stage, for which the score has a leaf whose number follows the parameters'.
    """

    query: GraphTensor
    key: GraphTensor
    value: GraphTensor
    out: GraphTensor
    score: Node
    masks: tuple[Node, ...]
    zeroes_nan: bool
    parameters: tuple[Parameter, ...]
    lanes: int
    vectors: int
    rows: int

    @property
    def width(self) -> int:
        """Count the queries of an item."""
        return self.lanes * self.vectors

    @property
    def grid(self) -> Shape:
        return *self.out.shape[:-2], ceil_div(self.out.shape[-2], self.width)

    @property
    def items(self) -> Size:
        return math.prod(self.grid)

    @property
    def variables(self) -> list[int]:
        scored = (leaf for tree in (self.score, *self.masks) for leaf in leaves(tree))
        return variables_in([self.query, self.key, self.value, self.out, *scored])

    @property
    def stage_bytes(self) -> list[int]:
        """Return the sizes of the stages: of the queries, the totals, the scores and each mask."""
        heads = (largest(x.shape[-1]) + self.lanes for x in (self.query, self.value))
        rows = *heads, *[BLOCK_KEYS] * (1 + len(self.masks))
        return [count * self.width * _SCORE_BYTES for count in rows]

    @property
    def scratch_bytes(self) -> int:
        return sum(self.stage_bytes)


def plan_attention(step: Attention, isa: InstructionSet) -> tuple[CpuAttention, list[GraphTensor]]:
    """Return the plan, and the memory that each of its parameters stands for."""
    lanes = isa.vector_bytes // _SCORE_BYTES
    vectors = max(2, _LEAST_QUERIES // lanes if isa.registers > 16 else 0)
    rows = min(_MAX_ROWS, (isa.registers - 2) // vectors - 1)
    parameters, starts, on_parameter = numbered(step.out, step.reads, for_gpu=False)
    masks: dict[Node, GraphTensor] = {}

    def staged(node: Node) -> Node:
        if isinstance(node, Call) and Total("f32") in walk(node):
            return Call(node.op, tuple(map(staged, node.arguments)))
        if not (along_queries := [leaf for leaf in leaves(node) if leaf.strides[-2]]):
            return node
        shape, stage = along_queries[0].shape, Parameter(len(parameters) + len(masks), "f32")
        strides = *[0] * (len(shape) - 2), 1, lanes * vectors
        leaf = GraphTensor(shape, strides, 0, stage, "f32")  # type: ignore[arg-type]
        leaf = masks.setdefault(converted(node, "f32"), leaf)
        return call("not_equal", leaf, Number(0, "f32")) if type_of(node) == "bool" else leaf

    score = staged(with_leaves(step.score, on_parameter, GraphTensor))
    query, key, value = map(on_parameter, step.reads[:3])
    out = on_parameter(step.out, 0)
    how = tuple(masks), step.zeroes_nan, tuple(parameters), lanes, vectors, rows
    return CpuAttention(query, key, value, out, score, *how), starts
