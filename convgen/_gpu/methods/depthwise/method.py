"""The blueprints of a depthwise kernel: when it applies, which tile it takes, what it refuses."""

import math
from collections.abc import Iterator
from typing import TypeGuard

from convgen._blueprint import Blueprint, Triple
from convgen._core.integers import divisor_below, power_below
from convgen._gpu.rules import Violation
from convgen._problem import Conv, Problem

_MAX_TILE = 64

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


def is_depthwise(problem: Problem) -> TypeGuard[Conv]:
    return isinstance(problem, Conv) and problem.groups == problem.in_channels > 1


def staged_fields(given: Blueprint) -> tuple[str, ...]:
    """The given fields that only an implicit GEMM has."""
    fields = tuple(name for name in _STAGED_FIELDS if getattr(given, name) is not None)
    others = {
        "tile": given.tile and given.tile[2] > 1,
        "tile_kind": given.tile_kind not in (None, "register"),
        "persistent": given.persistent,
    }
    return fields + tuple(name for name, staged in others.items() if staged)


def infer_tile(conv: Conv, widest: int, lean: str | None) -> Triple:
    """Positions along the last axis, and channels. A long window repays more positions."""
    gradient, row = conv._is_weight_gradient, max(conv.out_size[-1], 1)
    long = conv.kernel[-1] > 3 and conv.stride[-1] == conv.dilation[-1] == 1 and not gradient
    most = {"min": 1, None: 8 if long else 4, "max": 8}[lean]
    positions = divisor_below(row, most) if gradient else min(most, power_below(2 * row - 1))
    return positions, widest if conv.layout == "channels_last" else 1, 1


def violations(given: Blueprint, conv: Conv) -> Iterator[Violation]:
    if fields := staged_fields(given):
        rule = "a depthwise kernel stages nothing, has a thread for each tile, and its K is 1"
        yield Violation((*fields, "method"), rule)
    if given.tile and math.prod(given.tile) > _MAX_TILE:
        yield Violation(("tile",), f"a depthwise tile may have {_MAX_TILE} elements")
    # Past the row's end, a zero gradient would meet inputs that are in no window and may be NaN.
    if given.tile and conv._is_weight_gradient and conv.out_size[-1] % given.tile[0]:
        yield Violation(("tile",), f"the tile's M must divide the {conv.out_size[-1]} positions")
