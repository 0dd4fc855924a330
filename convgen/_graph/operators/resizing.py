"""Resizing. Each axis gets a table of indices and weights, which is a constant at a fixed size."""

import fractions
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from convgen._graph.builder import Builder
from convgen._graph.operators.arithmetic import real_type
from convgen._graph.operators.data_sizes import size_from
from convgen._graph.operators.interpolation import FILTERS, Taps, rounded, weighted
from convgen._graph.operators.regions import number_of
from convgen._graph.origins import Resampled, Upsampled
from convgen._graph.tensor import GraphTensor, Strided, are_fixed, index_dtype
from convgen._graph.terms import Term, as_term, ramp, take
from convgen._problem.dtypes import STORED, is_float
from convgen._problem.formula import Size, size_at, upper_bound
from convgen._support.errors import Unsupported
from convgen._support.integers import ceil_div

# A float scale is read as the nearest fraction of at most this denominator, if within rounding.
MAX_DENOMINATOR = 2**12
# All axes are resized in one loop if each output then has at most _JOINT_TAPS taps, and each pixel
# at least _JOINT_RUN contiguous elements. Otherwise each axis gets a loop.
_JOINT_TAPS, _JOINT_RUN = 8, 8
# Up to this whole factor, PyTorch's nearest pixel in f32 is the one that integers give.
_EXACT_REPEATS = 16


class Sampling(NamedTuple):
    """Exact sample coordinates: output p of `positions` lies at (p · step + start) / divisor."""

    positions: Size
    step: Size
    start: Size
    divisor: Size

    @property
    def repeats(self) -> int:
        """Return how many consecutive outputs floor to each source element, or 0 if that varies."""
        step, start, divisor = self.step, self.start, self.divisor
        if not (isinstance(step, int) and isinstance(start, int) and isinstance(divisor, int)):
            return 0
        return divisor // step if step and not divisor % step and 0 <= start < step else 0


# Where an axis is sampled: exactly, or at coordinates that are floats.
Places = Sampling | Term


@dataclass(frozen=True)
class Filter:
    """An interpolation filter. `kind` is a key of `FILTERS`, and `slope` is the cubic's a."""

    kind: str
    slope: float = -0.75
    # Whether it is stretched over an axis that shrinks, as far as the axis does.
    antialias: bool = False
    # Whether the taps beyond an edge are left out, and do not repeat that edge.
    excludes_outside: bool = False


def fraction(scale: float) -> tuple[int, int]:
    """Return a scale as the fraction that its author meant, such as 3 / 5 for 0.6."""
    simple = fractions.Fraction(scale).limit_denominator(MAX_DENOMINATOR)
    return (simple if abs(simple - scale) < abs(scale) * 2**-23 else scale).as_integer_ratio()


def scaled_length(b: Builder, length: Size, scale: float, dtype: str) -> Size:
    """Return length · scale, rounded to a float of this dtype and then down."""
    (up, down), real = fraction(scale), STORED[dtype].type
    if up / down == scale and down.bit_count() == 1 and down <= MAX_DENOMINATOR:
        return length * up // down
    if b.sizes.is_data(length):  # Its limit is too high for a formula to follow every rounding.
        product = b.term("n * scale", dtype, n=number_of(length, dtype), scale=scale)
        most, typical = (round(n * scale) for n in (upper_bound(length), b.sizes.typical(length)))
        return size_from(b, product, most + 1 + most // 2**22, typical)
    return b.sizes.floored(length * up, down, lambda at: real(size_at(length, at)) * real(scale))


def nearest(b: Builder, x: GraphTensor, places: Mapping[int, Places]) -> GraphTensor:
    """Resample some axes. Each output takes the source element at the floor of its coordinate."""
    shape = tuple(_count(places[a]) if a in places else n for a, n in enumerate(x.shape))
    factors = [getattr(places[a], "repeats", 0) if a in places else 1 for a in range(x.rank)]
    if all(n * f == m for n, f, m in zip(x.shape, factors, shape, strict=True)):
        out = b.empty(shape, x.dtype, x.order, x.buffer.dtype)
        split = [n for pair in zip(x.shape, factors, strict=True) for n in pair]
        strides = tuple(step for stride in x.strides for step in (stride, 0))
        b.assign(b.reshape(out, split), replace(x, shape=tuple(split), strides=strides))
        if _is_spatial(places):
            b.remember(out, Upsampled(x, partial(nearest, places=places), True, factors))
        return out
    indices: list[int | Term] = list(range(x.rank))
    for axis, axis_places in places.items():
        whole, _ = _parts(b, axis_places, x.shape[axis], "f32")
        indices[axis] = as_term(b.stored(whole)).spread([axis], x.rank)
    out = b.stored(take(x, indices, shape), x.order, x.buffer.dtype)
    if _is_spatial(places):
        b.remember(out, Resampled(x, partial(nearest, places=places), True))
    return out


def _is_spatial(places: Mapping[int, Places]) -> bool:
    """Say whether only pixels are resampled, at places that read no other tensor."""
    return all(axis > 1 and isinstance(at, Sampling) for axis, at in places.items())


def interpolate(
    b: Builder,
    x: GraphTensor,
    places: Mapping[int, Places],
    scales: Mapping[int, tuple[Size, Size]],
    how: Filter,
) -> GraphTensor:
    """Resample some axes through a filter. `scales` has each axis's growth as a fraction."""
    real, source = real_type(x.dtype), x
    typical = b.sizes.typical
    growth = {
        a: typical(_count(axis_places)) / max(typical(x.shape[a]), 1)
        for a, axis_places in places.items()
    }
    # Along the innermost resized axis, a vector has to gather its elements unless a long enough
    # run lies within each pixel. That pass then comes where the tensor is smallest.
    innermost = max(places, key=x.order.index)
    run = math.prod(typical(x.shape[a]) for a in x.order[x.order.index(innermost) + 1 :])
    axes = sorted(places, key=lambda axis: 1 if axis == innermost else growth[axis])
    taps = {axis: _taps(b, x, axis, places[axis], scales[axis], how) for axis in axes}
    joint = math.prod(typical(axis_taps.index.shape[-1]) for axis_taps in taps.values())
    is_one_pass = joint <= _JOINT_TAPS and run >= _JOINT_RUN
    for pass_axes in [sorted(axes)] if is_one_pass else [[axis] for axis in axes]:
        shape = [_count(places[a]) if a in pass_axes else n for a, n in enumerate(source.shape)]
        if is_float(x.dtype) and axes[-1] in pass_axes:
            out = b.empty(shape, x.dtype, x.order, x.buffer.dtype)
        else:
            out = b.empty(shape, real, x.order)
        source = weighted(b, out, source, range(x.rank), {axis: taps[axis] for axis in pass_axes})
    out = rounded(b, source, x.dtype)
    if _is_spatial(places):
        b.remember(out, Resampled(x, partial(interpolate, places=places, scales=scales, how=how)))
    return out


def as_pytorch(
    b: Builder,
    x: GraphTensor,
    size: Sequence[Size],
    factors: Sequence[float] | None,
    mode: str,
    aligns_corners: bool = False,
    antialias: bool = False,
) -> GraphTensor:
    """Resize the spatial axes as PyTorch's `interpolate` does. `mode` is one of its names."""
    places: dict[int, Places] = {}
    scales = {}
    for axis, (length, count) in enumerate(zip(x.shape[2:], size, strict=True), 2):
        b.sizes.require(count - 1, "a larger input")
        factor = factors[axis - 2] if factors and not aligns_corners else None
        if factor and not _heeds(b, x.rank, length, count, factor, mode, antialias):
            factor = None
        up, down = fraction(factor) if factor else b.sizes.ratio(count, length)
        if up == down:
            continue
        if aligns_corners and antialias:  # The corners then set the scale, and nothing else.
            up, down = (count - 1, length - 1) if b.sizes.holds(count - 2) else (1, 0)
        scales[axis] = (up, down) if down != 0 else (1, 1)
        if mode.startswith("nearest"):
            places[axis] = _pytorchs_nearest(b, length, count, up, down, factor, mode != "nearest")
        elif antialias or not aligns_corners:
            places[axis] = Sampling(count, 2 * down, down - up, 2 * up)
        elif b.sizes.holds(count - 2):
            places[axis] = Sampling(count, length - 1, 0, count - 1)
        else:
            places[axis] = Sampling(count, 0, 0, 1)
    if not places:
        return x
    if mode.startswith("nearest"):
        return nearest(b, x, places)
    kind, slope = "cubic" if mode == "bicubic" else "linear", -0.5 if antialias else -0.75
    return interpolate(b, x, places, scales, Filter(kind, slope, antialias, antialias))


def _heeds(
    b: Builder, rank: int, length: Size, count: Size, factor: float, mode: str, antialias: bool
) -> bool:
    """Say whether PyTorch places samples by the scale factor, and not by the ratio of the sizes.

    Some of its kernels ignore the factor where the rounded size just keeps or doubles the length.
    """

    def gives(times: int) -> bool:
        return times < factor < times + 1 and b.sizes.holds(times * length - count)

    if not mode.startswith("nearest"):
        return (mode == "bicubic" and not antialias) or not gives(1)
    if rank > 3 and (gives(1) or gives(2)):
        raise Unsupported(
            f"with a scale_factor of {factor}, PyTorch's own result depends on its tensor's "
            "layout. Pass size= instead"
        )
    return True


def _pytorchs_nearest(
    b: Builder, length: Size, count: Size, up: Size, down: Size, factor: float | None, centres: bool
) -> Places:
    """Place samples as PyTorch does, in f32, where a product may fall short of an integer."""
    if down == 1 and up in range(1, _EXACT_REPEATS + 1):
        return Sampling(count, 1, 0, up)
    step = 1 / factor if factor else b.term("f32(length) / count", length=length, count=count)
    return b.term("(p + half) * step", p=ramp(count, dtype="f32"), half=centres / 2, step=step)


def _count(places: Places) -> Size:
    return places.positions if isinstance(places, Sampling) else places.shape[0]


def _parts(b: Builder, places: Places, length: Size, real: str) -> tuple[Term, Term]:
    """Split each coordinate into its floor, as an index, and its fraction, in the dtype `real`."""
    dtype = index_dtype(length)
    if isinstance(places, Term):
        near = b.term("clip(x, -length, 2 * length)", x=places, length=length)
        return b.term("floor(x)", dtype, x=near), b.term("x - floor(x)", real, x=near)
    count, step, start, divisor = places
    exact = index_dtype(Strided((count,), (step,), start).reach, divisor)
    numbers = {"top": ramp(count, step, start, exact), "bottom": divisor}
    rest = b.term(f"{real}(top % bottom) / bottom", **numbers)
    return b.term("top // bottom", dtype, **numbers), rest


def _taps(
    b: Builder, x: GraphTensor, axis: int, places: Places, scale: tuple[Size, Size], how: Filter
) -> Taps:
    (text, reach), (up, down), length = FILTERS[how.kind], scale, x.shape[axis]
    real, rank = real_type(x.dtype), x.rank + 1
    whole, rest = (part.spread([axis], rank) for part in _parts(b, places, length, real))
    # `side` taps lie on either side of a coordinate, and `most` bounds that. Only where the scale
    # depends on the call is their `count` computed at run time.
    side, stretch, count = b.term("reach", whole.dtype, reach=reach), 1.0, None
    most: Size = reach
    if how.antialias:
        stretch = b.term(f"minimum({real}(up) / down, 1)", up=up, down=down)  # type: ignore[assignment]
        most = ceil_div(down, up) * reach if isinstance(up, int) else down * reach
        side = b.term("(down + up - 1) / up * reach", "i64", down=down, up=up, reach=reach)
        side = side.cast(whole.dtype)
        count = None if are_fixed(up) else b.term("2 * side", side=side).broadcast([1] * rank)
    offset = b.term("tap + 1 - side", tap=ramp(2 * most, dtype=whole.dtype), side=side)
    index = b.term("whole + offset", whole=whole, offset=offset)
    distance = b.term(f"abs({real}(offset) - rest) * s", offset=offset, rest=rest, s=stretch)
    if count:  # The weights are computed at each use, as a table's size would have no bound.
        weight = b.term(text, d=distance, a=how.slope)
    else:
        weight = b.term(text, d=b.stored(distance), a=how.slope)
    if how.excludes_outside:
        weight = b.term("where((i >= 0) & (i < n), w, 0)", w=weight, i=index, n=length)
    if how.excludes_outside or how.antialias:
        total = b.empty(weight.shape[:-1], real)
        b.combine(total, "add", weight, "where(y == 0, 1, y)", counts=[count] if count else ())
        weight = b.term("w / total", w=weight, total=total.spread(range(x.rank), rank))
    taps = Taps(index, weight, count)
    return taps if count else taps.stored(b)
