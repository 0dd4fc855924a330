"""Finds the layers that are worth running as a chain, so that their tensors stay in cache.

A chain is a depthwise layer with the pointwise one before it, after it or both, or else two
pointwise layers or matrix products.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from convgen._graph.bands import Bands
from convgen._graph.graph import Chain, Graph, Layer, Step, buffers
from convgen._graph.tensor import GraphBuffer
from convgen._problem import Conv, Gemm
from convgen._problem.formula import largest
from convgen._problem.window import span

# A chain pays off once a tensor between its layers is at least this fraction of the L2 cache.
_LEAST_L2S = 0.7
# The shares of L2 that a band's tensors may take, and the weights that every band reads.
_BAND_L2_SHARE, _WEIGHTS_L2_SHARE = 0.25, 0.4
# The least number of bands, so that threads can share them, and the least pixels in a band.
_THREADS, _LEAST_PIXELS = 16, 48
# P is a pointwise layer or a matrix product, and D is a depthwise layer.
_PATTERNS = "PDP", "PD", "DP", "PP"


def chain(graph: Graph, l2: int, is_free: Callable[[Layer], bool]) -> Graph:
    """Replace runs of consecutive layers by chains, where that pays with `l2` bytes of L2 cache.

    Only layers for which `is_free` holds may join a chain.
    """
    return replace(graph, stage="chain", steps=list(_chained(graph, l2, is_free)))


def _chained(graph: Graph, l2: int, is_free: Callable[[Layer], bool]) -> Iterator[Step]:
    steps, first = graph.steps, 0
    uses = Counter(buffer for step in steps for buffer in buffers(step.reads + step.writes))
    kinds = "".join(_kind(step) for step in steps)
    while first < len(steps):
        for pattern in (candidate for candidate in _PATTERNS if kinds.startswith(candidate, first)):
            layers = [s for s in steps[first : first + len(pattern)] if isinstance(s, Layer)]
            if not all(_feeds(a, b, uses) for a, b in pairwise(layers)):
                continue
            if all(map(is_free, layers)) and (chain := _chain(layers, pattern, graph, l2)):
                yield chain
                first += len(pattern)
                break
        else:
            yield steps[first]
            first += 1


def _kind(step: Step) -> str:
    """Return a step's letter in `_PATTERNS`, or "-" if it cannot be in a chain."""
    if not isinstance(step, Layer) or not step.has_constant_weights:
        return "-"
    problem = step.problem
    if problem.strict:  # Whether it is chained depends on the batch, and its sums must not.
        return "-"
    if isinstance(problem, Gemm):
        return "P" if problem.batch is None and not step.extents else "-"
    assert isinstance(problem, Conv)
    is_plain = problem.op == "forward" and problem.padding_mode == "zeros"
    if not is_plain or len(problem.size) != 2 or problem._extents[1:]:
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


def _chain(layers: Sequence[Layer], pattern: str, graph: Graph, l2: int) -> Chain | None:
    """Return the layers as a chain with the tallest bands that fit, or None if it would not pay."""
    between = [layer.out.buffer for layer in layers[:-1]]
    weights = sum(largest(layer.operands[1].buffer.nbytes) for layer in layers)
    largest_bytes = max(graph.sizes.typical(buffer.nbytes) for buffer in between)
    if largest_bytes < _LEAST_L2S * l2 or weights > _WEIGHTS_L2_SHARE * l2:
        return None
    if pattern[0] == "D" and not layers[0].operands[0].is_dense:  # its rows are copied whole
        return None
    options = _options(layers, pattern)
    images, out = graph.sizes.typical(options[0].images), layers[-1].out
    pixels = largest(out.shape[2]) if out.rank > 2 else 1
    row_bytes = sum(map(graph.sizes.typical, (buffer.nbytes for buffer in between)))
    row_bytes //= images * options[0].per_image
    fitting = [option for option in options if option.rows * row_bytes <= _BAND_L2_SHARE * l2]
    fair = [option for option in fitting if images * option.per_image >= _THREADS]
    if not fair or (bands := fair[-1]).rows * pixels < _LEAST_PIXELS:
        return None
    heights = [bands.covered if kind == "D" else bands.rows for kind in pattern]
    heights[0] = 1 if pattern.startswith("PD") else heights[0]
    return Chain(
        tuple(map(_for_rows, layers, heights)),
        bands,
        pattern.index("D") if "D" in pattern else None,
    )


def _options(layers: Sequence[Layer], pattern: str) -> list[Bands]:
    """List the ways to cut the result into equal bands, from the fewest rows a band to the most."""
    out = layers[-1].out
    images, height = out.shape[:2] if out.rank > 2 else (1, out.shape[0])
    window: tuple[int, ...] = (height := largest(height),)
    if "D" in pattern:
        conv, source = (layer := layers[pattern.index("D")]).problem, layer.operands[0]
        assert isinstance(conv, Conv)
        reach, (before, _) = span(conv.kernel[0], conv.dilation[0]), conv.padding[0]
        window = largest(source.shape[1]), reach, conv.stride[0], before
    heights = (rows for rows in range(1, height + 1) if height % rows == 0)
    return [Bands(images, height // rows, rows, *window) for rows in heights]


def _for_rows(layer: Layer, rows: int) -> Layer:
    """Return the layer with a problem for `rows` rows of its data, and no vertical padding."""
    problem = layer.problem
    if isinstance(problem, Conv):
        size, padding = (rows, problem.size[1]), ((0, 0), problem.padding[1])
        return replace(
            layer, problem=replace(problem, batch=1, size=size, padding=padding), extents=()
        )
    assert isinstance(problem, Gemm)
    return replace(layer, problem=replace(problem, m=rows))
