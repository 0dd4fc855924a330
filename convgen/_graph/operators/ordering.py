"""Argmax and top-k along an axis, on integer keys that order floats and NaN alike."""

from collections.abc import Sequence

from convgen._graph.builder import Builder, loop
from convgen._graph.graph import Sweep
from convgen._graph.operators.reductions import (
    BLOCK_ELEMENTS,
    in_blocks,
    is_long,
    last,
    row_of,
    without,
)
from convgen._graph.tensor import GraphTensor, inverse
from convgen._graph.terms import Term, as_term, located, positions, take
from convgen._problem.dtypes import bits, is_float
from convgen._problem.formula import Size

# A long row is cut into blocks that threads sort apart, of so many elements for each of the k kept.
# With fewer, filling the blocks' heaps takes longer than one thread would for the whole row.
_BLOCK_PER_KEPT = 1024


def keys(b: Builder, x: Term | GraphTensor) -> Term:
    """Return signed integers that sort as the elements do, with NaN as the greatest."""
    if is_float(x.dtype):
        return b.term("ordinal(x)", x=x)
    width = max(bits(x.dtype), 32)
    top_bit = -(2 ** (width - 1)) * (x.dtype == f"u{width}")
    return b.term(f"i{width}(x) ^ top_bit", x=x, top_bit=top_bit)


def argmax(
    b: Builder, x: GraphTensor, axis: int, least: bool = False, latest: bool = False
) -> GraphTensor:
    """Return the position of the greatest or `least` element, keeping the axis with length 1.

    A NaN beats every number. Of equal elements the first wins, or the last if `latest`.
    """
    b.sizes.require(x.shape[axis] - 1, "an axis that is not empty")
    source = b.term(("-x" if is_float(x.dtype) else "~x") if least else "x", x=x)
    sign = "-" * latest
    index = b.term(f"{sign}at", at=positions(x.shape, axis))
    out = b.empty([1 if a == axis else n for a, n in enumerate(x.shape)], "i64", x.order)
    ranked = last(keys(b, source), axis)
    b.combine(without(out, [axis]), "maximum", ranked, f"{sign}y", index=last(index, axis))
    return out


def top_k(
    b: Builder, x: GraphTensor, axis: int, k: Size, least: bool = False
) -> tuple[GraphTensor, GraphTensor]:
    """Return the k greatest or `least` elements along an axis in order, and their positions."""
    b.sizes.require(x.shape[axis] - k, "an axis of at least k elements")
    shape = [k if a == axis else n for a, n in enumerate(x.shape)]
    if 0 in shape:
        return b.empty(shape, x.dtype), b.empty(shape, "i64")
    ranked = last(b.term("~key" if least else "key", key=keys(b, x)), axis)
    index, end = positions(ranked.shape, x.rank - 1).broadcast(ranked.shape), x.rank - 1
    block = max(BLOCK_ELEMENTS, _BLOCK_PER_KEPT * k) if isinstance(k, int) else 0
    if block and is_long(b, ranked, end, block):
        (cut, counts), (cut_index, _) = in_blocks(b, ranked, block), in_blocks(b, index, block)
        joined = (*ranked.shape[:-1], cut.shape[-2] * k)
        ranked, index = (
            as_term(b.reshape(t, joined)) for t in _sorted(b, cut, cut_index, k, counts)
        )
    # A heap cannot be empty, so a k that may be 0 gets a spare entry.
    best = _sorted(b, ranked, index, k + (not isinstance(k, int)))[1].sliced(end, 0, k)
    found = as_term(best.permuted(inverse([*(a for a in range(x.rank) if a != axis), axis])))
    values = take(x, [found if a == axis else a for a in range(x.rank)], shape)
    return b.stored(values, x.order), b.stored(found.cast("i64"), x.order)


def _sorted(
    b: Builder, ranked: Term, index: Term, k: Size, counts: Sequence[Term] = ()
) -> list[GraphTensor]:
    """Return the k greatest keys of each row, and their indices."""
    dtype, rows = max(ranked.dtype, index.dtype), ranked.shape[:-1]
    pairs = b.empty((2, *rows, k), dtype)
    heaps = located(pairs, [None, *range(len(rows)), None], ranked.shape)
    lengths = tuple(count.broadcast(ranked.shape).tree for count in counts)
    sweep = Sweep("sort", "", (index.cast(dtype).tree,), lengths)
    b.add(pairs, loop(heaps, ranked.cast(dtype).tree, sweep=sweep))
    return [row_of(pairs, part) for part in (0, 1)]
