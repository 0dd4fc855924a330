"""Moves pools and resizes across pointwise layers, so that each layer runs on the fewer pixels."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph.builder import constant
from convgen._graph.graph import AnyStep, Loop
from convgen._graph.origins import Concatenated, Resampled
from convgen._graph.passes.algebra.forms import Rewriter, is_f32, is_plain
from convgen._graph.products import Convolution
from convgen._graph.tensor import GraphTensor

# To resample one element and to add it to another takes as long as so many multiply-adds.
_RESAMPLING_PRODUCTS = 32
# An output is enlarged in its own layout if it has at least so many times the elements.
_LEAST_GROWTH = 4


def pool_first(r: Rewriter, step: AnyStep) -> bool:
    """Rewrite pool(conv(x)) as conv(pool(x))."""
    pool = _resampled(r, out := step.writes[0])
    if not (pool and pool.keeps_constants and r.flow.sole_writer(out) is step):
        return False
    scaled = r.scaled(pool.source)
    conv = r.private_convolution(scaled.source)
    if not (conv and _is_pointwise(conv) and _saves(r, conv.weight.shape[:2], pool.source, out)):
        return False
    pooled = pool.apply(r.b, conv.data)
    r.b.label = conv.name, conv.nodes + scaled.nodes
    r.finish(out, r.convolve(conv, pooled, conv.weight), scaled.scale, scaled.shift)
    return True


def enlarge_last(r: Rewriter, step: AnyStep) -> bool:
    """Rewrite conv(enlarge(x)) as enlarge(conv(x)), also for the parts of a concatenation."""
    if not (isinstance(step, Convolution) and _is_pointwise(step) and is_plain(step)):
        return False
    joined = r.origins.get(step.data)
    is_joined = isinstance(joined, Concatenated) and joined.axis == 1
    parts = joined.parts if is_joined and r.flow.sole_reader(step.data) else (step.data,)  # type: ignore[union-attr]
    if not all(isinstance(part.shape[1], int) and is_f32(part) for part in parts):
        return False
    ends = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
    moved, kept = [], list[tuple[GraphTensor, range]]()
    for part, channels in zip(parts, map(range, ends, ends[1:]), strict=False):
        resize, sides = _resampled(r, part), (len(channels), step.weight.shape[0])
        if resize and r.flow.sole_reader(part) and _saves(r, sides, part, resize.source):
            moved.append((resize, channels))
        else:
            kept.append((part, channels))
    if not moved:
        return False
    b, terms = r.b, []

    def convolved(x: GraphTensor, channels: list[int]) -> GraphTensor:
        return r.convolve(step, x, constant(step.weight.array.take(channels, 1)))

    for resize, channels in moved:
        small = convolved(resize.source, list(channels))
        b.label = step.name, resize.nodes
        terms.append(replace(resize.apply(b, small), shape=step.out.shape))
        b.label = step.name, step.nodes
    if kept:
        x = b.concat([part for part, _ in kept], 1)
        terms.append(
            replace(convolved(x, [n for _, some in kept for n in some]), shape=step.out.shape)
        )
    total = terms.pop()
    for term in terms:
        total = b.stored(b.term("a + b", a=total, b=term), step.order)
    # A product, as fusion would keep a plain copy apart from the layer.
    b.assign(step.out, b.term("y * 1", y=total).tree)
    return True


def enlarge_in_place(r: Rewriter, step: AnyStep) -> bool:
    """Give a small tensor an output's layout before it is enlarged, and not the large one after."""
    if not (isinstance(step, Loop) and step.is_copy and step.out.buffer.is_port):
        return False
    resize = _resampled(r, large := step.reads[0])
    if not (resize and r.flow.sole_reader(large) and large.order != step.out.order):
        return False
    if r.b.sizes.typical(large.size) < _LEAST_GROWTH * r.b.sizes.typical(resize.source.size):
        return False
    r.b.label = step.name, resize.nodes
    r.b.assign(step.out, resize.apply(r.b, r.b.dense(resize.source, step.out.order)))
    return True


def _resampled(r: Rewriter, x: GraphTensor) -> Resampled | None:
    origin = r.origins.get(x)
    return origin if isinstance(origin, Resampled) and is_f32(x) and is_f32(origin.source) else None


def _is_pointwise(conv: Convolution) -> bool:
    geometry = conv.geometry
    steps = {*conv.weight.shape[2:], *geometry.stride, geometry.groups}
    return steps == {1} and not any(map(any, geometry.padding))


def _saves(r: Rewriter, channels: Any, large: GraphTensor, small: GraphTensor) -> bool:
    """Say whether a layer should move from a large image to a small one.

    `channels` has those that are resampled now, and those that would be.
    """
    now, then = channels
    many, few = (r.b.sizes.typical(math.prod(x.shape[2:])) for x in (large, small))
    saved = now * then * (many - few) + _RESAMPLING_PRODUCTS * (now - then) * many
    return bool(many > few and saved > 0)
