"""What a blueprint must satisfy on a GPU. Each broken rule names the fields that could mend it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._plan.gpu.matrix import Dim
from convgen._plan.gpu.stage import Staging
from convgen._plan.view import extent
from convgen._target import Target
from convgen._target.gpu import WARP

MAX_PREFETCH = 128
# No GPU gives a thread more registers.
_MAX_ACCUMULATORS = 256
# The multiply-adds of one panel are unrolled. Past this, compiling them takes minutes.
_MAX_UNROLLED = 4096

GEOMETRY = ("partition", "stage", "tile")


@dataclass(frozen=True)
class Broken:
    fields: tuple[str, ...]
    rule: str


def unsupported(given: Blueprint, target: Target) -> Iterator[Broken]:
    """What no problem could honour."""
    if given.method in ("direct", "winograd"):
        yield Broken(("method",), "that method is for CPUs only")
    if given.winograd:
        yield Broken(("winograd",), "Winograd is for CPUs only")
    if given.tile_kind not in (None, "register"):
        yield Broken(("tile_kind",), "convgen generates no tensor-core instructions")
    if given.algorithm and "_sync_" not in given.algorithm:
        copies = "bulk tensor copies" if "tma" in given.algorithm else "asynchronous copies"
        lack = "Vulkan does not have" if target.kind == "vulkan" else "convgen does not generate"
        yield Broken(("algorithm",), f"it needs {copies}, which {lack}")
    if given.persistent:
        yield Broken(("persistent",), "convgen generates no persistent kernels")
    if given.stage and given.stage[Dim.K] != 1:
        yield Broken(("stage",), "owners do not share a reduction, so the stage's K must be 1")
    specialized = given.algorithm and given.algorithm.startswith("specialized")
    if given.algorithm and given.fillers is not None and specialized != bool(given.fillers):
        rule = "fillers are above zero exactly when the algorithm is specialized"
        yield Broken(("fillers", "algorithm"), rule)
    if given.prefetch and (given.fillers or specialized):
        rule = "prefetch hides a thread's loads behind its own multiply, and fillers have none"
        yield Broken(("prefetch", "fillers", "algorithm"), rule)


def broken_by(staging: Staging, target: Target) -> Iterator[Broken]:
    """Later rules assume the earlier ones: take only the first."""
    if staging.threads > (target.max_threads or 0):
        rule = f"that is {staging.threads:,} threads and {target} has {target.max_threads:,}"
        yield Broken(("stage", "fillers", "algorithm"), rule)
    tilewise = staging.loader == "tilewise"
    if staging.computers % WARP and (staging.fillers or (tilewise and staging.computers > WARP)):
        rule = f"the stage's {staging.computers} threads must be whole warps of {WARP}"
        yield Broken(("stage", "algorithm", "fillers"), rule)
    yield from _registers(staging)
    warps = max(1, staging.loaders // WARP)
    for name, stage in zip(("left", "right"), staging.stages, strict=True):
        if tilewise and (tiles := extent(stage.axes[:-2])) % warps:
            rule = f"{warps} warps must divide the {name} operand's {tiles} tiles"
            yield Broken(("algorithm", *GEOMETRY), rule)
        if stage.swizzle and (size := stage.size * staging.itemsize) % stage.swizzle:
            rule = f"the {name} stage's {size:,} bytes must be whole rows of {stage.swizzle}"
            yield Broken(("swizzle", *GEOMETRY), rule)
    if (need := shared_bytes(staging)) > (target.shared_memory or 0):
        rule = (
            f"that needs {need:,} bytes of shared memory and {target} has {target.shared_memory:,}"
        )
        yield Broken(("depth", *GEOMETRY), rule)
    if staging.prefetch and staging.fetched > MAX_PREFETCH:
        rule = f"a thread would hold {staging.fetched} scalars, and may hold {MAX_PREFETCH}"
        yield Broken(("prefetch", *GEOMETRY), rule)


def shared_bytes(staging: Staging) -> int:
    """The ring, or the least slice of the sums where that is larger."""
    least_slice = staging.computers * staging.tile[staging.orders.out[1]] * staging.itemsize
    return max(staging.depth * staging.slot_bytes, least_slice)


def _registers(staging: Staging) -> Iterator[Broken]:
    if (sums := staging.accumulators) > _MAX_ACCUMULATORS:
        rule = f"a thread would hold {sums:,} sums, and may hold {_MAX_ACCUMULATORS}"
        yield Broken(("partition", "tile"), rule)
    if (unrolled := sums * extent(staging.axes[Dim.K][1:])) > _MAX_UNROLLED:
        rule = f"a thread would unroll {unrolled:,} products, and may unroll {_MAX_UNROLLED:,}"
        yield Broken(("tile", "partition"), rule)
    if staging.buffering == "double" and math.prod(staging.partition[Dim.N :]) < 2:
        rule = "double buffering needs a partition with two tiles of the right operand"
        yield Broken(("partition_buffering", "partition"), rule)
