"""Cuts a long reduction: into splits for separate workgroups, and into blocks within a thread."""

import math

from convgen._plan.contraction import Contraction
from convgen._plan.gpu.candidates import CORES, power_below
from convgen._plan.view import ceil_div, extent, round_up
from convgen._problem import Conv, Problem
from convgen._problem.dtypes import itemsize

_MAX_INFERRED = 64
_MAX_PARTIAL_BYTES = 128 * 2**20
_ROWS_PER_SPLIT = 2048
# Every split starts on a multiple of this, and so on a whole vector.
_GRAIN = 32

# A running f32 sum of equal terms drifts by up to 2e-8 a term. Longer sums restart in blocks, each
# of which costs a pass over the results.
_LONGEST_CHAIN, _BLOCK_TERMS = 2048, 1024


def is_weight_gradient(problem: Problem) -> bool:
    return isinstance(problem, Conv) and problem.op == "backward_weight"


def infer_splits(problem: Problem, contraction: Contraction) -> int:
    results, k = extent(contraction.batch + contraction.m + contraction.n), extent(contraction.k)
    if is_weight_gradient(problem):
        wanted = k // _ROWS_PER_SPLIT
    elif problem.strict or k < _ROWS_PER_SPLIT:
        wanted = 1
    else:  # until each core has a block of 64 × 64, while a split still outweighs its stores
        wanted = min(CORES * 64 * 64 // results, k // 512)
    splits = power_below(min(wanted, _MAX_INFERRED))
    while splits > 1 and splits * results * itemsize(problem.accumulator) > _MAX_PARTIAL_BYTES:
        splits //= 2
    return splits


def interval(terms: int, splits: int) -> int:
    """How many terms each split covers."""
    return terms if splits == 1 else round_up(ceil_div(terms, splits), _GRAIN)


def chain(terms: int, grain: int) -> int:
    """How many of `terms` are summed in one run, as a multiple of `grain`."""
    if terms > _LONGEST_CHAIN:
        terms = ceil_div(terms, ceil_div(terms, max(_BLOCK_TERMS, math.isqrt(terms))))
    return round_up(terms, grain)
