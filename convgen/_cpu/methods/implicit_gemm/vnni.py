"""Implicit GEMM with a dot instruction: the same method, on a contraction whose K counts words.

A tile's K tells the two apart: it is a whole number of words exactly where this one is meant.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from convgen._blueprint import Blueprint, Triple
from convgen._core.contraction import Contraction
from convgen._core.integers import ceil_div, round_up
from convgen._core.view import Affine, Axis, Bound, View, coalesce
from convgen._cpu.machine import Machine, vnni_name
from convgen._cpu.methods.implicit_gemm.method import ImplicitGemm
from convgen._cpu.steps import Choice, Step

# What gathering a word's elements from apart costs, as a share of the multiply.
_INTERLEAVING = 0.15


@dataclass(frozen=True)
class VnniGemm(ImplicitGemm):
    @cached_property
    def contractions(self) -> list[Contraction]:
        return [
            in_vnni_layout(part, self.machine) if part.products else part for part in self.parts
        ]

    def choices(self, asked: Blueprint) -> Iterator[Choice]:
        for choice in super().choices(asked):
            yield choice._replace(tile=self._in_elements(choice.tile))

    def shortlist(self, asked: Blueprint, costs: dict[Triple, float]) -> list[Triple]:
        tiles = super().shortlist(asked, costs)
        return [self._in_words(tile) for tile in tiles] if asked.tile else tiles

    def steps(self, choice: Choice) -> list[Step]:
        return super().steps(choice._replace(tile=self._in_words(choice.tile)))

    def _in_words(self, tile: Triple) -> Triple:
        return tile[0], tile[1], tile[2] // self.machine.group

    def _in_elements(self, tile: Triple) -> Triple:
        return tile[0], tile[1], tile[2] * self.machine.group


def in_vnni_layout(c: Contraction, machine: Machine) -> Contraction:
    """Cut one axis of K into words, padded if need be. `machine.within` runs inside a word."""
    (lhs, rhs), k = coalesce([c.lhs, c.rhs], c.k)
    forms = c, replace(c, lhs=lhs, rhs=rhs, k=k)

    def cost(option: tuple[Contraction, Axis]) -> float:
        form, axis = option
        apart = form.lhs.stride(axis) != 1
        return round_up(axis.extent, machine.group) / axis.extent + _INTERLEAVING * apart

    options = [(form, axis) for form in forms for axis in reversed(form.k) if not axis.rate]
    c, axis = min(options, key=cost)
    word, end = (
        Axis(axis.name, ceil_div(axis.extent, machine.group)),
        Bound(axis.index, axis.extent),
    )

    def cut(view: View) -> View:
        view = replace(view, dimensions=(*view.dimensions, *[end] * (end not in view.dimensions)))
        view = view.substitute(axis, word.index * machine.group + machine.within.index)
        return _by_whole_words(view, machine) or view

    k = tuple(word if each == axis else each for each in c.k)
    return replace(c, lhs=cut(c.lhs), rhs=cut(c.rhs), k=k)


def _by_whole_words(view: View, machine: Machine) -> View | None:
    """The view of an array of words, if the tensor already holds just those that are wanted."""
    name, within, group = vnni_name(view.tensor), machine.within, machine.group
    rest = view.offset - within.index
    aligned = all(factor % group == 0 for factor in (rest.constant, *dict(rest.terms).values()))
    cut = any(bound.index[within] for bound in view.bounds)
    if (
        name not in machine.undecoded
        or rest[within]
        or not aligned
        or cut
        or view.dynamic_offset.terms
    ):
        return None
    terms = tuple((axis, factor // group) for axis, factor in rest.terms)
    return View(name, Affine(terms, rest.constant // group), view.bounds)
