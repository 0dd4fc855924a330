"""Turns a product of dequantised operands into a product of their integers, and a rescaling."""

from dataclasses import replace

import numpy as np

from convgen._graph.builder import Builder, as_tensor
from convgen._graph.expressions import arithmetic
from convgen._graph.graph import Graph
from convgen._graph.operators.layers import exact_sums, per_filter, run_on_integers
from convgen._graph.origins import Quantised
from convgen._graph.passes.fold import with_padding
from convgen._graph.passes.rewriting import rewrite_products
from convgen._graph.products import Convolution, MatMul
from convgen._graph.tensor import GraphTensor


def quantise(graph: Graph) -> Graph:
    """Move every product that can be to integers. The layout pass drops the loops left unread."""

    def rewrite(b: Builder, step: Convolution | MatMul) -> None:
        data, weight = map(graph.origins.get, step.reads)
        axis = filter_axis(step)
        if axis is not None and run_on_integers(data, weight, step.weight, axis):
            assert isinstance(data, Quantised)
            assert isinstance(weight, Quantised)
            _add_on_integers(b, step, data, weight, axis, graph)
        else:
            b.steps.append(step)

    return rewrite_products(graph, "quantise", rewrite)


def filter_axis(step: Convolution | MatMul) -> int | None:
    """Return the weight's axis that counts the filters, or None if no integer kernel applies."""
    if isinstance(step, Convolution):
        return None if step.transposed else 0
    return int(not step.transposed) if step.weight.rank == 2 else None


def _add_on_integers(
    b: Builder,
    step: Convolution | MatMul,
    data: Quantised,
    weight: Quantised,
    axis: int,
    graph: Graph,
) -> None:
    b.label = step.name, data.nodes + step.nodes
    integers, zero_point, dtype = as_tensor(data.integers), data.zero_point.item(), step.out.dtype
    groups, channel_axis = (step.geometry.groups, 1) if isinstance(step, Convolution) else (1, -1)

    def multiply(filters: GraphTensor) -> GraphTensor:
        shape = list(step.out.shape)
        shape[channel_axis] = filters.shape[axis]
        sums = b.empty(shape, dtype, step.order, arithmetic(dtype))
        product = replace(step, data=integers, weight=filters, out=sums, zero_point=zero_point)
        if isinstance(product, Convolution):
            product = with_padding(product, graph.origins.get(integers))
        return b.add(sums, product)

    centred = np.asarray(b.evaluated(weight.integers), np.int16) - weight.zero_point
    sums = exact_sums(b, centred, axis, groups, multiply)
    scale = per_filter(np.float64(data.scale.item()) * weight.scale, centred.ndim)
    b.assign(step.out, b.term("y * s", y=sums, s=scale.astype(np.float32)).tree)
