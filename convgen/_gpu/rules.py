"""What a blueprint must satisfy on a GPU. Each broken rule names the fields that could mend it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._core.contraction import Contraction
from convgen._core.view import extent
from convgen._gpu.instructions import instruction, obstacle
from convgen._gpu.launch import Setting
from convgen._gpu.matrix import Dim
from convgen._gpu.methods.implicit_gemm.kernel import rings
from convgen._gpu.methods.implicit_gemm.stage import StageLayout, Staging
from convgen._gpu.methods.implicit_gemm.tma import MAX_BOX, Unmappable
from convgen._gpu.methods.implicit_gemm.warp_tiles import WarpTiles
from convgen._gpu.swizzles import UNIT_BYTES
from convgen._target.gpu import WARP, has_tma

MAX_PREFETCH = 128
MAX_DEPTH = 32
MAX_SPLITS = 4096
MAX_SIDE = 1024
# No GPU gives a thread more registers.
MAX_ACCUMULATORS = 256
# The multiply-adds of one panel are unrolled. Past this, compiling them takes minutes.
_MAX_UNROLLED = 4096
# So are the tensor-core instructions of a step, and the turns of an asynchronous fill.
_MAX_INSTRUCTIONS, _MAX_COPIES = 512, 64
# ptxas gives up on a wgmma that leaves it fewer registers.
_BESIDE_WGMMA = 32

GEOMETRY = ("partition", "stage", "tile")


@dataclass(frozen=True)
class Violation:
    fields: tuple[str, ...]
    rule: str


def unsupported(given: Blueprint, setting: Setting) -> Iterator[Violation]:
    """What is wrong with the given fields, however the others are filled in."""
    if given.method in ("direct", "winograd"):
        yield Violation(("method",), "that method is for CPUs only")
    if given.winograd:
        yield Violation(("winograd",), "Winograd is for CPUs only")
    if given.stage and given.stage[Dim.K] != 1:
        yield Violation(("stage",), "owners do not share a reduction, so the stage's K must be 1")
    if (given.depth or 1) > MAX_DEPTH:
        yield Violation(("depth",), f"a ring may have {MAX_DEPTH} slots")
    for name in GEOMETRY:
        if max(getattr(given, name) or [1]) > MAX_SIDE:
            yield Violation((name,), f"each side may be {MAX_SIDE:,} at most")
    if (given.split_k or 1) > MAX_SPLITS:
        yield Violation(("split_k",), f"a reduction may have {MAX_SPLITS:,} splits")
    yield from _unsupported_algorithm(given, setting)
    if given.tile_kind not in (None, "register"):
        yield from _unsupported_on_tensor_cores(str(given.tile_kind), given, setting)


def _unsupported_algorithm(given: Blueprint, setting: Setting) -> Iterator[Violation]:
    algorithm, target = given.algorithm or "", setting.target
    if algorithm and "_sync_" not in algorithm:
        copies = "bulk tensor copies" if "tma" in algorithm else "asynchronous copies"
        if target.kind == "vulkan":
            yield Violation(("algorithm",), f"it needs {copies}, which Vulkan does not have")
        if "tma" in algorithm and not has_tma(target.model):
            yield Violation(("algorithm",), f"it needs {copies}, which came with sm_90")
        if given.prefetch:
            yield Violation(("prefetch", "algorithm"), f"{copies} pass through no registers")
    specialized = algorithm.startswith("specialized")
    if algorithm and given.fillers is not None and specialized != bool(given.fillers):
        rule = "fillers are above zero exactly when the algorithm is specialized"
        yield Violation(("fillers", "algorithm"), rule)
    if given.prefetch and (given.fillers or specialized):
        rule = "prefetch hides a thread's loads behind its own multiply, and fillers have none"
        yield Violation(("prefetch", "fillers", "algorithm"), rule)


def _unsupported_on_tensor_cores(
    kind: str, given: Blueprint, setting: Setting
) -> Iterator[Violation]:
    if reason := obstacle(kind, setting.problem, setting.target):
        yield Violation(("tile_kind",), reason)
        return
    unit = instruction(given, setting.problem, setting.target)
    if given.tile and any(side % least for side, least in zip(given.tile, unit.shape, strict=True)):
        yield Violation(("tile", "tile_kind"), f"a tile of {kind} is a multiple of {unit.shape}")
    if given.tile and kind == "wgmma":
        n, odd = given.tile[Dim.N], setting.problem.accumulator == "i32" and given.tile[Dim.N] % 16
        if n > 256 or (odd and n > 32):
            rule = "a wgmma's N is 256 at most, and for integers past 32 a multiple of 16"
            yield Violation(("tile", "tile_kind"), rule)
    if kind == "cmma" and given.swizzle not in (None, "none", ("none", "none")):
        yield Violation(("swizzle", "tile_kind"), "cmma loads its fragments from plain rows")
    if kind == "wgmma" and given.partition_buffering == "double":
        rule = "wgmma reads the stages itself, and holds no fragments"
        yield Violation(("partition_buffering", "tile_kind"), rule)
    specialized = given.fillers or (given.algorithm or "").startswith("specialized")
    if specialized and setting.target.kind == "vulkan":
        rule = "on Vulkan every subgroup of a workgroup multiplies"
        yield Violation(("fillers", "algorithm", "tile_kind"), rule)


def violations(staging: Staging) -> Iterator[Violation]:
    """Later rules assume the earlier ones: take only the first."""
    target, tilewise = staging.target, staging.loader == "tilewise"
    if staging.threads > (target.max_threads or 0):
        rule = f"that is {staging.threads:,} threads and {target} has {target.max_threads:,}"
        yield Violation(("stage", "fillers", "algorithm", "tile_kind"), rule)
    by_warps = staging.fillers or staging.copy == "tma" or (tilewise and staging.consumers > WARP)
    if staging.consumers % WARP and by_warps:
        rule = f"the stage's {staging.consumers} threads must be whole warps of {WARP}"
        yield Violation(("stage", "algorithm", "fillers"), rule)
    yield from _registers(staging)
    for name, stage in zip(("left", "right"), staging.stages, strict=True):
        yield from _layout(staging, stage, name)
    if (need := staging.shared_bytes) > (target.shared_memory or 0):
        rule = (
            f"that needs {need:,} bytes of shared memory and {target} has {target.shared_memory:,}"
        )
        yield Violation(("depth", *GEOMETRY), rule)
    if staging.prefetch and staging.fetched > MAX_PREFETCH:
        rule = f"a thread would hold {staging.fetched} scalars, and may hold {MAX_PREFETCH}"
        yield Violation(("prefetch", *GEOMETRY), rule)
    if (
        staging.copy == "async"
        and (iterations := sum(s.iterations for s in staging.stages)) > _MAX_COPIES
    ):
        rule = f"a thread would start {iterations} copies a slot, and may start {_MAX_COPIES}"
        yield Violation(("fillers", "algorithm", *GEOMETRY), rule)


def unreachable(setting: Setting, part: Contraction, staging: Staging) -> Iterator[Violation]:
    """Why the algorithm cannot fetch this contraction's operands."""
    if staging.copy == "sync":
        return
    for spec, dtype in zip(setting.problem.operands, staging.dtypes, strict=False):
        if spec.dtype != dtype:
            rule = f"{spec.name} must be decoded to {dtype}, and a copy moves it as it lies"
            yield Violation(("algorithm", "tile_kind"), rule)
    try:
        planned = rings(setting, part, staging)
    except Unmappable as error:
        fields = ("swizzle", *GEOMETRY) if "panels" in str(error) else ()
        yield Violation(("algorithm", *fields), f"TMA needs {error}")
        return
    for ring in planned:
        if staging.copy == "async" and not ring.source.whole:
            name = ring.source.accesses[0].spec.name
            yield Violation(("algorithm",), f"its copies need {name} in aligned runs of 16 bytes")


def _layout(staging: Staging, stage: StageLayout, name: str) -> Iterator[Violation]:
    warps, span = max(1, staging.producers // WARP), stage.swizzle.span
    (rows, columns), panel = stage.shape, stage.panel * stage.dtype_bytes
    if staging.loader == "tilewise" and (tiles := extent(stage.axes[:-2])) % warps:
        rule = f"{warps} warps must divide the {name} operand's {tiles} tiles"
        yield Violation(("algorithm", *GEOMETRY), rule)
    if span and stage.nbytes % span:
        rule = f"the {name} stage's {stage.nbytes:,} bytes must be whole rows of {span}"
        yield Violation(("swizzle", *GEOMETRY), rule)
    if panel % UNIT_BYTES and (staging.copy != "sync" or staging.kind != "register"):
        rule = f"the {name} operand's rows of {panel} bytes must be whole vectors of {UNIT_BYTES}"
        yield Violation((*GEOMETRY, "algorithm"), rule)
    if staging.kind == "wgmma" and stage.order[1] != Dim.K:
        if stage.dtype_bytes != 2:
            rule = f"wgmma needs the {name} operand dense along K, and a copy cannot transpose it"
            yield Violation(("algorithm", "tile_kind"), rule)
        side = staging.tile[Dim.N] if name == "right" else 64
        if side % stage.panel:
            rule = f"wgmma's {side} columns must be whole panels of {stage.panel}"
            yield Violation(("swizzle", "algorithm", "tile"), rule)
    if (
        staging.hardware_layout
        and (span or staging.kind == "wgmma")
        and panel != (span or UNIT_BYTES)
    ):
        rule = f"the {name} operand's rows of {panel} bytes must be as long as their swizzle"
        yield Violation(("swizzle", "algorithm", *GEOMETRY), rule)
    if staging.copy == "tma" and max(rows, stage.panel) > MAX_BOX:
        yield Violation((*GEOMETRY, "algorithm"), f"a side of a TMA box is {MAX_BOX} at most")
    if staging.copy == "tma" and columns > stage.panel and rows * panel % 128:
        rule = f"the {name} operand's panels must be whole lines of 128 bytes"
        yield Violation(("swizzle", *GEOMETRY), rule)


def _registers(staging: Staging) -> Iterator[Violation]:
    if (sums := staging.accumulators) > MAX_ACCUMULATORS:
        rule = f"a thread would hold {sums:,} sums, and may hold {MAX_ACCUMULATORS}"
        yield Violation(("partition", "tile"), rule)
    if isinstance(staging, WarpTiles):
        if (count := staging.instructions) > _MAX_INSTRUCTIONS:
            rule = f"a step would unroll {count:,} instructions, and may unroll {_MAX_INSTRUCTIONS}"
            yield Violation(("partition", "tile"), rule)
    elif (unrolled := sums * extent(staging.axes[Dim.K][1:])) > _MAX_UNROLLED:
        rule = f"a thread would unroll {unrolled:,} products, and may unroll {_MAX_UNROLLED:,}"
        yield Violation(("tile", "partition"), rule)
    if staging.kind == "wgmma" and sums + _BESIDE_WGMMA > staging.registers:
        rule = f"{sums} sums leave too few of a thread's {staging.registers} registers"
        yield Violation((*GEOMETRY, "fillers"), rule)
    if staging.buffering == "double" and math.prod(staging.partition[Dim.N :]) < 2:
        rule = "double buffering needs a partition with two tiles of the right operand"
        yield Violation(("partition_buffering", "partition"), rule)
