"""Cuts a long reduction: into splits for separate workgroups, and into blocks within a thread."""

from convgen._core.contraction import Contraction
from convgen._core.integers import ceil_div, power_below
from convgen._core.split_k import MAX_PARTIAL_BYTES, has_fixed_order
from convgen._core.view import extent
from convgen._gpu.instructions import Instruction
from convgen._gpu.launch import CORES
from convgen._problem import Problem
from convgen._problem.dtypes import itemsize

_MAX_INFERRED = 64
_ROWS_PER_SPLIT = 2048
# Every split starts on a multiple of this, and so on a whole vector.
GRAIN = 32

# A running sum of equal terms drifts by up to 2.2e-8 a term in f32, and 4.2e-17 in f64. It is
# carried into a total after this many, which leaves half of the promised error to the rest.
_CHAIN_TERMS = {"f32": 256, "f64": 1024}
# A tensor core truncates its sum once for every 16 terms, which loses up to 6e-8 each time.
_TRUNCATED_TERMS = 4096
# Of f8 products it keeps some 14 bits, so those are moved on after every few instructions.
_F8_TERMS = 128


def infer_splits(problem: Problem, contraction: Contraction) -> int:
    results, k = extent(contraction.batch + contraction.m + contraction.n), extent(contraction.k)
    if problem._is_weight_gradient:
        wanted = k // _ROWS_PER_SPLIT
    elif has_fixed_order(problem) or k < _ROWS_PER_SPLIT:
        wanted = 1
    else:  # until each core has a block of 64 × 64, while a split still outweighs its stores
        wanted = min(CORES * 64 * 64 // results, k // 512)
    splits = power_below(min(wanted, _MAX_INFERRED))
    largest = problem.result.size if problem._extents else results
    while splits > 1 and splits * largest * itemsize(problem.accumulator) > MAX_PARTIAL_BYTES:
        splits //= 2
    return splits


def chain_terms(problem: Problem, tensor_cores: Instruction | None = None) -> int | None:
    """Return the most terms that are summed before a carry. Integers need none."""
    if not tensor_cores or problem.accumulator != "f32":
        return _CHAIN_TERMS.get(problem.accumulator)
    if tensor_cores.itemsize == 1:
        return _F8_TERMS
    coarse = problem.precision == "tf32" or problem.out_dtype not in ("f32", "i32")
    return _TRUNCATED_TERMS * (8 if coarse else 1)


def iterations(steps: int, chain: int) -> int:
    """Count a sum's steps, and the iterations that each carry adds to them."""
    return steps + (2 * ceil_div(steps, chain) if chain else 0)


def chain(steps: int, terms: int, most_terms: int | None) -> int:
    """Count the steps of `terms` each that are summed before a carry, or 0 if none is needed."""
    most = max(most_terms // terms, 1) if most_terms else steps
    return most if steps > most else 0
