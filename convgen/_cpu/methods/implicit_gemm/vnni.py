"""Rewrites a contraction in the VNNI layout, where a word holds consecutive elements of K."""

from dataclasses import replace

from convgen._core.contraction import Contraction
from convgen._core.integers import ceil_div, round_up
from convgen._core.view import Affine, Axis, View, coalesce
from convgen._cpu.machine import Machine, vnni_name


def in_vnni_layout(c: Contraction, machine: Machine) -> Contraction:
    """Cut one axis of K into words, padded if need be. `machine.within` runs inside a word."""
    (lhs, rhs), k = coalesce([c.lhs, c.rhs], c.k)
    forms = c, replace(c, lhs=lhs, rhs=rhs, k=k)

    def cost(option: tuple[Contraction, Axis]) -> float:
        form, axis = option
        gathering = machine.costs.vnni_gather_share * (form.lhs.stride(axis) != 1)
        return round_up(axis.extent, machine.group) / axis.extent + gathering

    options = [(form, axis) for form in forms for axis in reversed(form.k) if not axis.rate]
    c, axis = min(options, key=cost)
    word = Axis(axis.name, ceil_div(axis.extent, machine.group))

    def cut(view: View) -> View:
        view = view.bounded(axis).substitute(
            axis, word.index * machine.group + machine.within.index
        )
        return _by_whole_words(view, machine) or view

    k = tuple(word if each == axis else each for each in c.k)
    return replace(c, lhs=cut(c.lhs), rhs=cut(c.rhs), k=k)


def _by_whole_words(view: View, machine: Machine) -> View | None:
    """View a tensor as an array of words, if it already holds just those that are wanted."""
    name, within, group = vnni_name(view.tensor), machine.within, machine.group
    rest = view.offset - within.index
    aligned = all(factor % group == 0 for factor in (rest.constant, *dict(rest.terms).values()))
    cut = rest[within] or any(bound.index[within] for bound in view.bounds)
    if name not in machine.undecoded or not aligned or cut or view.dynamic_offset.terms:
        return None
    terms = tuple((axis, factor // group) for axis, factor in rest.terms)
    return View(name, Affine(terms, rest.constant // group), view.bounds)
