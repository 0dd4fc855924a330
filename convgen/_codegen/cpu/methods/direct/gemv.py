"""GEMV, a matrix times one or a few vectors. Lanes run along K, and nothing is staged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.nest import PLAIN, SWAPPED, Cuts
from convgen._codegen.core.view import Axes, Axis, extent
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.cpu.matrix import Matrix
from convgen._codegen.cpu.method import MAX_RUN, Method, cuts
from convgen._codegen.cpu.steps import Choice, Step, Tiling, blocks
from convgen._problem.blueprint import Blueprint, Triple
from convgen._support.errors import BlueprintError
from convgen._support.integers import ceil_div, even_piece

# With more vectors than this, broadcasting from a packed copy of them is as quick.
_MAX_VECTORS = 4
# The most rows of the matrix in a tile, and in a block.
_TILE_ROWS, _BLOCK_ROWS = 8, 256


def _matrices(machine: Machine, c: Contraction) -> dict[str, Matrix]:
    return {"lhs": Matrix(machine, c.lhs, c.m, c.k), "rhs": Matrix(machine, c.rhs, c.n, c.k)}


@dataclass(frozen=True)
class GemvStep(Step):
    """A matrix times a few vectors. An item is some rows of the matrix, over one split of K."""

    contraction: Contraction
    choice: Choice

    @property
    def rows(self) -> int:
        """Count a block's rows. A ragged last block starts early, so a whole one must fit."""
        height = self.choice.tile[0]
        return min(self.choice.block[0], extent(self.contraction.m) // height * height)

    @property
    def grid(self) -> Axes:
        down = blocks(m=(extent(self.contraction.m), self.rows))
        return *self.contraction.batch, Axis("split", self.choice.split_k), *down

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        return _matrices(self.machine, self.contraction)

    @property
    def stages(self) -> dict[str, int]:
        _, columns, lanes = self.choice.tile
        return {"sums": self.rows * columns * lanes}

    @cached_property
    def tiling(self) -> Tiling:
        rows, columns, lanes = self.choice.tile
        steps = max(1, min(self.choice.partition[2], extent(self.contraction.k) // lanes))
        return Tiling(
            tiles=blocks(tile_m=(self.rows, rows)),
            registers=(Axis("row", rows), Axis("column", columns), Axis("lane", lanes)),
            reductions=(Axis("k", steps),),
        )

    @property
    def vector_axis(self) -> tuple[int, int]:
        return self.contraction.shape[2], self.choice.tile[2]

    @property
    def cycles(self) -> float:
        (m, n, k), (rows, _, lanes) = self.contraction.shape, self.choice.tile
        machine, costs = self.machine, self.machine.costs
        cycles = ceil_div(m, rows) * ceil_div(k, lanes) * machine.step_cycles(rows * n, rows + n)
        cycles += machine.far_cycles(m * k) * costs.in_place_exposed
        cycles += costs.gemv_result_cycles * m * n * self.choice.split_k
        lhs, rhs = (matrix.pitch is None for matrix in self.matrices.values())
        cycles += (lhs + rhs * n / rows) * m * k / lanes * costs.decode_cycles
        starts = costs.unstaged_item_cycles * extent(self.grid)
        return extent(self.contraction.batch) * cycles + starts


class Gemv(Method):
    """The direct method on a GEMM. It reads the matrix once, in place."""

    @cached_property
    def _swapped(self) -> Contraction:
        m, n, _ = self.parts[0].shape
        return self.parts[0].transposed() if n > m else self.parts[0]

    def cut_loops(self, choice: Choice) -> Cuts:
        return PLAIN if self._swapped is self.parts[0] else SWAPPED

    def refusal(self) -> str | None:
        c = self._swapped
        if self.problem.strict:
            return "suits a GEMM only for some m, so strict=True rules it out"
        if self.problem._extents:
            return "needs a GEMM whose sizes are fixed"
        if extent(c.k) < self.machine.lanes:
            return f"needs a GEMM whose k fills a vector of {self.machine.lanes} lanes"
        if extent(c.n) > _MAX_VECTORS:
            return f"needs a GEMM whose m or n is at most {_MAX_VECTORS}"
        if any(matrix.spacing is None for matrix in _matrices(self.machine, c).values()):
            return "needs a GEMM whose operands are both contiguous along k"
        return None

    @cached_property
    def _tiles(self) -> dict[Triple, float]:
        m, n, _ = self._swapped.shape
        rows = range(1, min(m, _TILE_ROWS, (self.machine.registers - 1) // n - 1) + 1)
        return {
            (r, n, self.machine.lanes): self.machine.step_cycles(r * n, r + n) / r for r in rows
        }

    def check_tile(self, tile: Triple) -> None:
        if tile not in self._tiles:
            raise BlueprintError(
                f"tile={tile} does not suit method='direct' on this GEMM, whose tile is a few "
                f"rows, all the vectors, and the lanes. Use tile={max(self._tiles)}."
            )

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        if asked.partition and asked.partition[1] != 1:
            raise BlueprintError(
                f"partition={asked.partition} cuts N, and a tile of method='direct' on a GEMM "
                f"has it all. Use partition={(asked.partition[0], 1, asked.partition[2])}."
            )
        (m, _, k), batch = self._swapped.shape, extent(self._swapped.batch)
        if (asked.split_k or 1) > k // self.machine.lanes:
            raise BlueprintError(
                f"split_k={asked.split_k} leaves method='direct' less than a vector of k to each "
                f"split. Use split_k={k // self.machine.lanes}."
            )
        depth = even_piece(k, MAX_RUN * self.machine.lanes)
        for tile in self.shortlist(asked, self._tiles):
            rows = cuts(m, tile[0], _BLOCK_ROWS)
            for down, _, deep in self.partitions(asked, tile, rows, [1], [depth]):
                items = batch * ceil_div(m, down * tile[0])
                for splits in self.splits(asked, items, ceil_div(k, depth)):
                    yield Choice(tile, (down, 1, deep), splits)

    def step(self, number: int, choice: Choice, start: int) -> Step:
        return GemvStep(self.machine, self._swapped, choice)
