"""The depthwise kernel. Channels share no data, so nothing is staged.

A thread loads the window under a few neighbouring positions of a few channels once, and slides
over it in registers. A weight gradient has few results and long sums, so there several threads,
its lanes, take turns along one reduction.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._plan.contraction import Contraction, Sliding
from convgen._plan.gpu import splits
from convgen._plan.gpu.access import VECTOR_BYTES, Access, Point, access
from convgen._plan.gpu.candidates import power_below
from convgen._plan.gpu.launch import PARTIALS, Launch, Setting, Sink, partials
from convgen._plan.gpu.matrix import orders
from convgen._plan.gpu.rules import Broken
from convgen._plan.view import Affine, Axes, Axis, View, ceil_div, extent, round_up
from convgen._problem import Conv, Problem

_THREADS, _LANES = 256, 32
# The taps that are unrolled: all of 3 × 3, or a row of a larger window. More would spill.
_TAPS = 9
_MAX_TILE = 64
# Neighbouring threads cover one cache line of channels. More would scatter their filter loads.
_LINE_VECTORS = 8

_STAGED_FIELDS = (
    "preset_name",
    "algorithm",
    "partition",
    "stage",
    "swizzle",
    "depth",
    "prefetch",
    "fillers",
    "partition_buffering",
)


@dataclass(frozen=True)
class Depthwise:
    launch: Launch
    # The extents of a thread's patch along the contraction's axes, and those that it sums over.
    patch: Point
    summed: Axes
    # Each axis of the contraction, from the axes that count threads' patches or their steps.
    origin: Mapping[Axis, Affine]
    owners: Axes
    steps: Axes
    split: Axis
    interval: int  # in steps
    lanes: int
    lanes_adjacent: bool
    chain: int  # the turns after which a thread's sums restart from zero


def is_depthwise(problem: Problem) -> bool:
    return isinstance(problem, Conv) and problem.groups == problem.in_channels > 1


def staged_fields(given: Blueprint) -> tuple[str, ...]:
    """The given fields that only an implicit GEMM has."""
    fields = tuple(name for name in _STAGED_FIELDS if getattr(given, name) is not None)
    return (*fields, "tile") if given.tile and given.tile[2] > 1 else fields


def infer_tile(setting: Setting, lean: str | None) -> tuple[int, int, int]:
    """Positions along the last axis, and channels."""
    conv = setting.problem
    assert isinstance(conv, Conv)
    reuse = conv.kernel[-1] > 3 and conv.stride[-1] == conv.dilation[-1] == 1
    positions = {"min": 1, None: 8 if reuse else 4, "max": 8}[lean]
    width = max(conv.out_size[-1], 1)
    if splits.is_weight_gradient(conv):
        positions = _divisor(width, min(positions, 4) if lean is None else positions)
    channels = setting.widest if conv.layout == "channels_last" else 1
    return min(positions, power_below(2 * width - 1)), channels, 1


def broken_by(given: Blueprint, problem: Problem) -> Iterator[Broken]:
    if not (isinstance(problem, Conv) and is_depthwise(problem)):
        yield Broken(("method",), "that method needs a convolution with groups = in_channels > 1")
    elif fields := staged_fields(given):
        yield Broken(
            (*fields, "method"), "a depthwise kernel stages nothing, and its tile's K is 1"
        )
    elif given.tile and math.prod(given.tile) > _MAX_TILE:
        yield Broken(("tile",), f"a depthwise tile may have {_MAX_TILE} elements")
    elif given.tile and splits.is_weight_gradient(problem) and problem.out_size[-1] % given.tile[0]:
        yield Broken(("tile",), f"the tile's M must divide the {problem.out_size[-1]} positions")


def plan_depthwise(setting: Setting, contraction: Contraction, given: Blueprint) -> Depthwise:
    sliding, split = contraction.sliding, Axis("split", given.split_k or 1)
    assert sliding
    assert given.tile
    sizes, sink_view = setting.sizes, contraction.out
    if split.extent > 1:
        sink_view = partials(contraction, orders(contraction).out, split)
        sizes[PARTIALS] = math.prod(bound.size for bound in sink_view.dimensions)
    wanted = {sliding.positions[-1]: given.tile[0], sliding.group: given.tile[1]} | _taps(sliding)
    padded = {axis: Axis(axis.name, round_up(axis.extent, n)) for axis, n in wanted.items()}
    patch = {padded[axis]: count for axis, count in wanted.items()}

    def over_patch(view: View, store: bool = False, kept: bool = False) -> Access:
        """The access to what the patch meets of `view`, or with `kept` to one per result."""
        for old, new in padded.items():
            view = view.substitute(old, new.index)
        moving = {a: n for a, n in patch.items() if (a not in summed if kept else view.stride(a))}
        return access(view, sizes[view.tensor], moving, setting.widest, store)

    summed = tuple(padded.get(axis, axis) for axis in contraction.k)
    sources = over_patch(contraction.lhs), over_patch(contraction.rhs)
    sink = Sink(over_patch(sink_view, store=True, kept=True))
    if split.extent == 1:
        sink = Sink(sink.out, over_patch(contraction.channel, kept=True), setting.problem.epilogue)

    gradient = splits.is_weight_gradient(setting.problem)
    kept = (padded.get(axis, axis) for axis in contraction.batch + contraction.m + contraction.n)
    data = sources[1].view if gradient else sink.out.view
    group = padded[sliding.group]
    owners, origin = _owners(
        sorted(kept, key=lambda a: -abs(data.stride(a))), patch, group, gradient
    )
    steps = tuple(_counting(axis, patch) for axis in summed)
    origin |= {
        axis: step.index * patch.get(axis, 1) for axis, step in zip(summed, steps, strict=True)
    }

    target, terms = setting.target, extent(summed) // extent(steps)
    threads = power_below(min(_THREADS, target.max_threads or 1))
    lanes = min(_LANES, threads) if gradient else 1
    if threads * VECTOR_BYTES > (target.shared_memory or 0):
        lanes = 1
    interval = splits.interval(extent(steps), split.extent)
    workgroups = ceil_div(extent(owners), threads // lanes) * split.extent
    launch = Launch(
        sources,
        sink,
        threads,
        workgroups,
        extent=max(workgroups * threads, interval * split.extent),
        shared_bytes=threads * VECTOR_BYTES if lanes > 1 else 0,
        shared_width=setting.widest,
    )
    adjacent = abs(data.stride(group)) > abs(data.stride(summed[-1]))
    chain = splits.chain(ceil_div(interval, lanes) * terms, terms) // terms
    return Depthwise(
        launch, patch, summed, origin, owners, steps, split, interval, lanes, adjacent, chain
    )


def _divisor(number: int, most: int) -> int:
    return max(each for each in range(1, most + 1) if number % each == 0)


def _taps(sliding: Sliding) -> dict[Axis, int]:
    taps, room = {}, _TAPS
    for tap in reversed(sliding.taps):
        taps[tap] = _divisor(tap.extent, room)
        room //= tap.extent if tap.extent < room else room
    return dict(reversed(taps.items()))


def _counting(axis: Axis, patch: Point) -> Axis:
    return Axis(f"{axis.name}_patch", axis.extent // patch.get(axis, 1))


def _owners(
    axes: list[Axis], patch: Point, group: Axis, gradient: bool
) -> tuple[Axes, dict[Axis, Affine]]:
    """The axes that count patches, densest last, and each of `axes` from them."""
    axes = [axis for axis in axes if axis.extent > 1]
    owners = [_counting(axis, patch) for axis in axes]
    origin = {
        axis: each.index * patch.get(axis, 1) for axis, each in zip(axes, owners, strict=True)
    }
    if len(axes) > 1 and axes[-1] == group and not gradient:
        near = Axis("near", _divisor(owners[-1].extent, _LINE_VECTORS))
        far = Axis("far", owners[-1].extent // near.extent)
        origin[group] = (far.index * near.extent + near.index) * patch[group]
        owners[-2:] = far, owners[-2], near
    return tuple(owners), origin
