"""A blueprint's sizes as the nest of loops that they cut a matrix product into, and back.

From the outside in, the levels are the splits of K, the blocks, the stages along K, and then the
owners and their tiles. Only on a GPU does a block have several owners.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from convgen._problem.blueprint import Blueprint
from convgen._support.integers import round_up

# The product's loop that each entry of `tile` and `partition` counts along, or None if an entry
# counts something else, such as Winograd's tiles or the positions of one row.
Cuts = tuple[str | None, str | None, str | None]

PLAIN: Cuts = "m", "n", "k"
SWAPPED: Cuts = "n", "m", "k"
ALL_CUTS: tuple[Cuts, ...] = (
    *(PLAIN, SWAPPED, (None, "n", None), ("n", None, None), (None, "batch", None)),
    (None, None, None),
)
# Who multiplies a tile of each kind on a GPU.
OWNERS = {"register": "thread", "cmma": "warp", "mma": "warp", "wgmma": "warpgroup"}


@dataclass(frozen=True)
class Loop:
    """One loop around a product. Its `size` is its step, or for the splits their count."""

    level: str  # "split", "block", "stage", "owner" or "tile"
    dim: str
    size: int
    # On a GPU, what the loop is mapped to: "block" or one of `OWNERS`.
    unit: str = ""
    # The line of the script that made it.
    line: int = field(default=0, compare=False)


class UnevenLoops(Exception):
    """A loop's step is no multiple of that of a loop inside it."""

    def __init__(self, outer: Loop, inner: Loop) -> None:
        self.loop = outer
        super().__init__(
            f"a step of {outer.size} along {outer.dim} is no multiple of the {inner.size} at line "
            f"{inner.line}. Use {round_up(outer.size, inner.size)}"
        )


def loops_of(filled: Blueprint, cuts: Cuts, has_batch: bool, is_gpu: bool) -> list[Loop]:
    """List a filled blueprint's loops, the outermost first."""
    ones, unit = (1, 1, 1), OWNERS[str(filled.tile_kind)] if is_gpu else ""
    tile, partition, owners = filled.tile or ones, filled.partition or ones, filled.stage or ones

    def level(name: str, entries: Sequence[int], *factors: Any, unit: str = "") -> Iterator[Loop]:
        for entry in entries:
            size = tile[entry]
            for factor in factors:
                size *= factor[entry]
            yield from [Loop(name, dim, size, unit)] if (dim := cuts[entry]) else []

    loops = [Loop("split", "k", splits)] if (splits := filled.split_k or 1) > 1 else []
    if filled.partition and any(cuts):
        grid = "block" * is_gpu
        loops += [Loop("block", "batch", 1, grid)] * (has_batch and "batch" not in cuts)
        blocks = level("block", (0, 1), partition, owners, unit=grid)
        loops += [*sorted(blocks, key=lambda loop: loop.dim), *level("stage", [2], partition)]
    if not is_gpu:
        return [*loops, *level("tile", (0, 1, 2))]
    if unit != "thread":
        return [*loops, *level("owner", (0, 1), partition, unit=unit), *level("tile", (2, 0, 1))]
    # A thread's tiles are a whole stage of threads apart.
    loops += level("tile", (2, 0, 1), owners) if filled.partition else ()
    return [*loops, *level("owner", (0, 1), unit=unit)]


def uncut(filled: Blueprint, cuts: Cuts) -> dict[str, Any]:
    """Return the fields that no loop says. In `tile` and `partition`, 0 stands for a loop's."""
    said = ("stage", "split_k") if (filled.split_k or 1) > 1 else ("stage",)
    fields = {name: value for name, value in filled._given().items() if name not in said}
    for name in {"tile", "partition"} & fields.keys():
        fields[name] = tuple(0 if dim else n for dim, n in zip(cuts, fields[name], strict=True))
    return {name: value for name, value in fields.items() if value != (0, 0, 0)}


def sizes_of(
    loops: Sequence[Loop], cuts: Cuts, extents: dict[str, int], is_gpu: bool
) -> dict[str, tuple[int, ...]]:
    """Return the `tile`, `partition` and `stage` of a whole nest, with 0 for what it does not cut.

    A loop that is left out takes a single step, over all that is left of the `extents`.
    """
    found = {(loop.level, loop.dim): loop for loop in loops}
    is_interleaved = any(loop.unit == "thread" for loop in loops)
    inner = ("tile", "owner") if is_interleaved else ("owner", "tile")
    entries = []
    for dim in cuts:
        if not dim:
            entries.append((0, 0, 0))
            continue
        nest = [found.get((name, dim)) for name in ("stage" if dim == "k" else "block", *inner)]
        present = list(filter(None, nest))
        for outer, within in pairwise(present):
            if outer.size % within.size:
                raise UnevenLoops(outer, within)
        steps = [round_up(extents[dim], present[0].size if present else 1)]
        for loop in nest:
            steps.append(loop.size if loop else steps[-1])
        _, block, middle, tile = steps
        tile = 1 if dim == "k" and not (is_gpu or nest[-1]) else tile  # A CPU need not unroll K.
        counts = block // middle, middle // tile
        entries.append((tile, *(counts if is_interleaved else counts[::-1])))
    tiles, partition, stage = zip(*entries, strict=True)
    if not any(loop.level in ("block", "stage") for loop in loops):
        return {"tile": tiles}
    return {"tile": tiles, "partition": partition} | ({"stage": stage} if is_gpu else {})
