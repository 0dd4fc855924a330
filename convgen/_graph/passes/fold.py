"""Evaluates constants, folds padding and upsampling into convolutions, and drops dead steps."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph.builder import constant
from convgen._graph.evaluation import evaluate_constants, is_constant
from convgen._graph.expressions import arithmetic
from convgen._graph.graph import AnyStep, Graph, throughout, without_dead
from convgen._graph.operators.layers import counts
from convgen._graph.origins import Origin, Padded, Upsampled
from convgen._graph.passes.derive import derivation_of
from convgen._graph.products import Convolution
from convgen._graph.tensor import GraphBuffer
from convgen._problem.dtypes import STORED
from convgen._problem.formula import largest, upper_bound
from convgen._support.integers import ceil_div


def fold(graph: Graph) -> Graph:
    """Return a graph in which every constant has its values, and no step computes one."""
    steps: list[AnyStep] = []
    constant_writers: dict[GraphBuffer, list[AnyStep]] = defaultdict(list)
    for step in without_dead(graph.steps):
        buffer = step.writes[0].buffer
        (constant_writers[buffer] if buffer.is_deferred else steps).append(step)
    evaluate_constants(list(constant_writers), constant_writers)
    for buffer, writers in constant_writers.items():
        buffer.derivation = derivation_of(writers)

    def folded(step: AnyStep) -> AnyStep:
        if not isinstance(step, Convolution) or step.transposed:
            return step
        step = with_padding(step, graph.origins.get(step.data))
        return _without_idle_taps(_with_upsampling(step, graph.origins.get(step.data)))

    steps = throughout(lambda some: without_dead(list(map(folded, some))), steps)
    return replace(graph, stage="fold", steps=steps)


def with_padding(conv: Convolution, padded: Origin | None) -> Convolution:
    """Make a convolution pad its own data, if the padding is fixed, spatial and of one mode."""
    if not isinstance(padded, Padded) or is_constant(conv.data):
        return conv
    if padded.mode == "zeros" and padded.fill != conv.zero_point:
        return conv
    amounts, geometry = [n for pair in padded.pads for n in pair], conv.geometry
    mixes_modes = padded.mode != "zeros" and any(map(any, geometry.padding))
    if mixes_modes or any(amounts[:4]) or not all(isinstance(n, int) and n >= 0 for n in amounts):
        return conv
    pairs = zip(padded.pads[2:], geometry.padding, strict=True)
    padding = [(a + c, b + d) for (a, b), (c, d) in pairs]
    geometry = replace(geometry, padding=padding, padding_mode=padded.mode)
    return replace(conv, nodes=padded.nodes + conv.nodes, data=padded.source, geometry=geometry)


def _without_idle_taps(conv: Convolution) -> Convolution:
    """Drop the outer taps that meet only padding, as a wide dilation has on a small image."""
    geometry, weight = conv.geometry, conv.weight
    if conv.transposed or geometry.padding_mode != "zeros" or not is_constant(weight):
        return conv
    padding = list(geometry.padding)
    steps = zip(
        conv.data.shape[2:], conv.out.shape[2:], geometry.stride, geometry.dilation, strict=True
    )
    for axis, (length, count, stride, gap) in enumerate(steps):
        (before, after), taps = list[Any](padding[axis]), largest(weight.shape[2 + axis])
        first = max(ceil_div(before - (upper_bound(count) - 1) * stride, gap), 0)
        end = min(ceil_div(before + upper_bound(length), gap), taps)
        if first < end:
            weight = weight.sliced(2 + axis, first, end - first)
            padding[axis] = before - first * gap, after - (taps - end) * gap
    # An infinite weight makes NaN of the padding.
    if weight == conv.weight or not np.isfinite(conv.weight.values).all():
        return conv
    dilation = [
        1 if n == 1 else gap for gap, n in zip(geometry.dilation, weight.shape[2:], strict=True)
    ]
    return replace(
        conv, weight=weight, geometry=replace(geometry, padding=padding, dilation=dilation)
    )


def _with_upsampling(conv: Convolution, upsampled: Origin | None) -> Convolution:
    """Turn a convolution of repeated pixels into a transposed convolution of the original ones.

    Each new tap is the sum of the filter's taps that meet copies of one pixel.
    """
    if not isinstance(upsampled, Upsampled) or not is_constant(conv.weight):
        return conv
    geometry, w = conv.geometry, conv.weight.array
    # A pointwise layer gains more by running before the upsampling, as the algebra pass has it do.
    is_plain = {*geometry.stride, *geometry.dilation, geometry.groups} == {1} != {*w.shape[2:]}
    if not is_plain or geometry.padding_mode != "zeros" or conv.strict or counts(w):
        return conv
    axes = zip(w.shape[2:], geometry.padding, strict=True)
    cropped = [(taps - 1 - before, taps - 1 - after) for taps, (before, after) in axes]
    if min(map(min, cropped)) < 0:
        return conv
    taps = np.flip(w.astype(STORED[arithmetic(conv.data.dtype)]), tuple(range(2, w.ndim)))
    taps = taps.swapaxes(0, 1)
    for axis, factor in enumerate(upsampled.factors):
        shifts = [[(0, 0)] * w.ndim for _ in range(factor)]
        for copy, pads in enumerate(shifts):
            pads[axis] = copy, factor - 1 - copy
        taps = np.sum([np.pad(taps, pads) for pads in shifts], axis=0)
    return replace(
        conv,
        nodes=upsampled.nodes + conv.nodes,
        data=upsampled.source,
        weight=constant(taps),
        geometry=replace(geometry, stride=upsampled.factors[2:], padding=cropped),
        transposed=True,
    )
