"""Rewrites the linear parts of a graph into equal ones that take less work.

Only the roundings change. So the pass leaves alone a layer that is `strict`, or not all in f32.
"""

from dataclasses import replace

from convgen._graph.builder import Builder
from convgen._graph.graph import AnyStep, Graph, throughout, without_dead
from convgen._graph.passes.algebra import branches, resampling
from convgen._graph.passes.algebra.forms import Rewriter
from convgen._graph.passes.rewriting import builder_for

# Each adds the steps that replace one step and returns True, or else adds none.
_RULES = (
    branches.merge,
    resampling.pool_first,
    resampling.enlarge_last,
    resampling.enlarge_in_place,
)


def algebra(graph: Graph) -> Graph:
    b = builder_for(graph)
    steps = throughout(lambda some: _rewritten(b, graph, some), graph.steps)
    return replace(graph, stage="algebra", steps=steps, sizes=b.sizes)


def _rewritten(b: Builder, graph: Graph, steps: list[AnyStep]) -> list[AnyStep]:
    rewriter, b.steps = Rewriter(b, graph, steps), []
    for step in steps:
        b.label, b.sizes.asker, start = (step.name, step.nodes), step.nodes[-1], len(b.steps)
        if any(rule(rewriter, step) for rule in _RULES):
            rewriter.flow.replace(step, b.steps[start:])
        else:
            b.steps.append(step)
    return without_dead(b.steps)
