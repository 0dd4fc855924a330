"""Runs the passes that need no target."""

from convgen._graph.graph import Graph, buffers
from convgen._graph.origins import Quantised
from convgen._graph.passes.algebra import algebra
from convgen._graph.passes.attend import find_attention
from convgen._graph.passes.fold import fold
from convgen._graph.passes.fuse import fuse
from convgen._graph.passes.layout import layout
from convgen._graph.passes.quantise import quantise
from convgen._graph.passes.tabulate import tabulate
from convgen._graph.tensor import GraphTensor


def run_passes(model: Graph) -> dict[str, Graph]:
    """Return the model's graph and the graph after each pass, by the name of the stage."""
    stages = [model]
    for run in fold, _integers, algebra, lambda graph: layout(find_attention(graph)), fuse:
        stages.append(run(stages[-1]))
    # Free the computed constants that no final step reads, such as dequantised weights. The graphs
    # in between can still be listed, but to run a pass again, start from the model's graph.
    steps = *stages[-1].all_steps, *stages[-1].attentions.values()
    read = set(buffers(tensor for step in steps for tensor in step.reads))
    quantised = (origin for origin in model.origins.values() if isinstance(origin, Quantised))
    read.update(buffers(x.integers for x in quantised if isinstance(x.integers, GraphTensor)))
    for buffer in buffers(tensor for step in model.steps for tensor in step.writes):
        if buffer.is_deferred and buffer not in read:
            buffer.values = None
    return {graph.stage: graph for graph in stages}


def _integers(graph: Graph) -> Graph:
    return tabulate(quantise(graph))
