"""Lowers a view to a tensor map, from which TMA copies each panel of a stage as one box.

A tiled map has the block's two sides as its first dimensions, and folds every other axis into a
third. An im2col map describes a convolution's data in its own layout, and TMA slides the window.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Affine, Axes, Axis, Bound, View, coalesce, extent, grain
from convgen._codegen.gpu.matrix import Dim, VectorMatrix, axes_along
from convgen._codegen.gpu.methods.implicit_gemm.stage import StageLayout, Staging
from convgen._codegen.gpu.swizzles import UNIT_BYTES
from convgen._problem.formula import Formula, common_factor, largest, size_at
from convgen._support.integers import round_up

MAX_BOX = 256
_MAX_TRAVERSAL, _MAX_STRIDE = 8, 2**40
# By the number of spatial axes of an im2col map, the bits of a signed corner and of an offset.
_IM2COL_BITS = {1: 16, 2: 8, 3: 5}


class Unmappable(Exception):
    """A view breaks one of TMA's rules, which the message names."""


@dataclass(frozen=True)
class TmaCopy:
    """A tensor map, as docs/cuda.md describes it, and the coordinates of a box at each point."""

    description: dict[str, Any]
    batch: Axes
    major: Axes
    minor: Axes
    coordinates: tuple[Affine, ...]
    offsets: tuple[Affine, ...] = ()
    # A box that starts outside these bounds is all zeros.
    bounds: tuple[Bound, ...] = ()

    @property
    def beyond(self) -> int:
        """Return a first coordinate past the tensor's end, at which a box reads only zeros."""
        return round_up(int(self.description["dims"][0]), UNIT_BYTES)


@functools.lru_cache(maxsize=64)
def pixel_dim(part: Contraction) -> Dim | None:
    """Return the dimension along which a window slides, unless the data is a plain matrix."""
    if not (sliding := part.sliding) or part.data.stride(sliding.data_channel) != 1:
        return None
    dim = Dim.K if part.sums_positions else Dim.M
    views = [part.data, *part.views_along(dim.name.lower())]
    (data, *_), pixels = coalesce(views, axes_along(part, dim))
    plain = len(pixels) == 1 and not data.bounds and extent(sliding.taps) == 1
    return None if plain else dim


def stepped_axis(part: Contraction, dim: Dim) -> Axis | None:
    """Return the innermost axis of `dim`, if it has several. No box may cross that axis's end."""
    part = _flattened(part)
    long = [axis for axis in axes_along(part, dim) if axis.extent > 1]
    return long[-1] if len(long) > 1 and dim != pixel_dim(part) else None


def pad_to_boxes(part: Contraction, staging: Staging) -> Contraction:
    part = _flattened(part)
    for dim, old in [(dim, stepped_axis(part, dim)) for dim in Dim]:
        stages = (stage for stage in staging.stages if dim in stage.order)
        box = math.lcm(*(s.panel if s.order[1] == dim else s.shape[0] for s in stages))
        if old and old.extent % box and not old.is_dynamic:
            part = _lengthened(part, dim, old, Axis(old.name, round_up(old.extent, box)))
    return part


def boxes(part: Contraction, view: View, source: VectorMatrix, stage: StageLayout) -> TmaCopy:
    """Plan the TMA copies of `view`, whose matrix is `source`, into a stage."""
    _require(not any(bound.wrap for bound in view.bounds), "padding of zeros")
    axes = part.batch + part.m + part.n + part.k
    sizes = (axis.size for axis in axes if isinstance(axis.size, Formula))
    _require(all(size.variables == {0} for size in sizes), "a fixed size")
    slides = view == part.data and pixel_dim(part) is not None
    return _completed(_im2col(part, stage) if slides else _tiled(source, stage), view, stage)


def result_boxes(out: VectorMatrix, chunk: StageLayout) -> TmaCopy:
    """Plan the TMA stores of chunks, none of which may cross the end of an inner axis."""
    for axes, side in zip((out.major, out.minor), chunk.shape, strict=True):
        _require(len(axes) == 1 or grain(axes[-1:]) % side == 0, "whole chunks")
    view = out.accesses[0].view
    _require(view.offset.limits[0] >= 0, "no start before the tensor")
    return _completed(_tiled(out, chunk), view, chunk)


def _completed(made: TmaCopy, view: View, stage: StageLayout) -> TmaCopy:
    """Convert a map's strides to bytes, check TMA's limits, and add the common fields."""
    strides = [stride * stage.dtype_bytes for stride in made.description["strides"]]
    _require(all(stride % UNIT_BYTES == 0 for stride in strides), "rows that start on 16 bytes")
    _require(all(0 < stride < _MAX_STRIDE for stride in strides), "strides from 16 bytes to 2⁴⁰")
    _require(max(made.description["dims"]) < 2**31 - 2**24, "coordinates of 32 bits")
    common = {"operand": view.tensor, "element_bytes": stage.dtype_bytes}
    in_bytes = {"strides": strides, "swizzle": stage.swizzle.span}
    return replace(made, description=common | made.description | in_bytes)


def _tiled(source: VectorMatrix, stage: StageLayout) -> TmaCopy:
    view, sides = source.accesses[0].view, (source.minor[-1], source.major[-1])
    dims, bounds = [axis.extent for axis in sides], []
    for bound in view.bounds:
        for number, axis in enumerate(sides):
            if bound.index == axis.index:
                dims[number] = min(dims[number], largest(bound.size))
            else:
                _require(not bound.index[axis], "a window's channels to lie innermost")
        if not any(bound.index[axis] for axis in sides):
            bounds.append(bound)
    _require(dims[0] == 1 or view.stride(sides[0]) == 1, "dense rows")
    _require(
        all(isinstance(view.offset[axis], int) for axis in sides), "rows that start on 16 bytes"
    )
    strides = [view.stride(sides[1]) if dims[1] > 1 else round_up(dims[0], UNIT_BYTES)]
    coordinates, box = [axis.index for axis in sides], [stage.panel, stage.shape[0]]

    others = tuple((a, f) for a, f in view.offset.terms if a not in sides and a.extent > 1)
    rest = Affine(others, view.offset.constant)
    if step := math.gcd(rest.constant, *(common_factor(factor) for _, factor in others)):
        rest = _divided(rest, step)
        dims.append(rest.limits[1] + 1)
        strides.append(step)
        coordinates.append(rest)
        box.append(1)
    description = {"dims": dims, "strides": strides, "box": box, "element_strides": [1] * len(dims)}
    axes = source.batch, source.major, source.minor
    described = description | _dynamic(sides, len(dims))
    return TmaCopy(described, *axes, (*coordinates,), (), (*bounds,))


def _im2col(part: Contraction, stage: StageLayout) -> TmaCopy:
    sliding, rank = part.window, len(part.window.positions)
    dimensions = (
        replace(bound, size=largest(bound.size)) for bound in part.data.dimensions[: rank + 3]
    )
    image, *spatial, group, channel = cast(Iterable[Any], dimensions)
    _require(stage.order[0] == pixel_dim(part), "a window's channels to lie innermost")
    whole = group.size == 1 or channel.size % stage.panel == 0
    _require(whole, f"a group's channels to be whole panels of {stage.panel}")
    lower, upper, steps, bases, offsets = [], [], [], [], []
    for bound, position, tap in list(zip(spatial, sliding.positions, sliding.taps, strict=True))[
        ::-1
    ]:
        steps.append(bound.index[position] if position.extent > 1 else 1)
        bases.append(position.index * steps[-1] + bound.index.constant)
        offsets.append(tap.index * bound.index[tap])
        lower.append(bound.index.constant)
        upper.append(bases[-1].limits[1] + 1 - bound.size)
    reach = 2 ** (_IM2COL_BITS[rank] - 1)
    _require(max(steps) <= _MAX_TRAVERSAL, f"a stride of {_MAX_TRAVERSAL} at most")
    _require(all(-reach <= corner < reach for corner in lower + upper), f"a halo under {reach}")
    # The manual allows an offset of all ones, but CUTLASS avoids it on sm_90, and so does convgen.
    span = 2 * reach - 1
    _require(all(offset.limits[1] < span for offset in offsets), f"a window of {span} at most")
    dims = [group.size * channel.size, *(bound.size for bound in spatial[::-1]), image.size]
    description = {
        "dims": dims,
        "strides": [math.prod(dims[:number]) for number in range(1, len(dims))],
        "lower": lower,
        "upper": upper,
        "channels": stage.panel,
        "pixels": stage.shape[0],
        "element_strides": [1, *steps, 1],
    }
    described = description | _dynamic((*[Axis("fixed", 1)] * (rank + 1), sliding.image), len(dims))
    major, minor = (axes_along(part, dim) for dim in stage.order)
    coordinates = group.index * channel.size + channel.index, *bases, image.index
    return TmaCopy(described, part.batch, major, minor, coordinates, (*offsets,))


def _dynamic(leading: Axes, rank: int) -> dict[str, Any]:
    """Describe which of a map's dimensions grow with the dynamic batch or m, and by what factor."""
    factors = [size_at(axis.size, [1]) * axis.is_dynamic for axis in leading] + [0] * (
        rank - len(leading)
    )
    return {"dynamic": {"dims": factors, "strides": [0] * (rank - 1)}} if any(factors) else {}


@functools.lru_cache(maxsize=64)
def _flattened(part: Contraction) -> Contraction:
    """Coalesce a contraction into the fewest axes, unless im2col needs those of the window."""
    if pixel_dim(part) is not None:
        return part
    for dim in "mnk":
        part = part.rewritten(dim, *coalesce(part.views_along(dim), getattr(part, dim)))
    return replace(part, sliding=None)


def _lengthened(part: Contraction, dim: Dim, old: Axis, new: Axis) -> Contraction:
    name, axes = dim.name.lower(), tuple(new if a == old else a for a in axes_along(part, dim))
    views = [view.bounded(old).substitute(old, new.index) for view in part.views_along(name)]
    if part.sliding and part.sliding.data_channel == old:
        part = replace(part, sliding=replace(part.sliding, data_channel=new))
    return part.rewritten(name, views, axes)


def _divided(index: Affine, step: int) -> Affine:
    return Affine(tuple((axis, f // step) for axis, f in index.terms), index.constant // step)


def _require(kept: bool, need: str) -> None:
    if not kept:
        raise Unmappable(need)
