"""The implicit GEMM kernel: a workgroup for each block of the result and split of the reduction."""

import math
from dataclasses import dataclass, replace
from typing import Any

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.split_k import split_length
from convgen._codegen.core.view import Axes, Axis, View, blocked, is_dynamic, size_of
from convgen._codegen.gpu import reduction
from convgen._codegen.gpu.access import Access, access
from convgen._codegen.gpu.launch import TOTALS, KernelPlan, Launch, Setting, dense
from convgen._codegen.gpu.matrix import Dim, VectorMatrix, operand_matrix
from convgen._codegen.gpu.methods.implicit_gemm.occupancy import resident
from convgen._codegen.gpu.methods.implicit_gemm.output import (
    ChunkedOutput,
    SlicedOutput,
    plan_output,
)
from convgen._codegen.gpu.methods.implicit_gemm.stage import StageLayout, Staging
from convgen._codegen.gpu.methods.implicit_gemm.thread_tiles import ThreadTiles
from convgen._codegen.gpu.methods.implicit_gemm.tma import TmaCopy, boxes
from convgen._codegen.gpu.methods.implicit_gemm.warp_tiles import WarpTiles
from convgen._problem import TensorSpec
from convgen._problem.formula import Size
from convgen._program.dispatch import MAP_BYTES, TENSOR_MAPS
from convgen._support.integers import ceil_div, round_up
from convgen._target.gpu import model_of, registers

# The sums' slices may take this much shared memory even if the ring is smaller, because each
# further slice costs barriers.
_SLICE_BYTES = 8192
# The least number of blocks that a sweep covers.
_SWEEP = 4
# The columns of a band of blocks. The workgroups that run at once then cover about a square of the
# result, and share operands in L2.
_BAND_COLUMNS = 2048


@dataclass(frozen=True)
class OperandRing:
    """One operand's ring of slots in shared memory."""

    name: str
    source: VectorMatrix
    stage: StageLayout
    dtype: str  # of the stage
    offset: int  # in bytes
    slots: int
    boxes: TmaCopy | None
    map_number: int


@dataclass(frozen=True)
class GemmKernel(KernelPlan):
    """An implicit GEMM kernel, in which a workgroup walks along K in `steps` blocks.

    If one block holds all of K, a ring would idle. The workgroup then walks along M, in `sweep`
    blocks, and the right operand, which does not change, is filled once.
    """

    name = "implicit_gemm"

    staging: Staging
    dims: tuple[Axes, Axes, Axes]
    # The split, the batch, and the blocks along M and along N.
    grid: Axes
    band: int  # the blocks along N that are finished for all of M before the next ones
    grain: int  # a split's length along K is a multiple of this
    steps: int  # in the longest split
    chain: int  # the steps after which the sums are carried into totals, or 0
    sweep: int
    rings: tuple[OperandRing, OperandRing]
    output: SlicedOutput | ChunkedOutput
    mbarriers_offset: int

    @property
    def tensor_maps(self) -> list[dict[str, Any]]:
        return [ring.boxes.description for ring in self.rings if ring.boxes]

    @property
    def result_map(self) -> dict[str, Any] | None:
        stores = self.output.boxes if isinstance(self.output, ChunkedOutput) else None
        return stores.description if stores else None

    @property
    def uses_tensor_cores(self) -> bool:
        return isinstance(self.staging, WarpTiles)

    @property
    def lags(self) -> bool:
        """Say whether a step's last fragments stay in registers, and are multiplied in the next.

        The tensor cores then have work as soon as the barrier is passed.
        """
        staging = self.staging
        is_ring = staging.copy == "async" and not staging.fillers and staging.depth > 1
        is_double = staging.kind == "mma" and staging.buffering == "double"
        return is_ring and is_double and staging.itemsize == 4 and self.steps > 1 != self.chain

    @property
    def iterations(self) -> int:
        return reduction.iterations(self.steps, self.chain)


def plan_gemm(
    setting: Setting, contraction: Contraction, staging: Staging, split_k: int, number: int
) -> GemmKernel:
    """Plan the `number`-th implicit GEMM kernel of an artifact."""
    (m, n, k), (block_m, block_n, block_k) = contraction.shape, map(staging.block, Dim)
    # A TMA box cannot stop short at the end of a split, so a split is then whole blocks.
    grain = math.lcm(reduction.GRAIN, block_k if staging.copy == "tma" else 1)
    interval = split_length(k, split_k, grain)
    steps = ceil_div(interval, block_k)
    tensor_cores = staging.instruction if isinstance(staging, WarpTiles) else None
    chain = reduction.chain(steps, block_k, reduction.chain_terms(setting.problem, tensor_cores))
    single = steps == split_k == 1 and not is_dynamic(contraction.k)
    sweep = _sweep(setting, staging, ceil_div(m, block_m)) if single else 1

    slots = min(staging.depth, max(steps, sweep)), min(staging.depth, steps)
    if staging.persistent:  # the ring keeps cycling from one block into the next
        slots = staging.depth, 1 if sweep > 1 else staging.depth
    lhs, rhs = rings(setting, contraction, staging, slots, number)
    end = _ends(staging, *slots)[1]

    # The sums are stored through the ring's memory, unless the next block's fills need it.
    apart = sweep > 1 or staging.stores_apart
    workgroups = resident(staging, bool(chain))
    room = setting.shared_memory(workgroups) - staging.spare_bytes - end * apart
    wanted = room if tensor_cores else min(max(end, _SLICE_BYTES), room)
    output = plan_output(setting, contraction, staging, split_k, end * apart, wanted)
    used = max(end, output.offset + output.nbytes)
    used = round_up(used, 16) if staging.spare_bytes else used

    grid = (
        Axis("split", split_k),
        Axis("batch", size_of(contraction.batch)),
        blocked("m", contraction.m, block_m * sweep),
        blocked("n", contraction.n, block_n),
    )
    slices = [output.slice] if isinstance(output, SlicedOutput) else []
    rows = (stage.axes[-1].extent for stage in (*staging.stages, *slices))
    launch = Launch(
        sources=lhs.source.accesses + rhs.source.accesses + _tensor_maps(rhs),
        epilogue=output.epilogue,
        threads=staging.threads,
        items=grid,
        extent=max(m, n, interval * split_k),
        shared_bytes=used + staging.spare_bytes,
        shared_width=setting.widest if tensor_cores else math.gcd(setting.widest, *rows),
        shared_alignment=staging.alignment,
        totals=_totals(setting, staging, size_of(grid)) if chain and not tensor_cores else None,
    )
    if staging.persistent:
        launch = replace(launch, resident=workgroups, cores=model_of(setting.target.model).cores)
    dims, band = (contraction.m, contraction.n, contraction.k), max(_BAND_COLUMNS // block_n, 1)
    walk = band, grain, steps, chain, sweep
    return GemmKernel(launch, staging, dims, grid, *walk, (lhs, rhs), output, used)


def rings(
    setting: Setting,
    contraction: Contraction,
    staging: Staging,
    slots: tuple[int, int] = (1, 1),
    number: int = 0,
) -> tuple[OperandRing, OperandRing]:
    """Lay out both operands' slots, or raise `Unmappable` if TMA cannot fill them."""
    offsets = 0, _ends(staging, *slots)[0]

    def ring(side: int, name: str, view: View) -> OperandRing:
        stage = staging.stages[side]
        source = operand_matrix(contraction, view, setting.specs, stage.order, stage.width)
        mapped = boxes(contraction, view, source, stage) if staging.copy == "tma" else None
        place = offsets[side], slots[side]
        return OperandRing(
            name, source, stage, staging.instruction.dtypes[side], *place, mapped, 2 * number + side
        )

    return ring(0, "lhs", contraction.lhs), ring(1, "rhs", contraction.rhs)


def _tensor_maps(last: OperandRing) -> tuple[Access, ...]:
    if not last.boxes:
        return ()
    byte = Axis("byte", (last.map_number + 1) * MAP_BYTES)
    return (access(dense(TENSOR_MAPS, (byte,)), TensorSpec(TENSOR_MAPS, (byte.extent,), "i8"), {}),)


def _totals(setting: Setting, staging: Staging, workgroups: Size) -> Access | None:
    """Plan totals in global memory, in vectors private to each thread, if registers are short."""
    if 2 * staging.sum_registers <= ceil_div(registers(staging.threads), 2):
        return None
    lane = Axis("lane", math.gcd(staging.accumulators, setting.widest))
    vector = Axis("vector", staging.accumulators // lane.extent)
    axes = Axis("workgroup", workgroups), vector, Axis("thread", staging.consumers), lane
    patch = {lane: lane.extent}
    return access(dense(TOTALS, axes), setting.workspace(TOTALS, size_of(axes)), patch, store=True)


def _ends(staging: Staging, left_slots: int, right_slots: int) -> tuple[int, int]:
    """Return where each operand's slots end, in bytes."""
    left, right = map(staging.pitch, staging.stages)
    return left * left_slots, left * left_slots + right * right_slots


def _sweep(setting: Setting, staging: Staging, blocks: int) -> int:
    """Return how many blocks along M one workgroup takes when a single block holds all of K."""
    if not isinstance(staging, ThreadTiles) or staging.copy != "sync" or staging.warp_specialized:
        return 1
    fits = _ends(staging, staging.depth, 1)[1] + staging.slice(0).nbytes
    overlaps = staging.depth > 1 or staging.prefetch
    room = setting.shared_memory(resident(staging, chained=False))
    return min(blocks, max(_SWEEP, staging.depth)) if fits <= room and overlaps else 1
