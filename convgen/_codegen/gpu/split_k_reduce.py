"""The kernel that adds up the splits, applies the epilogue and writes the result.

With no splits it writes the epilogue of zero, which is all that an empty reduction needs.
"""

from dataclasses import dataclass

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Axes, Axis, blocked, extent, size_of
from convgen._codegen.gpu.access import VECTOR_BYTES, lanes_of
from convgen._codegen.gpu.launch import (
    PARTIALS,
    EpilogueAccess,
    KernelPlan,
    Launch,
    Setting,
    partials,
)
from convgen._codegen.gpu.matrix import Order, VectorMatrix, axes_along, matrix
from convgen._support.integers import ceil_div, power_below, round_up

_THREADS = 256
# The splits that a thread loads before it adds any.
IN_FLIGHT = 8
# The fewest threads that lie side by side along the result. Their vectors fill a cache line.
_ABREAST = 8


@dataclass(frozen=True)
class SplitKReduceKernel(KernelPlan):
    """A kernel with `lanes` threads for each vector of the result, which share its splits.

    Problems with more splits have fewer results, so more lanes keep the thread count up.
    """

    name = "split_k_reduce"

    vectors: Axes
    splits: int
    lanes: int
    partials: VectorMatrix | None
    out: VectorMatrix


def destination(
    setting: Setting, contraction: Contraction, order: Order, width: int, splits: int = 1
) -> tuple[VectorMatrix, EpilogueAccess]:
    """Plan the stores to the result or, with splits, to the partial sums.

    The partial sums' outermost batch axis is the split.
    """
    major, minor = (axes_along(contraction, dim) for dim in order)
    if splits == 1:
        views = contraction.out, *contraction.broadcasts
        out = matrix(views, setting.specs, contraction.batch, major, minor, width, store=True)
        return out, setting.epilogue(*out.accesses)
    split = Axis("split", splits)
    batch = (split, *contraction.batch)
    specs = {PARTIALS: setting.workspace(PARTIALS, size_of(batch + major + minor))}
    out = matrix(
        [partials(contraction, order, split)], specs, batch, major, minor, width, store=True
    )
    return out, EpilogueAccess(out.accesses[0])


def plan_split_k_reduce(
    setting: Setting, contraction: Contraction, order: Order, splits: int
) -> SplitKReduceKernel:
    width = max(setting.widest, 0 if splits else lanes_of(setting.problem.out_dtype))
    out, epilogue = destination(setting, contraction, order, width)
    source = destination(setting, contraction, order, width, splits)[0] if splits else None
    vectors = (
        Axis("batch", size_of(out.batch)),
        blocked("major", out.major, 1),
        blocked("minor", out.minor, width),
    )
    threads = setting.workgroup_size(_THREADS)
    can_exchange = threads * VECTOR_BYTES <= (setting.target.shared_memory or 0)
    wanted = power_below(2 * ceil_div(splits, IN_FLIGHT) - 1) if splits and can_exchange else 1
    lanes = min(wanted, max(threads // _ABREAST, 1))
    launch = Launch(
        source.accesses if source else (),
        epilogue,
        threads,
        vectors,
        extent=round_up(extent(vectors), threads) * width,
        shared_bytes=threads * VECTOR_BYTES * (lanes > 1),
        shared_width=setting.widest,
        per_workgroup=threads // lanes,
    )
    return SplitKReduceKernel(launch, vectors, splits, lanes, source, out)
