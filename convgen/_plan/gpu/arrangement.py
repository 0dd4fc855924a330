"""Joins a complete blueprint with a contraction: the staging, and the views padded to suit it."""

import functools
from dataclasses import replace
from typing import Any

from convgen._blueprint import Blueprint
from convgen._plan.contraction import Contraction
from convgen._plan.gpu.access import VECTOR_BYTES
from convgen._plan.gpu.boxes import pad_to_boxes
from convgen._plan.gpu.instructions import instruction
from convgen._plan.gpu.launch import Setting
from convgen._plan.gpu.matrix import Dim, Orders, orders, pad_channels
from convgen._plan.gpu.stage import Staging
from convgen._plan.gpu.swizzles import SWIZZLES
from convgen._plan.gpu.thread_tiles import ThreadTiles
from convgen._plan.gpu.warp_tiles import WarpTiles


def staging_of(setting: Setting, given: Blueprint, layout: Orders) -> Staging:
    fields, target = vars(given), setting.target
    swizzles = (given.swizzle,) * 2 if isinstance(given.swizzle, str) else fields["swizzle"]
    same = ("tile", "partition", "algorithm", "depth", "prefetch", "fillers", "persistent")
    common: dict[str, Any] = {name: fields[name] for name in same} | {
        "owners": given.stage,
        "buffering": given.partition_buffering,
        "swizzles": tuple(SWIZZLES[each] for each in swizzles),
        "orders": layout,
        "accumulator": setting.problem.accumulator,
        "target": target,
    }
    if given.tile_kind == "register":
        return ThreadTiles(**common)
    return WarpTiles(**common, instruction=instruction(given, setting.problem, target))


def oriented(setting: Setting, part: Contraction, given: Blueprint) -> tuple[Contraction, Orders]:
    """What the tile kind and the algorithm alone make of a contraction."""
    kind, algorithm, itemsize = str(given.tile_kind), str(given.algorithm), setting.itemsize
    if kind != "register":
        itemsize = instruction(given, setting.problem, setting.target).itemsize
    part, layout = _padded(part, 0 if algorithm.endswith("tma") else VECTOR_BYTES // itemsize)
    if kind == "wgmma" and itemsize != 2 and "_sync_" in algorithm:  # the fill transposes
        layout = replace(layout, lhs=(Dim.M, Dim.K), rhs=(Dim.N, Dim.K))
    return part, layout


def arrange(setting: Setting, part: Contraction, given: Blueprint) -> tuple[Contraction, Staging]:
    part, layout = oriented(setting, part, given)
    staging = staging_of(setting, given, layout)
    return pad_to_boxes(part, staging) if staging.copy == "tma" else part, staging


@functools.lru_cache(maxsize=64)
def _padded(part: Contraction, width: int) -> tuple[Contraction, Orders]:
    part = pad_channels(part, width) if width else part
    return part, orders(part)
