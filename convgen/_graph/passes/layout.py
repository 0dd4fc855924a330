"""Turns each abstract product into a layer: a kernel's problem, on operands in its layouts.

A convolution takes its tensors channels-last. A GEMM takes its weight, and in a batch its data too,
by rows or by columns. An operand in another layout or dtype gets a copy. A constant weight does
not: the fuse pass reorders and rounds it once, as it folds the scales into it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from convgen._graph.builder import FLOATS, Builder
from convgen._graph.evaluation import is_constant
from convgen._graph.graph import Graph, Layer, Loop, Region, Step, without_dead
from convgen._graph.operators.layers import counts
from convgen._graph.operators.quantisation import BYTES
from convgen._graph.passes.rewriting import rewrite_products
from convgen._graph.products import Convolution, MatMul, Product
from convgen._graph.tensor import GraphTensor, Shape
from convgen._problem import Gemm, Problem

# A GEMM of at most so many rows streams a constant weight once, which is fastest with K contiguous.
_GEMV_ROWS = 4


def layout(graph: Graph) -> Graph:
    """Return a graph of layers, loops and regions, each with a name of its own."""
    graph = rewrite_products(graph, "layout", _lay_out)
    names = _unique_names(graph.all_steps)

    def named(steps: list[Step]) -> list[Step]:
        inner: list[Any] = [s.with_steps(named) if isinstance(s, Region) else s for s in steps]
        pairs = zip(inner, steps, strict=True)
        return without_dead([replace(new, name=names[old]) for new, old in pairs])

    return replace(graph, steps=named(graph.steps))


def _lay_out(b: Builder, step: Convolution | MatMul) -> None:
    if isinstance(step, Convolution):
        _convolution(b, step)
    elif step.weight.rank == 2:
        _linear(b, step)
    else:
        _batched(b, step)


def _dtypes(b: Builder, step: Product) -> tuple[str, str]:
    """Return the dtypes in which the kernel reads the data and the weight."""
    if (dtype := step.data.dtype) in BYTES:
        return dtype, "i8"
    dtype = b.arithmetic if b.arithmetic and dtype in FLOATS else dtype
    return dtype, dtype


def _numerics(b: Builder, step: Product) -> dict[str, Any]:
    """Return the arguments of `Conv` and `Gemm` that say how the step is computed."""
    return {
        "dtype": _dtypes(b, step),
        "out_dtype": step.out.buffer.dtype,
        "input_zero_point": step.zero_point,
        "strict": step.strict,
    }


def _convolution(b: Builder, step: Convolution) -> None:
    w, last, (data_dtype, weight_dtype) = step.weight, step.order, _dtypes(b, step)
    if is_constant(w) and math.prod(w.shape[2:]) != 1 and counts(w.values):
        step = replace(step, strict=True)
    problem = step.problem(b.sizes, **_numerics(b, step))
    channels = problem.out_channels if step.transposed else problem.in_channels
    x = replace(step.data, shape=(step.data.shape[0], channels, *step.data.shape[2:]))
    if x.permuted(last).pitch is None or x.buffer.dtype != data_dtype:
        x = b.dense(x, last, data_dtype)
    w = w if is_constant(w) else b.dense(w, last, weight_dtype)
    operands = x.permuted(last), w.permuted(last)
    _add_layer(b, problem, step.extents, operands, step.out.permuted(last))


def _linear(b: Builder, step: MatMul) -> None:
    """Multiply all the rows of the data, in their memory order, by one matrix in one GEMM."""
    x, order, (data_dtype, weight_dtype) = step.data, step.order, _dtypes(b, step)
    w = step.weight.permuted((1, 0)) if step.transposed else step.weight
    m, (k, n) = math.prod(x.shape[:-1]), w.shape
    x = replace(x, shape=(*x.shape[:-1], k))
    if not x.permuted(order).is_dense or x.buffer.dtype != data_dtype:
        x = b.dense(x, order, data_dtype)
    if is_constant(w):
        by_columns = b.sizes.typical(m) <= _GEMV_ROWS
    else:
        by_columns = w.order == (1, 0)
        w = b.dense(w, (1, 0) if by_columns else (0, 1), weight_dtype)
    b_layout = "col" if by_columns else "row"
    problem = Gemm(*map(b.sizes.as_extent, (m, n, k)), b_layout=b_layout, **_numerics(b, step))
    out = GraphTensor.dense(step.out.buffer, (m, n), step.out.dtype)
    _add_layer(b, problem, (m, n, k), (b.reshape(x.permuted(order), (m, k)), w), out)


def _batched(b: Builder, step: MatMul) -> None:
    *batch, m, n = step.out.shape
    count, k = math.prod(batch), step.weight.shape[-2]
    operands, options = [], _numerics(b, step)
    for name, x, matrix in ("a", step.data, (m, k)), ("b", step.weight, (k, n)):
        x, order = x.broadcast((*batch, *matrix)), list(step.order)
        by_columns = x.order.index(order[-1]) < x.order.index(order[-2])
        order[-2:] = order[:-3:-1] if by_columns else order[-2:]
        operands.append(b.reshape(b.dense(x, order, options["dtype"][0]), (count, *matrix)))
        options[f"{name}_layout"] = "col" if by_columns else "row"
    problem = Gemm(*map(b.sizes.as_extent, (m, n, k)), batch=b.sizes.as_extent(count), **options)
    out = GraphTensor.dense(step.out.buffer, (count, m, n), step.out.dtype)
    _add_layer(b, problem, (m, n, k, count), operands, out)


def _add_layer(
    b: Builder, problem: Problem, extents: Shape, operands: Sequence[GraphTensor], out: GraphTensor
) -> None:
    """Add a layer. `extents` has all that a call could choose, whether or not they are dynamic."""
    dynamic = extents[: len(problem._extents)]
    for allowed, size in zip(problem._extents, dynamic, strict=True):
        b.sizes.require(size - allowed.least, "a larger input")
    b.steps.append(Layer(*b.label, problem, dynamic, tuple(operands), out))


def _unique_names(steps: list[Step]) -> dict[Step, str]:
    """Number the steps that share an operator's name: "conv", "conv.1" and so on.

    A layer takes the plain name even from a loop before it, as users choose blueprints by it.
    """
    owners: dict[str, Step] = {}
    suffixes = Counter[str]()
    for step in steps:
        name = step.name
        while name in owners:
            suffixes[step.name] += 1
            name = f"{step.name}.{suffixes[step.name]}"
        if isinstance(step, Layer) and isinstance(first := owners.get(step.name), Loop):
            owners[name], name = first, step.name
        owners[name] = step
    return {step: name for name, step in owners.items()}
