"""The walk that the passes over convolutions and matrix products share."""

from collections.abc import Callable
from dataclasses import replace

from convgen._graph.builder import Builder
from convgen._graph.graph import AnyStep, Graph, naming_errors, throughout
from convgen._graph.products import Convolution, MatMul


def builder_for(graph: Graph) -> Builder:
    """Return a builder for a pass. It evaluates constants at once, and has its own requirements."""
    b = Builder(graph.arithmetic)
    b.defers, b.sizes = False, replace(graph.sizes, requirements=dict(graph.sizes.requirements))
    return b


def rewrite_products(
    graph: Graph, stage: str, rewrite: Callable[[Builder, Convolution | MatMul], None]
) -> Graph:
    """Return the graph with each product replaced by the steps that `rewrite` adds for it.

    Those steps, and any error or size requirement, are attributed to the product's operator.
    """
    b = builder_for(graph)

    def rewritten(steps: list[AnyStep]) -> list[AnyStep]:
        b.steps = []
        for step in steps:
            if isinstance(step, Convolution | MatMul):
                b.label, b.sizes.asker = (step.name, step.nodes), step.nodes[-1]
                with naming_errors(step):
                    rewrite(b, step)
            else:
                b.steps.append(step)
        return b.steps

    return replace(graph, stage=stage, steps=throughout(rewritten, graph.steps), sizes=b.sizes)
