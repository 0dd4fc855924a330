"""Finds the layers that are worth running as a chain, so that their tensors stay in cache.

A chain is a run of pointwise layers or matrix products, whose first or second may be depthwise.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from convgen._graph.bands import Bands
from convgen._graph.graph import Chain, Graph, Layer, Step, buffers
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem import Conv, Dynamic, Gemm
from convgen._problem.dtypes import itemsize
from convgen._problem.dynamic import greatest
from convgen._problem.formula import Size, largest, upper_bound
from convgen._problem.window import span
from convgen._support.integers import divisor_below

# A chain pays off once a tensor between its layers is at least this fraction of the L2 cache.
_LEAST_L2S = 0.7
# The shares of L2 that a band's tensors may take, and the weights that every band reads.
_BAND_L2_SHARE, _WEIGHTS_L2_SHARE = 0.25, 0.4
# The least number of bands, so that threads can share them, and the least pixels in a band.
_THREADS, _LEAST_PIXELS = 16, 48
# The most bytes of a band's tensors in the widest call, which every thread sets aside.
_MAX_BAND_BYTES = 2**23
# P is a pointwise layer or a matrix product, and D is a depthwise layer.
_PATTERNS = "PDP", "DPP", "PD", "DP", "PP"


def chain(
    graph: Graph, l2: int, is_free: Callable[[Layer], bool], rows: Mapping[str, int] = {}
) -> Graph:
    """Replace runs of consecutive layers by chains, where that pays with `l2` bytes of L2 cache.

    Only layers for which `is_free` holds may join a chain. `rows` overrules the choice of the rows
    in a band, by the name of a run's first layer. With 0, no chain starts there.
    """
    steps: list[Step] = []
    found, first = dict(runs(graph, is_free)), 0
    while first < len(graph.steps):
        asked = rows.get((step := graph.steps[first]).name)
        options = (_chain(layers, graph.sizes, l2, asked) for layers in found.get(first, ()))
        steps.append(chained := next(filter(None, options), step))
        first += len(chained.layers) if isinstance(chained, Chain) else 1
    return replace(graph, stage="chain", steps=steps)


def runs(graph: Graph, is_free: Callable[[Layer], bool]) -> Iterator[tuple[int, list[list[Layer]]]]:
    """Yield each step's index with the runs of layers from there that could be a chain."""
    steps = graph.steps
    uses = Counter(buffer for step in steps for buffer in buffers(step.reads + step.writes))
    kinds = "".join(_kind(s) if isinstance(s, Layer) and is_free(s) else "-" for s in steps)
    for first in range(len(steps)):
        matches = (steps[first : first + len(p)] for p in _PATTERNS if kinds.startswith(p, first))
        if fed := [run for run in matches if all(_feeds(*pair, uses) for pair in pairwise(run))]:
            yield first, fed


def _kind(step: Layer) -> str:
    """Return a step's letter in `_PATTERNS`, or "-" if it cannot be in a chain."""
    if not step.has_constant_weights:
        return "-"
    problem = step.problem
    if problem.strict:  # Whether it is chained depends on the batch, and its sums must not.
        return "-"
    if isinstance(problem, Gemm):
        return "P" if problem.batch is None and not step.extents[1:] else "-"
    assert isinstance(problem, Conv)
    is_plain = problem.op == "forward" and problem.padding_mode == "zeros"
    if not is_plain or len(problem.size) != 2:
        return "-"
    if {*problem.kernel, *problem.stride} == {1} and not any(map(any, problem.padding)):
        return "P"
    is_depthwise = problem.groups == problem.in_channels and not problem.input_zero_point
    return "D" if is_depthwise and min(problem.padding[0]) >= 0 else "-"


def _feeds(first: Layer, second: Layer, uses: Counter[GraphBuffer]) -> bool:
    """Say whether the first layer's whole result is the second's data, and has no other reader."""
    between, others = first.out, buffers(first.reads + second.reads[1:])
    is_alone = between.buffer.is_temporary and uses[between.buffer] == 2
    is_data = second.operands[0] == between and between.buffer not in others
    return is_alone and is_data and between.is_whole and between.is_dense


def _chain(layers: Sequence[Layer], sizes: Sizes, l2: int, rows: int | None) -> Chain | None:
    """Return the layers as a chain of bands with so many rows, by default only if that pays."""
    pattern = "".join(map(_kind, layers))
    rows = _best_rows(layers, sizes, l2) if rows is None else rows
    # The rows of a depthwise layer's data are copied whole.
    if not rows or (pattern[0] == "D" and not layers[0].operands[0].is_dense):
        return None
    out = layers[-1].out
    images, height = out.shape[:2] if out.rank > 2 else (1, out.shape[0])
    bands = Bands(images, height, rows := min(rows, upper_bound(height)), height)
    if "D" in pattern:
        conv, source = (layer := layers[pattern.index("D")]).problem, layer.operands[0]
        assert isinstance(conv, Conv)
        reach, (before, _) = span(conv.kernel[0], conv.dilation[0]), conv.padding[0]
        bands = Bands(images, height, rows, source.shape[1], reach, conv.stride[0], before)
    held = (x for layer in layers for x in (layer.operands[0], layer.out))
    if bands.covered * max(upper_bound(_row_bytes(x)) for x in held) > _MAX_BAND_BYTES:
        return None
    heights = [(bands.covered, bands.stride) if kind == "D" else (rows, 1) for kind in pattern]
    extents = [n if bands.is_even else Dynamic(n, n, step=step) for n, step in heights]
    extents[0] = 1 if pattern.startswith("PD") else extents[0]
    return Chain(
        tuple(map(_for_rows, layers, extents)),
        bands,
        pattern.index("D") if "D" in pattern else None,
    )


def _best_rows(layers: Sequence[Layer], sizes: Sizes, l2: int) -> int:
    """Return the most rows of a band that fit the cache, or 0 if a chain would not pay."""
    between = [sizes.typical(layer.out.buffer.nbytes) for layer in layers[:-1]]
    weights = sum(largest(layer.operands[1].buffer.nbytes) for layer in layers)
    if max(between) < _LEAST_L2S * l2 or weights > _WEIGHTS_L2_SHARE * l2:
        return 0
    out = layers[-1].out
    shape = out.shape[:3] if out.rank > 2 else (1, out.shape[0], 1)
    images, height, pixels = map(sizes.typical, shape)
    fitting = int(_BAND_L2_SHARE * l2 * images * height / sum(between))
    most = min(fitting, height, images * height // _THREADS)
    # Equal bands have kernels of a fixed height, and share out evenly.
    equal = divisor_below(height, max(most, 1))
    rows = equal if most and 2 * equal > most else most
    return rows if rows * pixels >= _LEAST_PIXELS else 0


def _row_bytes(x: GraphTensor) -> Size:
    return math.prod(x.shape[2:] or x.shape[1:]) * itemsize(x.buffer.dtype)


def _for_rows(layer: Layer, rows: int | Dynamic) -> Layer:
    """Return the layer with a problem for `rows` rows of its data, and no vertical padding."""
    problem, extents = layer.problem, tuple[Size, ...]((greatest(rows),))
    if isinstance(problem, Conv):
        size, padding = (rows, problem.size[1]), ((0, 0), problem.padding[1])
        problem = replace(problem, batch=1, size=size, padding=padding)
        extents = 1, *extents, layer.operands[0].shape[2]
    else:
        problem = problem.at(rows)
    return replace(layer, problem=problem, extents=extents[: len(problem._extents)])
