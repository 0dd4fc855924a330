"""Hypothesis strategies for files that were damaged, or edited by hand."""

import json

from hypothesis import strategies as st

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("max"), values),
    max_leaves=4,
)


@st.composite
def spliced(draw, contents, noise=None):
    """With noise in the place of a few bytes, here and there."""
    contents, any_bytes = bytearray(contents), st.binary(max_size=4)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(contents)))
        end = start + draw(st.integers(0, 3))
        contents[start:end] = draw(any_bytes if noise is None else any_bytes | noise)
    return bytes(contents)


def mangled_json(contents):
    return _with_other_value(contents) | spliced(contents)


@st.composite
def _with_other_value(draw, contents):
    top = [json.loads(contents)]
    holder, key = draw(st.sampled_from(list(_places(top))))
    holder[key] = draw(_VALUES)
    return json.dumps(top[0]).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
