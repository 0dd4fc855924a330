"""The matrices of an outer-product multiply, and the step that packs its weights into panels."""

from dataclasses import dataclass, replace
from functools import cached_property

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Axes, Axis, coalesce, extent
from convgen._codegen.cpu.machine import Machine, vnni_name
from convgen._codegen.cpu.matrix import Matrix
from convgen._codegen.cpu.steps import PackWeights, blocks
from convgen._problem.blueprint import Triple
from convgen._support.integers import round_up

# The block that one item packs: one panel by `_LONG_K` elements of K if the source is contiguous
# along K, or else `_PANELS` panels by `_SHORT_K` elements.
_LONG_K, _PANELS, _SHORT_K = 1024, 16, 32


@dataclass(frozen=True)
class GemmOperands:
    """A contraction's three matrices. The left one is staged by rows or by columns."""

    contraction: Contraction
    lhs: Matrix
    rhs: Matrix
    out: Matrix

    @classmethod
    def of(cls, machine: Machine, c: Contraction, by_rows: bool = False) -> "GemmOperands":
        """Stage the left operand as it is read fastest, unless it must be `by_rows`.

        Windows of bytes are taken by rows too, as most of them are then not staged at all.
        """
        sides = (c.lhs, c.m, c.k), (c.rhs, c.k, c.n), (c.out, c.m, c.n)
        rows = cls(c, *(Matrix(machine, *side) for side in sides))
        if by_rows or not rows.lhs.transposed or (rows.lhs_unit > 1 and rows.window_axes):
            return rows
        return replace(rows, lhs=Matrix(machine, c.lhs, c.k, c.m))

    @cached_property
    def shape(self) -> Triple:
        return self.contraction.shape

    @cached_property
    def window_axes(self) -> tuple[Axis, Axes] | None:
        """Return the left operand's last axis of M and its axes of K, if tiles can read it in runs.

        That needs an operand that is no plain matrix, but is contiguous along the last axis of K.
        """
        (view,), k = coalesce([self.lhs.view], self.contraction.k)
        (view,), m = coalesce([view], self.contraction.m)
        forwards = all(view.stride(axis) > 0 for axis in (m[-1], *k[-2:]))
        runs = self.lhs_by_rows and self.lhs.pitch is None and view.stride(k[-1]) == self.lhs_unit
        undecoded = view.tensor in self.lhs.machine.undecoded or self.lhs_unit > 1
        return (m[-1], k) if runs and forwards and undecoded else None

    @cached_property
    def lhs_unit(self) -> int:
        """Return how many of the left operand's elements make one step along K.

        That is 1, but for the words of a convolution's bytes that start at any address, as in a
        stem of three channels. A run's last word may take in some bytes too many, which meet
        weights of zero. Floats could be NaN there.
        """
        machine, view = self.lhs.machine, self.lhs.view
        is_data = self.contraction.sliding and self.contraction.sliding.image in self.contraction.m
        as_staged = machine.dtype == "i32" and vnni_name(view.tensor) in machine.undecoded
        return machine.group if is_data and as_staged and view.stride(machine.within) == 1 else 1

    @cached_property
    def lhs_by_rows(self) -> bool:
        return self.lhs.columns == self.contraction.k


@dataclass(frozen=True)
class PackPanels(PackWeights):
    """The step that lays the right operand out as panels, one tile wide and all of K long."""

    operands: GemmOperands
    width: int

    @property
    def transposed(self) -> bool:
        return self.operands.rhs.transposed and self.width % self.machine.lanes == 0

    @property
    def block(self) -> tuple[int, int]:
        """Return the (N, K) of an item: long in the direction in which the source is contiguous."""
        return (self.width, _LONG_K) if self.transposed else (_PANELS * self.width, _SHORT_K)

    @property
    def grid(self) -> Axes:
        (_, n, k), (block_n, block_k) = self.operands.shape, self.block
        return self.operands.contraction.batch + blocks(k=(k, block_k), n=(n, block_n))

    @property
    def size(self) -> int:
        _, n, k = self.operands.shape
        return extent(self.operands.contraction.batch) * round_up(n, self.width) * k

    @property
    def cycles(self) -> float:
        costs = self.machine.costs
        per_element = self.operands.rhs.cycles + self.machine.far_cycles(costs.pack_transfers)
        return self.size * per_element + costs.round_cycles
