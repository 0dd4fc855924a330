"""Gives some products of an f32 graph 8-bit operands: in earnest, or simulated at a switch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convgen._graph.builder import Builder, as_tensor
from convgen._graph.evaluation import is_constant
from convgen._graph.graph import AnyStep, Graph, Loop, buffers, without_dead
from convgen._graph.operators.quantisation import dequantise, quantise
from convgen._graph.operators.reductions import reduce
from convgen._graph.origins import Concatenated, Quantised
from convgen._graph.passes.quantise import filter_axis
from convgen._graph.passes.rewriting import builder_for
from convgen._graph.products import Convolution, MatMul, Product
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem.host import Array

_LEVELS = 255
# The names of the input and of the outputs that a simulation adds. No model's names have a NUL.
SETTINGS, LEAST, GREATEST = "\0settings", "\0least", "\0greatest"


class Grid(NamedTuple):
    """The real numbers that u8 stands for: (byte − zero) · scale."""

    scale: float
    zero: int

    @property
    def operands(self) -> tuple[Array, Array]:
        return np.array([self.scale], np.float32), np.array([self.zero], np.uint8)

    @classmethod
    def covering(cls, least: float, greatest: float) -> "Grid":
        """Return a grid for a range and for 0. An even zero needs no rounding of its own."""
        below, above = max(-least, 0), max(greatest, 0)
        zero = 2 * round(_LEVELS * below / (below + above) / 2)
        zero = min(max(zero, 2 * (below > 0)), _LEVELS - 1)
        return cls(max(below / max(zero, 1), above / (_LEVELS - zero)), zero)


def candidates(graph: Graph) -> list[Product]:
    """List the products in f32 whose weights are finite constants, outside any region."""
    return [
        step
        for step in graph.steps
        if isinstance(step, Convolution | MatMul) and filter_axis(step) is not None
        if step.data.dtype == step.data.buffer.dtype == step.out.buffer.dtype == "f32"
        if is_constant(step.weight) and np.isfinite(step.weight.values).all()
        if not isinstance(graph.origins.get(step.data), Quantised)
    ]


def simulated(graph: Graph, sites: list[Product], weight_limit: int) -> Graph:
    """Return a graph that rounds the operands of any of the `sites`, as each call asks.

    Its input `SETTINGS` has a row for each: whether it is rounded, and its data's scale and zero.
    The outputs `LEAST` and `GREATEST` have the range of each one's data.
    """
    b, numbers = builder_for(graph), {site: number for number, site in enumerate(sites)}
    port = GraphBuffer("f32", 3 * len(sites), is_port=True)
    settings, ranges = GraphTensor.dense(port, (len(sites), 3), "f32"), list[Any]()
    for step in graph.steps:
        if step in numbers:
            b.label, x = (step.name, step.nodes), step.data
            row = settings.sliced(0, numbers[step], 1)
            on, s, z = (b.reshape(row.sliced(1, column, 1), ()) for column in range(3))
            ends = (reduce(b, op, x, range(x.rank)) for op in ("minimum", "maximum"))
            ranges.append([b.reshape(end, (1,)) for end in ends])
            text = f"where(on > 0, (clip(rint(x / s) + z, 0, {_LEVELS}) - z) * s, x)"
            data = b.elementwise(text, x=x, on=on, s=s, z=z)
            integers, scale = _rounded(step, weight_limit)
            either = {"q": integers * scale, "w": step.weight, "on": on}
            step = replace(step, data=data, weight=b.elementwise("where(on > 0, q, w)", **either))
        b.steps.append(step)
    least, greatest = (b.output(b.concat(ends, 0)) for ends in zip(*ranges, strict=True))
    outputs = graph.outputs | {LEAST: least, GREATEST: greatest}
    return _as_model(graph, b, inputs=graph.inputs | {SETTINGS: settings}, outputs=outputs)


def quantised(graph: Graph, grids: Mapping[Product, Grid], weight_limit: int) -> Graph:
    """Return a graph in which these products read dequantised bytes, as in a QDQ model.

    Where no product needs a tensor's floats, its other readers take the bytes too.
    """
    b, stored = builder_for(graph), dict[GraphTensor, tuple[Any, Grid]]()
    in_floats = {
        buffer
        for step in graph.steps
        if step not in grids and not (isinstance(step, Loop) and not step.out.buffer.is_port)
        for buffer in buffers(step.reads)
    }
    shared = {
        step.data.buffer: (step.data, grid)
        for step, grid in grids.items()
        if step.data.is_whole and step.data.buffer.is_temporary and not step.data.buffer.is_carried
        if step.data.buffer not in in_floats
    }

    def real(x: GraphTensor, grid: Grid) -> GraphTensor:
        if x not in stored:
            stored[x] = _bytes(b, graph, x, grid), grid
        integers, grid = stored[x]
        return as_tensor(dequantise(b, integers, *grid.operands))

    def from_bytes(step: Loop) -> Iterator[tuple[GraphBuffer, GraphBuffer]]:
        for buffer in filter(shared.__contains__, buffers(step.reads)):
            if buffer in buffers(step.writes):
                continue
            if (copy := real(*shared[buffer])).strides == shared[buffer][0].strides:
                yield buffer, copy.buffer

    for step in graph.steps:
        b.label = step.name, step.nodes[:1]
        if step in grids:
            (integers, scale), axis = _rounded(step, weight_limit), filter_axis(step)
            weight = as_tensor(integers * scale)
            b.remember(weight, Quantised(integers, scale, np.zeros((), np.int8), axis))
            step = replace(step, data=real(step.data, grids[step]), weight=weight)
        elif isinstance(step, Loop) and (moved := dict(from_bytes(step))):
            step = step.changed(lambda x: replace(x, buffer=moved.get(x.buffer, x.buffer)))
        b.steps.append(step)
    return _as_model(graph, b)


def _bytes(b: Builder, graph: Graph, x: GraphTensor, grid: Grid) -> Any:
    """Quantise a tensor. The parts of a concatenation are quantised where they are made."""
    if isinstance(origin := graph.origins.get(x), Concatenated):
        return b.concat([_bytes(b, graph, part, grid) for part in origin.parts], origin.axis)
    return quantise(b, x, *grid.operands)


def _rounded(step: Any, limit: int) -> tuple[Array, Array]:
    """Return a product's weights as integers up to `limit`, and a scale for each filter."""
    weight = step.weight.array
    others = tuple(axis for axis in range(weight.ndim) if axis != filter_axis(step))
    scale = abs(weight).max(others, keepdims=True) / limit
    scale = np.where(scale < np.finfo(np.float32).tiny, np.float32(1), scale)
    return np.rint(weight / scale).astype(np.int8), scale


def _as_model(graph: Graph, b: Builder, **ports: Any) -> Graph:
    origins = {**graph.origins, **b.graph({}, {}).origins}
    steps: list[AnyStep] = without_dead(b.steps)
    return replace(graph, stage="model", steps=steps, sizes=b.sizes, origins=origins, **ports)
