import re

import pytest
from hypothesis import given, settings

import convgen
from convgen import Blueprint, BlueprintError
from tests.support.mangling import mangled_json

FULL = Blueprint.preset(
    "wide", method="direct", tile=(4, 8, 1), swizzle=("b32", "none"), prefetch=True, winograd=(4,)
)


@pytest.mark.parametrize(
    "blueprint",
    [
        Blueprint(),
        Blueprint.preset("wide", split_k=2),
        Blueprint(method="winograd", tile=(4, 32, 2), partition=(1, 2, 3), winograd=(4, 2)),
        Blueprint(swizzle=("b32", "none"), prefetch=False, fillers=0, tile_size="max"),
    ],
    ids=repr,
)
def test_survives_json_and_repr(blueprint):
    assert Blueprint.from_json(blueprint.to_json()) == blueprint
    assert hash(eval(repr(blueprint))) == hash(blueprint)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"method": "fft"}, "method='fft' must be one of"),
        ({"tile": (4, 16)}, "tile=(4, 16) must be a tuple of length 3"),
        ({"partition": (1, 0, 1)}, "partition[1]=0 must be at least 1"),
        ({"split_k": 1.5}, "split_k=1.5 must be an integer"),
        ({"winograd": 4}, "winograd=4 must give the outputs per tile for each axis"),
        ({"tile": (4, 16, 1), "tile_size": "min"}, "Leave tile_size=None"),
    ],
)
def test_a_malformed_field_is_refused_by_name(fields, message):
    with pytest.raises(BlueprintError, match=re.escape(message)):
        Blueprint(**fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "must be JSON text"),
        ("[]", "must be a JSON object"),
        ('{"tiles": [4, 16, 1]}', "field='tiles' must be one of"),
        ('{"depth": 1, "depth": 2}', "'depth' is given twice"),
        ('{"version": 2}', "Upgrade convgen"),
    ],
)
def test_bad_json_is_refused(text, message):
    with pytest.raises(BlueprintError, match=re.escape(message)):
        Blueprint.from_json(text)


@settings(max_examples=3 * settings().max_examples)
@given(mangled_json(FULL.to_json().encode()))
def test_mangled_json_is_read_or_refused(text):
    try:
        blueprint = Blueprint.from_json(text)
    except BlueprintError:
        return
    assert {Blueprint.from_json(blueprint.to_json())} == {blueprint}


def test_an_unknown_preset_is_refused():
    with pytest.raises(BlueprintError, match="preset='huge' must be one of 'narrow'"):
        Blueprint.preset("huge")


def test_compile_takes_no_name_for_a_blueprint():
    with pytest.raises(BlueprintError, match="blueprint='wide' must be a Blueprint"):
        convgen.compile(convgen.Gemm(1, 1, 1), "wide")
