"""The script for a GPU: tile by stage, partition and tile, then map to workgroups and threads."""

from collections.abc import Sequence
from functools import partial

from iree.compiler import ir

from convgen._gpu.matrix import Dim
from convgen._gpu.methods.depthwise.kernel import DepthwiseKernel
from convgen._gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._gpu.methods.implicit_gemm.stage import Staging
from convgen._gpu.methods.implicit_gemm.warp_tiles import WarpTiles
from convgen._gpu.planner import GpuPlan
from convgen._ir.build import i64_array, integer_type
from convgen._mlir import script as scripts
from convgen._mlir.script import Handle

# A step of this many multiply-adds or fewer is unrolled whole. A longer one would outgrow the
# instruction cache, so it loops over its panels.
_UNROLLED = 1024
# With this many bytes of sums, ptxas spills if it can overlap the loads of two tiles along K.
_CROWDED_BYTES = 512


def script(plan: GpuPlan) -> str:
    return scripts.script("gpu", partial(_schedule, plan))


def _schedule(plan: GpuPlan, payload: Handle) -> None:
    for name, kernel in plan.kernels.items():
        function, launch = payload.match("func.func", sym_name=name), kernel.launch
        by_warps = isinstance(kernel, GemmKernel) and isinstance(kernel.staging, WarpTiles)
        if isinstance(kernel, GemmKernel):
            _implicit_gemm(kernel, function)
        elif isinstance(kernel, DepthwiseKernel):
            _depthwise(kernel, function)
        if launch.shared_bytes:
            function.match("memref.alloc").annotate("shared_width", launch.shared_width)
        if plan.header.target.kind == "cuda":
            # Unless told how many resident workgroups will do, ptxas spills to fit in another.
            resident = ir.IntegerAttr.get(integer_type(32), launch.resident or 1)
            function.annotate("nvvm.minctasm", resident)
        function.include("map_to_workgroups")
        if not by_warps:
            function.apply(
                "iree.map_nested_forall_to_gpu_threads",
                results=0,
                workgroup_dims=i64_array([launch.threads, 1, 1]),
                subgroup_size=0,  # any
                sync_after_distribution=ir.BoolAttr.get(False),
            )
        function.include("simplify")


def _implicit_gemm(kernel: GemmKernel, function: Handle) -> None:
    if isinstance(kernel.staging, WarpTiles):
        _warp_tiles(kernel.staging, function)
    else:
        _thread_tiles(kernel.staging, function)
    function.match(role="sums").annotate("owner_axes", 2)
    function.match(role="iterator").annotate("owner_axes", 0)
    stages = {ring.name: ring.stage for ring in kernel.rings} | {"out": kernel.output.slice}
    for name, stage in stages.items():
        if stage.swizzle.span:
            function.match(stage=name).annotate("swizzle", stage.swizzle.name)


def _warp_tiles(staging: WarpTiles, function: Handle) -> None:
    unit, owners = staging.instruction, list(staging.owners[:2])
    plain = "cooperative" if staging.target.kind == "vulkan" else "wmma"
    mark = {
        "unit": plain if unit.kind == "cmma" else unit.kind,
        "shape": list(unit.shape),
        "dtypes": list(unit.dtypes),
        "threads": unit.threads,
    } | ({"double": True} if staging.buffering == "double" else {})
    owner = "warpgroup" if unit.kind == "wgmma" else "warp"
    _distribute(function.match(role="move"), owners, owner)[1].annotate("fragments", mark)
    partition, loop = _distribute(function.match(role="multiply"), owners, owner)
    loop.annotate("fragments", mark)

    order = Dim.K, Dim.M, Dim.N
    _, loops = partition.tile_serial([0, 0, *(staging.tile[dim] for dim in order)])
    _unroll(loops, [staging.partition[dim] for dim in order])


def _thread_tiles(staging: Staging, function: Handle) -> None:
    owners = [axis.extent for axis in staging.sum_axes[:2]]
    _distribute(function.match(role="move"), owners)[0].annotate("register_tile", "single")
    partition, _ = _distribute(function.match(role="multiply"), owners)

    counts, rolled = [axis.extent for axis in staging.product_axes[2:6]], _rolled_loops(staging)
    tile_m, tile_n, tile_k = staging.tile
    tile, loops = partition.tile_serial([0, 0, 1, 1, 1, 1, tile_k, tile_m, tile_n])
    tile.annotate("register_tile", staging.buffering)
    _unroll(loops[rolled:], counts[rolled:])


def _unroll(loops: Sequence[Handle], counts: Sequence[int]) -> None:
    for loop, count in reversed(list(zip(loops, counts, strict=False))):
        if count > 1:
            loop.unroll(count)


def _rolled_loops(staging: Staging) -> int:
    """How many of a partition's two loops along K stay loops."""
    per_panel = staging.axes[Dim.K][1]
    wanted = int(staging.accumulators * staging.block(Dim.K) > _UNROLLED)
    if staging.accumulators * staging.itemsize >= _CROWDED_BYTES:
        wanted = 2
    if staging.buffering == "double" and staging.partition[Dim.N] == 1:
        return min(wanted, int(per_panel.extent > 1))  # the body must hold two fragments
    return wanted


def _depthwise(kernel: DepthwiseKernel, function: Handle) -> None:
    patch, _ = _distribute(function.match("linalg.generic"), [kernel.launch.threads])
    patch.annotate("register_tile", "single")
    function.match(role="patch").annotate("owner_axes", 1)


def _distribute(ops: Handle, owners: list[int], owner: str = "thread") -> tuple[Handle, Handle]:
    """One owner for each point of the ops' first axes, the last of which varies fastest."""
    dimensions = reversed(range(len(owners)))
    mapping = [ir.Attribute.parse(f"#gpu.{owner}<linear_dim_{each}>") for each in dimensions]
    return ops.tile_parallel([], static_num_threads=i64_array(owners), mapping=mapping)
