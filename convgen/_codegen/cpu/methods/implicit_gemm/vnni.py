"""Rewrites a contraction in the VNNI layout, where a word holds consecutive elements of K."""

from dataclasses import replace

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Affine, Axis, View, coalesce
from convgen._codegen.cpu.machine import Machine, vnni_name
from convgen._support.integers import ceil_div, round_up


def in_vnni_layout(c: Contraction, machine: Machine) -> Contraction:
    """Cut one axis of K into words, padded if need be. `machine.within` runs inside a word."""
    (lhs, rhs), k = coalesce([c.lhs, c.rhs], c.k)
    forms = c, replace(c, lhs=lhs, rhs=rhs, k=k)

    def cost(option: tuple[Contraction, Axis]) -> tuple[float, int]:
        """Weigh the padding. Of axes that waste as much, the longest is read in the best runs."""
        form, axis = option
        gathering = machine.costs.vnni_gather_share * (form.lhs.stride(axis) != 1)
        padded = round_up(axis.extent, machine.group)
        return padded / axis.extent + gathering, -axis.extent * (padded > axis.extent)

    options = [(form, axis) for form in forms for axis in reversed(form.k)]
    # A dynamic batch may be one image, whose words would be mostly padding.
    c, axis = min(
        (
            (form, axis)
            for form, axis in options
            if not (c.sliding and axis == c.sliding.image and axis.is_dynamic)
        ),
        key=cost,
    )
    word = Axis(axis.name, ceil_div(axis.size, machine.group))

    def cut(view: View) -> View:
        view = view.bounded(axis).substitute(
            axis, word.index * machine.group + machine.within.index
        )
        return _by_whole_words(view, machine) or view

    k = tuple(word if old == axis else old for old in c.k)
    return replace(c, lhs=cut(c.lhs), rhs=cut(c.rhs), k=k)


def _by_whole_words(view: View, machine: Machine) -> View | None:
    """View a tensor as an array of words, if its memory already has the VNNI layout."""
    name, within, group = vnni_name(view.tensor), machine.within, machine.group
    rest, shifts = view.offset - within.index, [b.wrap.stride for b in view.bounds if b.wrap]
    aligned = all(n % group == 0 for n in (rest.constant, *dict(rest.terms).values(), *shifts))
    cut = rest[within] or any(bound.index[within] for bound in view.bounds)
    if name not in machine.undecoded or not aligned or cut:
        return None
    terms = tuple((axis, factor // group) for axis, factor in rest.terms)
    bounds = tuple(
        replace(b, wrap=b.wrap and replace(b.wrap, stride=b.wrap.stride // group))
        for b in view.bounds
    )
    return View(name, Affine(terms, rest.constant // group), bounds)
