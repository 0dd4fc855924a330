"""The script for a GPU: tile by stage, partition and tile, then map to workgroups and threads."""

from functools import partial

from iree.compiler import ir

from convgen._ir.build import i64_array
from convgen._plan.gpu import Depthwise, ImplicitGemm, Plan
from convgen._plan.gpu.matrix import Dim
from convgen._plan.view import extent
from convgen._transform import script as scripts
from convgen._transform.script import Handle

# A step of this many multiply-adds or fewer is unrolled whole. A longer one would outgrow the
# instruction cache, so it loops over its panels.
_UNROLLED = 1024


def script(plan: Plan) -> str:
    return scripts.script("gpu", partial(_schedule, plan))


def _schedule(plan: Plan, payload: Handle) -> None:
    for name, kernel in plan.kernels.items():
        function = payload.match("func.func", sym_name=name)
        if isinstance(kernel, ImplicitGemm):
            _implicit_gemm(kernel, function)
        elif isinstance(kernel, Depthwise):
            _depthwise(kernel, function)
        if kernel.launch.shared_bytes:
            function.match("memref.alloc").annotate("shared_width", kernel.launch.shared_width)
        function.include("map_to_workgroups")
        function.apply(
            "iree.map_nested_forall_to_gpu_threads",
            results=0,
            workgroup_dims=i64_array([kernel.launch.threads, 1, 1]),
            subgroup_size=0,  # any
            sync_after_distribution=ir.BoolAttr.get(False),
        )
        function.include("simplify")


def _implicit_gemm(kernel: ImplicitGemm, function: Handle) -> None:
    staging = kernel.staging
    owners = [axis.extent for axis in staging.sum_axes[:2]]
    _distribute(function.match(role="move"), owners).annotate("register_tile", "single")
    partition = _distribute(function.match(role="multiply"), owners)

    counts = [axis.extent for axis in staging.product_axes[2:6]]
    tile_m, tile_n, tile_k = staging.tile
    tile, loops = partition.tile_serial([0, 0, 1, 1, 1, 1, tile_k, tile_m, tile_n])
    tile.annotate("register_tile", staging.buffering)
    short = staging.accumulators * staging.block(Dim.K) <= _UNROLLED
    lone_fragment = staging.buffering == "double" and extent(staging.product_axes[3:5]) == 1
    rolled = 0 if short or lone_fragment else 1
    for loop, count in reversed(list(zip(loops, counts, strict=False))[rolled:]):
        if count > 1:
            loop.unroll(count)

    function.match(role="sums").annotate("owner_axes", len(owners))
    for ring in kernel.rings:
        if ring.stage.swizzle:
            function.match(stage=ring.name).annotate("swizzle", ring.stage.swizzle)


def _depthwise(kernel: Depthwise, function: Handle) -> None:
    patch = _distribute(function.match("linalg.generic"), [kernel.launch.threads])
    patch.annotate("register_tile", "single")
    function.match(role="patch").annotate("owner_axes", 1)


def _distribute(ops: Handle, owners: list[int]) -> Handle:
    """One thread for each point of the ops' first axes, the last of which varies fastest."""
    dimensions = reversed(range(len(owners)))
    mapping = [ir.Attribute.parse(f"#gpu.thread<linear_dim_{each}>") for each in dimensions]
    return ops.tile_parallel([], static_num_threads=i64_array(owners), mapping=mapping)[0]
