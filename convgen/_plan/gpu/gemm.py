"""The implicit GEMM kernel: a workgroup for each block of the result and split of the reduction."""

import math
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._plan.contraction import Contraction
from convgen._plan.gpu import splits
from convgen._plan.gpu.access import Access, Point, access
from convgen._plan.gpu.finish import destination
from convgen._plan.gpu.launch import TOTALS, Launch, Setting, dense
from convgen._plan.gpu.matrix import Dim, Matrix, axes_along, matrix, orders
from convgen._plan.gpu.stage import Stage, Staging
from convgen._plan.view import Axes, Axis, View, blocked, ceil_div, extent, is_dynamic
from convgen._target.gpu import registers

# Shared memory that slices of the sums may take even if the ring is smaller. Each costs barriers.
_SLICE_BYTES = 8192
# The least number of blocks that a sweep covers.
_SWEEP = 4


@dataclass(frozen=True)
class Ring:
    """One operand's slots in shared memory."""

    name: str
    source: Matrix
    stage: Stage
    offset: int  # in bytes
    slots: int


@dataclass(frozen=True)
class ImplicitGemm:
    """A workgroup walks along K, in `steps` blocks.

    If one block holds all of K, a ring would idle. The workgroup then walks along M, in `sweep`
    blocks, and the right operand, which does not change, is filled once.
    """

    launch: Launch
    staging: Staging
    dims: tuple[Axes, Axes, Axes]
    # The split, the batch, and the blocks along M and along N.
    grid: Axes
    steps: int  # at most
    chain: int  # the steps after which the sums are carried into totals, or 0
    sweep: int
    rings: tuple[Ring, Ring]
    # The workgroups and their threads, as they index totals in global memory.
    keepers: Axes
    out: Matrix
    slice: Stage
    slice_offset: int
    slice_origins: list[Point]


def plan_gemm(setting: Setting, contraction: Contraction, given: Blueprint) -> ImplicitGemm:
    staging = Staging.of(given, orders(contraction), setting.itemsize)
    (m, n, k), split_k = contraction.shape, given.split_k or 1
    block_m, block_n, block_k = map(staging.block, Dim)
    interval = splits.interval(k, split_k)
    steps = ceil_div(interval, block_k)
    chain = splits.chain(steps, block_k, setting.problem.accumulator)
    single = steps == split_k == 1 and not is_dynamic(contraction.k)
    sweep = _sweep(setting, staging, ceil_div(m, block_m)) if single else 1

    def source(view: View, stage: Stage) -> Matrix:
        major, minor = (axes_along(contraction, dim) for dim in stage.order)
        return matrix([view], setting.specs, contraction.batch, major, minor, stage.width)

    left, right = staging.stages
    slots = min(staging.depth, max(steps, sweep)), min(staging.depth, steps)
    between, end = _ends(staging, *slots)
    lhs = Ring("lhs", source(contraction.lhs, left), left, 0, slots[0])
    rhs = Ring("rhs", source(contraction.rhs, right), right, between, slots[1])

    # The sums leave through the stages' memory, unless a sweep still needs the stages.
    slice_offset = end if sweep > 1 else 0
    budget = min(max(end, _SLICE_BYTES), (setting.target.shared_memory or 0) - slice_offset)
    piece, origins = staging.slices(budget)
    out, sink = destination(setting, contraction, staging.orders.out, piece.width, split_k)
    grid = (
        Axis("split", split_k),
        Axis("batch", extent(contraction.batch)),
        blocked("m", contraction.m, block_m * sweep),
        Axis("n", ceil_div(n, block_n)),
    )
    stages = left, right, piece
    keepers = Axis("workgroup", extent(grid)), Axis("thread", staging.computers)
    launch = Launch(
        sources=lhs.source.accesses + rhs.source.accesses,
        sink=sink,
        threads=staging.threads,
        items=grid,
        extent=max(m, n, interval * split_k),
        shared_bytes=max(end, slice_offset + piece.size * setting.itemsize),
        shared_width=math.gcd(setting.widest, *(stage.axes[-1].extent for stage in stages)),
        totals=_totals(setting, staging, keepers) if chain else None,
    )
    dims, walk = (contraction.m, contraction.n, contraction.k), (steps, chain, sweep)
    return ImplicitGemm(
        launch, staging, dims, grid, *walk, (lhs, rhs), keepers, out, piece, slice_offset, origins
    )


def _totals(setting: Setting, staging: Staging, keepers: Axes) -> Access | None:
    """Where totals lie that would crowd the registers. Each thread has its own vectors there."""
    if 2 * staging.sum_registers <= ceil_div(registers(staging.threads), 2):
        return None
    lane = Axis("lane", math.gcd(staging.accumulators, setting.widest))
    vector = Axis("vector", staging.accumulators // lane.extent)
    axes = keepers[0], vector, keepers[1], lane
    patch = {vector: vector.extent, lane: lane.extent}
    return access(dense(TOTALS, axes), setting.workspace(TOTALS, extent(axes)), patch, store=True)


def _ends(staging: Staging, left_slots: int, right_slots: int) -> tuple[int, int]:
    """Where each operand's slots end, in bytes."""
    left, right = (stage.size * staging.itemsize for stage in staging.stages)
    return left * left_slots, left * left_slots + right * right_slots


def _sweep(setting: Setting, staging: Staging, blocks: int) -> int:
    least_slice = staging.slices(0)[0].size * staging.itemsize
    fits = _ends(staging, staging.depth, 1)[1] + least_slice <= (setting.target.shared_memory or 0)
    overlaps = staging.depth > 1 or staging.prefetch
    return min(blocks, max(_SWEEP, staging.depth)) if fits and overlaps else 1
