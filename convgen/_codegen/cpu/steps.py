"""What every CPU method plans: steps, each a grid of items that any thread may run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from convgen._codegen.core.borders import BorderFold
from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.search_space import WinogradTiles
from convgen._codegen.core.split_k import split_length
from convgen._codegen.core.view import Affine, Axes, Axis, blocked, extent
from convgen._codegen.cpu.arithmetic import DotInstruction
from convgen._codegen.cpu.machine import Machine
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint, Triple
from convgen._problem.formula import Size, largest
from convgen._support.integers import ceil_div, round_up


class Choice(NamedTuple):
    """The values of the blueprint fields that apply to a CPU method."""

    tile: Triple
    partition: Triple
    split_k: int
    winograd: tuple[int, ...] | None = None
    tile_kind: str = "register"
    # Not a blueprint field: the splits that a call of a dynamic size has beyond `split_k`.
    more_splits: Size = 0

    @classmethod
    def of(cls, filled: Blueprint) -> "Choice":
        return cls(*(getattr(filled, name) for name in cls._fields[:-1]))

    def as_blueprint(self, method: str) -> Blueprint:
        given: dict[str, Any] = dict(zip(self._fields[:-1], self, strict=False))
        return Blueprint(method=method, **given)

    @property
    def splits(self) -> Size:
        return self.split_k + self.more_splits

    @property
    def block(self) -> Triple:
        (rows, width, unroll), (down, across, deep) = self.tile, self.partition
        return rows * down, width * across, unroll * deep


@dataclass(frozen=True)
class Tiling:
    """The loops of a step's linalg op, grouped by what the schedule makes of them."""

    tiles: Axes  # parallel loops over register tiles
    registers: Axes  # the accumulators of one tile; the last is the vector lanes
    reductions: Axes  # loops that carry the accumulators
    window: Axes = ()  # reductions that are written out, so that loads are shared between them
    unroll: int = 1  # of the innermost reduction loop
    # With a dot instruction the operands are words, and `window` runs over a word's elements.
    dot: DotInstruction | None = None

    @property
    def axes(self) -> Axes:
        return self.tiles + self.registers + self.reductions + self.window

    @property
    def column(self) -> Affine:
        """Return the column within a tile whose registers are (row, vector, lane)."""
        _, vector, lane = self.registers
        return vector.index * lane.extent + lane.index


@dataclass(frozen=True)
class Step(ABC):
    """A grid of independent items, which any thread may run.

    A step that reads packed weights has a field `packed`: the step that packs them.
    """

    machine: Machine

    # Whether neighbouring steps of this kind take turns item by item, rather than run one by one.
    # Phases of a data gradient that are bound by memory then read and write each line once.
    interleaves: ClassVar[bool] = False

    @property
    @abstractmethod
    def grid(self) -> Axes:
        """Return the axes that count items. A thread takes neighbours along the last in turn."""

    @property
    @abstractmethod
    def cycles(self) -> float:
        """Return the estimated work of all items together."""

    @property
    def cuts(self) -> Sequence[tuple[int, int]]:
        """Return (extent, block size) for each axis of the grid whose last block may be short."""
        return ()

    def efficiency(self, cores: int) -> float:
        """Estimate the share of their time that `cores` cores are busy. Ragged items run last."""
        items, whole, work = self._loads
        turns = ceil_div(whole, cores)
        if items == whole:
            return items / (turns * cores)
        ragged = (work - whole) / (items - whole)
        left = items - whole - (turns * cores - whole) * int(1 / ragged)
        return min(1, work / cores / (turns + max(0, ceil_div(left, cores)) * ragged))

    @cached_property
    def _loads(self) -> tuple[int, int, float]:
        """Count all items and the whole ones, and give the total work in units of a whole item."""
        items = whole = extent(self.grid)
        work = float(items)
        for total, block in self.cuts:
            if total > block:
                count = ceil_div(total, block)
                whole, work = whole // count * (total // block), work * total / block / count
        return items, whole, work

    @property
    def stages(self) -> dict[str, int]:
        """Return how many elements of scratch memory an item needs, by name."""
        return {}

    @property
    def tiling(self) -> Tiling | None:
        """Return the loops of the step's multiply, or None if it multiplies nothing."""
        return None

    @property
    def name(self) -> str:
        """Return what `explain` calls the step: the words of its class's name."""
        return re.sub(r"(?<=.)([A-Z])", r" \1", type(self).__name__.removesuffix("Step")).lower()

    @property
    def vector_axis(self) -> tuple[int, int] | None:
        """Return the extent that a multiply's vectors run along, and its tile's side there."""
        return None

    @property
    def useful_share(self) -> float:
        """Return the share of a multiply's products that reach the result."""
        length, side = self.vector_axis or (0, 1)
        return length / round_up(length, side) if length else 1.0

    @property
    def winograd_tiles(self) -> WinogradTiles | None:
        """Describe the matrix products of a Winograd step. Other steps return None."""
        return None

    @property
    def stores_whole_lines(self) -> bool:
        """Say whether the stores to a cache line of the result follow one another at once."""
        return self.machine.lanes == self.machine.line

    @cached_property
    def stage_offsets(self) -> dict[str, int]:
        """Return the byte at which each stage starts, and as "end" the size of them all."""
        offsets, end = {}, 0
        for name, size in self.stages.items():
            offsets[name] = end
            end += round_up(size, self.machine.line) * self.machine.itemsize
        return offsets | {"end": end}


@dataclass(frozen=True)
class PackWeights(Step):
    """A step that rewrites the weights into the workspace "packed". `bind` runs it ahead."""

    start: int  # of its part of the workspace, in elements

    interleaves = True

    @property
    @abstractmethod
    def size(self) -> int: ...


@dataclass(frozen=True)
class BlockedStep(Step):
    """A step that cuts a matrix product into cache blocks, and its K into splits."""

    choice: Choice

    @property
    @abstractmethod
    def contraction(self) -> Contraction: ...

    @cached_property
    def shape(self) -> Triple:
        return self.contraction.shape

    @cached_property
    def interval(self) -> int:
        """Return how much of K one split covers."""
        return int(split_length(self.shape[2], self.choice.split_k))

    @cached_property
    def block(self) -> Triple:
        """Return the choice's block, cut down to what one split of the product can fill."""
        (m, n, _), (rows, width, _) = self.shape, self.choice.tile
        most = round_up(m, rows), round_up(n, width), max(1, self.interval)
        block_m, block_n, block_k = map(min, self.choice.block, most)
        return block_m, block_n, block_k

    @cached_property
    def groups_adjoin(self) -> bool:
        """Say whether the batch is a convolution's groups, which lie side by side in each pixel."""
        c = self.contraction
        slides = any(axis.name == "image" for axis in c.m) and extent(c.batch) > 1
        return slides and c.lhs.stride(c.batch[-1]) == c.k[-1].extent

    def grid_of(self, outer: Axis, inner: Axis) -> Axes:
        """Order the items. Groups that adjoin come last, so that each line is fetched only once."""
        split, batch = Axis("split", self.choice.splits), self.contraction.batch
        return (
            (split, outer, inner, *batch) if self.groups_adjoin else (split, *batch, outer, inner)
        )

    @property
    def cuts(self) -> list[tuple[int, int]]:
        sides = zip(self.shape[:2], self.choice.tile, self.block, strict=False)
        return [(round_up(total, tile), block) for total, tile, block in sides]

    @property
    def vector_axis(self) -> tuple[int, int]:
        return self.shape[1], self.choice.tile[1]

    @property
    def useful_share(self) -> float:
        rows = self.shape[0]
        return super().useful_share * (rows / round_up(rows, self.choice.tile[0]) if rows else 1)


@dataclass(frozen=True)
class SplitKReduce(Step):
    """The step that adds up the splits' partial results, in the order of the splits."""

    problem: Problem
    splits: Size

    # Elements per item: enough to hide taking the item, few enough to share a small result.
    CHUNK = 2048

    @cached_property
    def _logical_axes(self) -> Axes:
        return tuple(Axis(f"axis_{i}", n) for i, n in enumerate(self.problem.result._sizes))

    @property
    def axes(self) -> Axes:
        """Return the result's axes, in the order of its storage."""
        *outer, row, column = axes = self._logical_axes
        return (*outer, column, row) if self.problem.result.column_major else axes

    @property
    def channel(self) -> Axis:
        return self._logical_axes[self.problem._channel_axis]

    @property
    def grid(self) -> Axes:
        return (blocked("chunk", self.axes, self.CHUNK),)

    @property
    def cycles(self) -> float:
        """Estimate the step, with the writing of the partial results."""
        moved = (
            self.machine.costs.split_k_transfers * largest(self.splits) * self.problem.result.size
        )
        return self.machine.far_cycles(moved) + self.machine.costs.round_cycles


@dataclass(frozen=True)
class FoldBorder(Step):
    """The step that adds the padding's sums to the pixels that it repeats, along one axis."""

    views: BorderFold
    splits: int

    interleaves = True
    # Pixels per item.
    CHUNK = 32

    @property
    def grid(self) -> Axes:
        return (blocked("chunk", self.views.pixels, self.CHUNK),)

    @cached_property
    def cycles(self) -> float:
        moved = self.splits * extent((*self.views.pixels, self.views.channel))
        return self.machine.far_cycles(self.machine.costs.split_k_transfers * moved)


def blocks(**sizes: tuple[Size, int]) -> Axes:
    """Return an axis for each keyword, which counts the blocks of its (extent, block size)."""
    return tuple(Axis(name, ceil_div(total, size)) for name, (total, size) in sizes.items())


def register_axes(tile: Triple, lanes: int) -> Axes:
    """Return the axes of an outer-product tile's accumulators: its rows, vectors and lanes."""
    return Axis("row", tile[0]), Axis("vector", tile[1] // lanes), Axis("lane", lanes)
