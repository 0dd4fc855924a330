"""Norms and softmax, as reductions and the elementwise loops that use them."""

from collections.abc import Sequence
from typing import Any

from convgen._graph.builder import Builder, Value, as_tensor
from convgen._graph.expressions import arithmetic
from convgen._graph.operators.reductions import reduce
from convgen._graph.origins import Softmax
from convgen._graph.sizes import quotient
from convgen._graph.tensor import GraphTensor
from convgen._graph.terms import Term
from convgen._problem.formula import Size


def mean(
    b: Builder, terms: Term | GraphTensor, stages: Sequence[Sequence[int]], final: str = ""
) -> Any:
    """Average over one group of axes after another.

    `final` replaces the last stage's "y / n", where y is the sum and n is the number of terms.
    """
    for axes in stages:
        terms = reduce(b, "add", terms, axes, (axes is stages[-1] and final) or "y / n")
    return terms


def statistics(
    b: Builder, x: GraphTensor, stages: Sequence[Sequence[int]], epsilon: float
) -> tuple[GraphTensor, GraphTensor]:
    """Return the mean, and one over the standard deviation."""
    centre = mean(b, x, stages)
    squares = b.term("(x - mean) ** 2", x=x, mean=centre)
    return centre, mean(b, squares, stages, f"1 / sqrt(y / n + {epsilon})")


def normalise(b: Builder, x: GraphTensor, mean: Value, factor: Value) -> GraphTensor:
    return as_tensor(b.elementwise("(x - mean) * factor", x=x, mean=mean, factor=factor))


def affine(b: Builder, x: GraphTensor, gain: Value | None, bias: Value | None) -> GraphTensor:
    x = x if gain is None else b.elementwise("x * gain", x=x, gain=gain)
    return as_tensor(x if bias is None else b.elementwise("x + bias", x=x, bias=bias))


def batch_norm(
    b: Builder, x: GraphTensor, gain: Any, bias: Any, mean: Value, variance: Value, epsilon: float
) -> GraphTensor:
    """Apply running statistics. The gain and the bias may be None."""
    gain, bias, real = (
        1.0 if gain is None else gain,
        0.0 if bias is None else bias,
        arithmetic(x.dtype),
    )
    scale = b.elementwise(f"{real}(g) / sqrt({real}(v) + e)", real, g=gain, v=variance, e=epsilon)
    shift = b.elementwise(f"{real}(b) - {real}(m) * s", real, b=bias, m=mean, s=scale)
    return affine(b, x, b.per_channel(scale, x), b.per_channel(shift, x))


def group_norm(b: Builder, x: GraphTensor, groups: Size, epsilon: float) -> GraphTensor:
    """Normalise each group of channels. Pixels are reduced first, vectorised along channels."""
    batch, channels, *size = x.shape
    grouped = b.reshape(x, (batch, groups, quotient(channels, groups), *size))
    stages = [range(3, grouped.rank), *[[2]] * (channels != groups)]
    normal = normalise(b, grouped, *statistics(b, grouped, stages, epsilon))
    out: GraphTensor = b.reshape(normal, x.shape)
    return out


def softmax(b: Builder, x: GraphTensor, axes: Sequence[int], log: bool) -> GraphTensor:
    top, real = reduce(b, "maximum", x, axes), arithmetic(x.dtype)
    if log:
        # The maxima are counted separately: each has exp(0) = 1, which would round the rest away.
        ties = reduce(b, "add", b.term("where(x == top, 1, 0)", x=x, top=top), axes, "y - 1")
        powers = b.term("where(x - top == 0, 0, exp(x - top))", x=x, top=top)
        total = b.term("log1p(rest + ties)", real, rest=reduce(b, "add", powers, axes), ties=ties)
        return b.stored(b.term("x - top - total", x=x, top=top, total=b.stored(total)))
    stored = b.stored(b.term("exp(x - top)", real, x=x, top=top))
    share = reduce(b, "add", stored, axes, "1 / y")
    out = b.stored(b.term("x * share", x.dtype, x=stored, share=share))
    if len(axes) == 1:
        b.remember(out, Softmax(x, axes[0]))
    return out


def log_sum_exp(b: Builder, x: Term | GraphTensor, axes: Sequence[int], dtype: str) -> GraphTensor:
    """Compute log(Σ exp(x)), subtracting the greatest term first so that exp cannot overflow."""
    top = reduce(b, "maximum", x, axes, "where(abs(y) < inf, y, 0)")
    total = reduce(b, "add", b.term("exp(x - top)", x=x, top=top), axes)
    return b.stored(b.term("log(total) + top", dtype, total=total, top=top))
