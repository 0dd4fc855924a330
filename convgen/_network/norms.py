"""Norms and softmax, as reductions and the elementwise loops that use them."""

from collections.abc import Sequence
from typing import Any

from convgen._network.builder import Builder, Value
from convgen._network.tensor import Tensor


def statistics(
    b: Builder, x: Tensor, stages: Sequence[Sequence[int]], epsilon: float
) -> tuple[Tensor, Tensor]:
    """Return the mean, and one over the standard deviation. Each stage reduces some more axes."""

    def mean(body: str, last: str, **operands: Any) -> Tensor:
        for axes in stages:
            out = b.reduce("add", axes, body, last if axes is stages[-1] else "y / n", **operands)
            body, operands = "x", {"x": out}
        return out

    centre = mean("x", "y / n", x=x)
    return centre, mean("(x - mean) ** 2", f"1 / sqrt(y / n + {epsilon})", x=x, mean=centre)


def normalise(b: Builder, x: Tensor, mean: Value, factor: Value) -> Tensor:
    out: Tensor = b.elementwise("(x - mean) * factor", x=x, mean=mean, factor=factor)
    return out


def affine(b: Builder, x: Tensor, gain: Value | None, bias: Value | None) -> Tensor:
    x = x if gain is None else b.elementwise("x * gain", x=x, gain=gain)
    return x if bias is None else b.elementwise("x + bias", x=x, bias=bias)


def batch_norm(
    b: Builder, x: Tensor, gain: Any, bias: Any, mean: Value, variance: Value, epsilon: float
) -> Tensor:
    """Apply running statistics. The gain and the bias may be None."""
    gain, bias = 1.0 if gain is None else gain, 0.0 if bias is None else bias
    scale = b.elementwise("g / sqrt(v + e)", "f32", g=gain, v=variance, e=epsilon)
    shift = b.elementwise("b - m * s", "f32", b=bias, m=mean, s=scale)
    return affine(b, x, b.per_channel(scale, x), b.per_channel(shift, x))


def group_norm(b: Builder, x: Tensor, groups: int, epsilon: float) -> Tensor:
    """Normalise each image's groups of channels. Pixels go first, as vectors run along channels."""
    batch, channels, *size = x.shape
    grouped = b.reshape(x, (batch, groups, channels // groups, *size))
    stages = [range(3, grouped.rank), *[[2]] * (channels != groups)]
    normal = normalise(b, grouped, *statistics(b, grouped, stages, epsilon))
    out: Tensor = b.reshape(normal, x.shape)
    return out


def softmax(b: Builder, x: Tensor, axis: int, log: bool) -> Tensor:
    top = b.reduce("maximum", [axis], x=x)
    if log:
        # The largest terms are counted apart, or the 1 of each would swallow the small ones.
        ties = b.reduce("add", [axis], "x == top", "y - 1", x=x, top=top)
        rest = b.reduce("add", [axis], "where(x - top == 0, 0, exp(x - top))", x=x, top=top)
        total = b.elementwise("log1p(rest + ties)", "f32", rest=rest, ties=ties)
        out: Tensor = b.elementwise("x - top - total", x=x, top=top, total=total)
    else:
        powers = b.elementwise("exp(x - top)", "f32", x=x, top=top)
        share = b.reduce("add", [axis], "x", "1 / y", x=powers)
        out = b.elementwise("x * share", x.dtype, x=powers, share=share)
    return out
