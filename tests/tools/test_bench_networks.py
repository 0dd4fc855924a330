"""That the benchmarks of networks run a model whole. No test looks at how long anything took."""

import numpy as np
import pytest

from tests.network.models import block, random_inputs
from tools.bench import quantize, scaling
from tools.bench.__main__ import parser
from tools.bench.networks import compare, drawn, zoo
from tools.errors import ScriptError


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    proto = block()
    del proto.graph.output[1]
    x = random_inputs(compare.convgen.Network.from_onnx(proto).inputs)[0]
    monkeypatch.setattr(zoo, "exported", lambda *_: (proto.SerializeToString(), x))
    monkeypatch.setattr(compare, "_BLOCK_SECONDS", 0)


def options(text):
    return parser().parse_args(f"{text} yolo --threads 1 --rounds 1".split())


def test_every_peer_is_timed(capsys):
    compare.run(options("networks --batches 2 --dtype f32"))
    assert {"convgen", "openvino", "onnxruntime"} <= set(capsys.readouterr().out.split())


def test_drawn_networks_are_ranked_against_their_rooflines(capsys, monkeypatch):
    monkeypatch.setattr(drawn, "labels", lambda seed: iter([f"timm/{seed}", "timm/unused"]))
    monkeypatch.setattr(drawn, "exported", zoo.exported)
    compare.run(options("networks --batches 2 --draw 1 --seed 7"))
    printed = capsys.readouterr().out
    assert ("timm/7" in printed, "unused" in printed) == (True, False)
    assert "loses against the roofline" in printed


def test_both_quantisers_are_compared(capsys, monkeypatch, tmp_path):
    model, x = zoo.exported()
    monkeypatch.setattr(quantize, "_pretrained", lambda *_: model)
    monkeypatch.setattr(quantize, "read_photograph", lambda path: x + int(path.stem))
    for number in range(6):
        (tmp_path / f"{number}.jpg").touch()
    flags = "--names small --samples 4 --rounds 1 --targets cpu:znver4"
    quantize.run(parser().parse_args(["quantize", str(tmp_path), *flags.split()]))
    assert "onnxruntime, ONNX Runtime's quantiser" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr("convgen._runtime.model.Model.__call__", lambda *_: np.zeros((2, 10)))
    with pytest.raises(ScriptError, match="has a relative error of 1,"):
        compare.run(options("networks --batches 2 --dtype f32"))


def test_each_layer_is_simulated(capsys):
    scaling.run(options("scaling"))
    assert capsys.readouterr().out.count("%") == 3 + 1


@pytest.mark.parametrize(("threads", "end"), [(1, 12), (2, 8), (3, 8), (9, 8)])
def test_idle_threads_take_the_items_of_others(threads, end):
    assert scaling.makespan([8, 1, 1, 1, 1], threads) == end
