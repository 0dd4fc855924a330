"""Formulas mean what the same arithmetic on ints does."""

import itertools
import operator

from hypothesis import given
from hypothesis import strategies as st

from convgen._problem import formula

MOST = (3, 7)
CALLS = list(itertools.product(*(range(most + 1) for most in MOST)))


def _combined(inner):
    ring = st.sampled_from([operator.add, operator.sub, operator.mul])
    division = st.sampled_from([operator.floordiv, operator.mod])
    return st.tuples(ring, inner, inner) | st.tuples(division, inner, st.integers(1, 5))


TREES = st.recursive(st.integers(-6, 6) | st.sampled_from("01"), _combined, max_leaves=6)


def computed(tree, extents):
    if isinstance(tree, tuple):
        return tree[0](computed(tree[1], extents), computed(tree[2], extents))
    return extents[int(tree)] if isinstance(tree, str) else tree


@given(TREES)
def test_a_formula_agrees_with_ints_in_every_call(tree):
    size = computed(tree, [formula.variable(*each) for each in enumerate(MOST)])
    values = [computed(tree, call) for call in CALLS]
    assert [formula.size_at(size, call) for call in CALLS] == values
    assert formula.largest(size) == values[-1]
    assert formula.upper_bound(size) >= max(values)
    assert formula.from_json(formula.to_json(size)) == size
    factor = formula.common_factor(size)
    assert all(value % factor == 0 if factor else not value for value in values)
    assert min(values) >= 0 or not formula.is_never_negative(size)


def test_a_strided_window_is_proved_to_stay_inside():
    size = formula.variable(1, 100)
    last = (size - 3) // 2 * 2 + 2
    assert formula.is_never_negative(size - 1 - last)
    assert not formula.is_never_negative(size - 2 - last)


def test_the_bound_of_a_remainder_or_of_a_window_is_exact():
    size = formula.variable(1, 100)
    assert formula.upper_bound((0 - size) % 4) == 3
    assert formula.upper_bound((size - 3) // 2 * 2) == 96
