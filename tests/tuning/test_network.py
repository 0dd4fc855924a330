"""Tuning a network in place. Where a test needs a winner, made-up times stand in for the clock."""

import json

import pytest

import convgen
from convgen._driver import stopwatch
from convgen._driver.cache import records
from convgen._driver.tuning.network import NetworkSearch
from convgen._support.errors import CompileError
from tests.network.models import assert_close, model, random_inputs, reference
from tests.network.test_chains import SMALL_L2, bottleneck, chains

pytestmark = pytest.mark.usefixtures("own_cache")

PAIR = """(float[1, 8, 6, 6] x) => (float[] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1)  y = Conv(a, w2) }"""


def pair(**more):
    return model(PAIR, **{"w1": (16, 8, 3, 3), "w2": (8, 16, 1, 1)} | more)


def fake_clock(monkeypatch, seconds, trials):
    """Time each step by `seconds(artifact, step)`, and end the search after so many trials."""
    left = iter(range(trials))

    def profiles(_, artifacts):
        return [3 * [{s.name: seconds(a, s) for s in a._graph.steps}] for a in artifacts]

    monkeypatch.setattr(NetworkSearch, "_profiles", profiles)
    monkeypatch.setattr(NetworkSearch, "_has_time", lambda *_: next(left, None) is not None)


def test_a_layers_winner_is_stored_for_its_network_alone(monkeypatch, tmp_path):
    network = convgen.Network.from_onnx(proto := pair())
    inferred = convgen.compile(network).blueprint

    def seconds(artifact, step):
        is_new = artifact.blueprint.get(step.name) != inferred.get(step.name)
        return {"a": 0.5, "y": 1.2}[step.name] if is_new else 1.0

    fake_clock(monkeypatch, seconds, trials=2)
    winners = convgen.tune(network)
    assert winners["a"] != inferred["a"]
    assert winners["y"] == inferred["y"]
    artifact, inputs = convgen.compile(network), random_inputs(network.inputs)
    assert (artifact.blueprint, artifact.origin) == (winners, {"a": "tuned", "y": "inferred"})
    assert_close(artifact.load()(*inputs), reference(proto, inputs))

    assert convgen.compile(network, tuned=False).blueprint == inferred
    assert convgen.compile(network.layers["a"]).origin == "inferred"
    other = convgen.Network.from_onnx(pair(w2=(4, 16, 1, 1)))
    assert convgen.compile(other).origin["a"] == "inferred"

    path = tmp_path / "tuning.json"
    assert convgen.export_tuning(path) == 1
    assert json.loads(path.read_text())["version"] == 3
    records.clear()
    assert convgen.compile(network).blueprint == inferred
    convgen.import_tuning(path)
    assert convgen.compile(network).blueprint == winners


@pytest.mark.filterwarnings("ignore:budget")
@pytest.mark.parametrize(("chain_seconds", "expected"), [(4.0, []), (2.0, [["a", "c", "e"]])])
def test_a_chain_is_undone_only_if_it_loses(chain_seconds, expected, monkeypatch):
    network = convgen.Network.from_onnx(bottleneck())
    fake_clock(monkeypatch, lambda _, step: chain_seconds if hasattr(step, "bands") else 1.0, 1)
    convgen.tune(network, target=SMALL_L2)
    assert chains(convgen.compile(network, target=SMALL_L2)) == expected


def test_a_real_search_leaves_a_right_network(recwarn):
    network = convgen.Network.from_onnx(proto := pair())
    winners = convgen.tune(network, budget=4)
    artifact, inputs = convgen.compile(network), random_inputs(network.inputs)
    assert artifact.blueprint == winners
    assert_close(artifact.load()(*inputs), reference(proto, inputs))


def test_a_trial_with_other_results_is_refused(tmp_path):
    paths = [tmp_path / "first.vmfb", tmp_path / "second.vmfb"]
    for proto, path in zip((pair(), pair(w1=(4, 8, 3, 3), w2=(8, 4, 1, 1))), paths, strict=True):
        convgen.compile(convgen.Network.from_onnx(proto)).save(path)
    with pytest.raises(CompileError, match="Its results differ"):
        stopwatch.race_networks(paths, 1, None, None)
