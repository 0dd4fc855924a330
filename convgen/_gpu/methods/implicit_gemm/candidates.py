"""Complete blueprints for register tiles that keep what was given, the most promising first."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convgen._blueprint import Blueprint, Triple
from convgen._core.integers import ceil_div, power_below
from convgen._gpu.access import VECTOR_BYTES
from convgen._gpu.instructions import copy_of
from convgen._gpu.launch import CORES
from convgen._gpu.matrix import Dim, Orders
from convgen._target import Target
from convgen._target.gpu import WARP, has_tma

# With fewer threads on a core, their loads' latency shows.
_BUSY_THREADS = 192
# A larger workgroup shares little more, and waits longer at its barriers.
_MAX_THREADS = 256
# In multiply-adds, what it costs to bring an element from shared memory, and from global memory.
_SHARED_COST, _GLOBAL_COST = 3, 24
# A thread's sums and its prefetched operands. More would leave a core too few threads.
_SUM_BYTES, _FETCH_BYTES = 256, 128
# The depth of a block. A shallower one meets barriers too often, and a deeper one gains nothing.
_LEAST_K_BYTES, _GREATEST_K = 64, 64


@dataclass(frozen=True)
class Shape:
    """This is all that the ranking of blocks knows of a contraction."""

    batch: int
    extents: Triple
    orders: Orders
    itemsize: int
    # What a block is rounded up to: the extent, or for TMA that of the innermost axis.
    inner: Triple
    # How many loads a vector of each operand takes.
    loads: tuple[int, int]


def overlay(guess: Blueprint, given: Blueprint, target: Target) -> Blueprint:
    """Put the given fields on top of `guess`, and add the fields that are never in doubt."""
    usual = Blueprint(partition_buffering="single", persistent=has_tma(target.model))
    spent = {"tile_size": None, "preset_name": None, "method": "implicit_gemm"}
    return Blueprint._from_fields(usual._given() | guess._given() | given._given() | spent)


def with_algorithm(given: Blueprint, simple: str, fillers: int) -> Blueprint:
    """Fill in `algorithm` and `fillers`, each of which decides what the other may be."""
    algorithm = given.algorithm or ("specialized_sync_cyclic" if given.fillers else simple)
    count = (given.fillers or fillers) if algorithm.startswith("specialized") else 0
    return replace(given, algorithm=algorithm, fillers=count)


def squarest(threads: int) -> Triple:
    n = power_below(math.isqrt(max(threads, 1)))
    return power_below(threads) // n, n, 1


def candidates(given: Blueprint, shape: Shape, target: Target) -> Iterator[Iterator[Blueprint]]:
    """Yield, for each block from the best down, the pipelines that it could have."""
    tile = given.tile or _tile(shape, given.tile_size)

    def rank(block: tuple[tuple[int, int], Triple]) -> tuple[float, ...]:
        sides = [tile[dim] * block[0][dim] * block[1][dim] for dim in (Dim.M, Dim.N)]
        return (
            _hopeless(given, shape, tile, sides, math.prod(block[1]), target),
            _cost(shape, tile, *block, given.tile_size),
            math.prod(sides),
        )

    ranked = sorted(_blocks(given, shape, tile, target), key=rank)
    for partition, stage in ranked:
        yield _pipelines(given, shape, tile, partition, stage, target)


def _tile(shape: Shape, lean: str | None) -> Triple:
    """Choose a tile with a vector along each side that some matrix is dense on."""
    width, orders = VECTOR_BYTES // shape.itemsize, shape.orders
    tile, free = [width] * 3, orders.out[0]
    least = width if free in (orders.lhs[1], orders.rhs[1]) else 1
    wanted = {"min": 1, None: width, "max": 2 * width}[lean]
    tile[free] = max(least, min(wanted, power_below(2 * shape.extents[free] - 1)))
    return tile[0], tile[1], tile[2]


def _blocks(
    given: Blueprint, shape: Shape, tile: Triple, target: Target
) -> Iterator[tuple[tuple[int, int], Triple]]:
    """List each choice of a partition's M and N, with a stage."""
    most = power_below(min(target.max_threads or 1, _MAX_THREADS))
    powers = [1 << power for power in range(most.bit_length())]
    stages = [(m, n, 1) for m, n in itertools.product(powers, powers) if m * n <= most]
    tiles = _SUM_BYTES // (tile[0] * tile[1] * shape.itemsize)
    if given.tile_size == "min":
        tiles = 1
    counts = itertools.product((1, 2, 4), repeat=2)
    partitions = [(m, n) for m, n in counts if m * n <= max(tiles, 1)]
    return itertools.product(
        [given.partition[:2]] if given.partition else partitions,
        [given.stage] if given.stage else stages,
    )


def _hopeless(
    given: Blueprint, shape: Shape, tile: Triple, sides: list[int], threads: int, target: Target
) -> bool:
    """Say whether a block of these M and N is sure to break a rule. The planner tries few."""
    k = tile[Dim.K] * (given.partition[Dim.K] if given.partition else 1)
    ring, least_slice = (given.depth or 1) * sum(sides) * k, threads * tile[shape.orders.out[1]]
    settled = with_algorithm(given, "simple_sync_cyclic", _fillers(threads))
    by_warps = settled.fillers or copy_of(settled.algorithm) == "tma"
    return (
        max(ring, least_slice) * shape.itemsize > (target.shared_memory or 0)
        or threads + WARP * (settled.fillers or 0) > (target.max_threads or 0)
        or bool(by_warps and threads % WARP)
    )


def _fillers(threads: int) -> int:
    return max(1, threads // 128)


def _cost(
    shape: Shape, tile: Triple, partition: tuple[int, int], stage: Triple, lean: str | None
) -> float:
    """Estimate the time that the busiest core takes for one step along K."""
    own_m, own_n = tile[0] * partition[0], tile[1] * partition[1]
    m, n, threads = own_m * stage[0], own_n * stage[1], stage[0] * stage[1]
    if any(
        side > max(2 * whole - 1, WARP) for side, whole in zip((m, n), shape.extents, strict=False)
    ):
        return math.inf
    blocks = shape.batch * ceil_div(shape.extents[0], m) * ceil_div(shape.extents[1], n)
    # A warp costs the same however few of its threads there are.
    loads = _SHARED_COST * (own_m + own_n) + _GLOBAL_COST * (m + n) / threads
    work = max(threads, WARP) * (own_m * own_n + loads)
    if lean == "max":
        return blocks * work
    # The last wave of blocks leaves some cores idle.
    return max(blocks / CORES + 0.25, 1, _BUSY_THREADS / max(threads, WARP)) * work


def _pipelines(
    given: Blueprint,
    shape: Shape,
    tile: Triple,
    partition: tuple[int, int],
    stage: Triple,
    target: Target,
) -> Iterator[Blueprint]:
    """Yield one block's depths along K and its rings, each smaller than the last."""
    m, n = (tile[dim] * partition[dim] * stage[dim] for dim in (Dim.M, Dim.N))
    threads, k = stage[0] * stage[1], shape.extents[Dim.K]
    # Rows along K must be regrouped into tiles and swizzled. Rows along M or N are ideal as is.
    regroup = Dim.K in (shape.orders.lhs[1], shape.orders.rhs[1])
    simple = "simple_sync_cyclic" if regroup else "simple_sync_strided"
    given = with_algorithm(given, simple, _fillers(threads))
    copy = copy_of(given.algorithm)
    swizzled = (regroup or given.algorithm != simple) and copy != "tma"
    wanted = max(_FETCH_BYTES // 2 * threads // (m + n), _LEAST_K_BYTES) // shape.itemsize
    deepest = power_below(min(wanted, _GREATEST_K, 2 * k - 1) // tile[2])
    counts = [deepest >> halvings for halvings in range(deepest.bit_length())]
    blocks = shape.batch * ceil_div(shape.extents[0], m) * ceil_div(shape.extents[1], n)
    for count in [given.partition[2]] if given.partition else (*counts, 2, 4, 8):
        block_k = count * tile[2]
        walks = k > block_k or blocks >= 16 * CORES
        light = (m + n) * block_k * shape.itemsize <= _FETCH_BYTES * threads
        whole_rows = all(side * block_k * shape.itemsize % 128 == 0 for side in (m, n))
        for depth in (3, 2, 1)[copy == "sync" :] if walks else (1,):
            guess = Blueprint(
                tile=tile,
                partition=(*partition, count),
                stage=stage,
                swizzle="b128" if swizzled and whole_rows else "none",
                depth=depth,
                prefetch=walks and light and not given.fillers and copy == "sync",
            )
            yield overlay(guess, given, target)
