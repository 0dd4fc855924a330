import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from convgen._runtime.model import Model
from tests.network.models import assert_close, block, model, reference

SHAPE = "--shape 'x=1x3x<=32~9x7'"


@pytest.fixture
def proto(cli):
    onnx.save(proto := block("h, 7", "n"), "m.onnx")
    return proto


def test_a_model_is_compiled_inspected_and_run(proto, cli):
    assert set(cli.json(f"compile m.onnx {SHAPE} -o m.vmfb")["blueprint"]) == {"a", "c", "logits"}
    assert "main(x: f32[1, 3, <=32, 7])" in cli("inspect m.vmfb")
    np.save("x.npy", x := np.random.default_rng(0).standard_normal((1, 3, 12, 7), np.float32))
    assert "features: f32 of shape (1, 24, 6, 3)" in cli("run m.vmfb --input x=x.npy -o y.npz")
    assert_close(tuple(np.load("y.npz").values()), reference(proto, [x]))
    assert {"(all)", "a", "logits"} < {row["name"] for row in cli.json("bench m.vmfb")}


def test_every_command_takes_a_model(proto, cli, own_cache):
    assert "y: f32 of shape (1, 10)" in cli(f"run m.onnx {SHAPE}")
    assert "Conv 'a', Relu 'b'" in cli(f"explain m.onnx {SHAPE}")
    assert "vector.store" in cli(f"ir m.onnx {SHAPE} --stage loops")
    assert {"ir/model.txt", "ir/fuse.txt", "ir/host.mlir"} < {
        *cli(f"ir m.onnx {SHAPE} --all ir").split()
    }
    _, printed, _ = cli.outcome(f"tune m.onnx {SHAPE} --budget 0.1 --json")
    assert [row["name"] for row in json.loads(printed)] == ["a", "c", "logits"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile m.onnx", "Pass --shape x=<n>x3x<h>x7."),
        ("compile m.onnx --shape 1x3", "must be an input's name and its shape"),
        (f"compile m.onnx {SHAPE} --kernel 3", "is a whole network. Drop --kernel."),
        ("compile gemm --m 1 --n 1 --k 1 --shape x=1", "--shape goes with a .onnx file"),
    ],
)
def test_flags_that_do_not_suit_are_refused(line, message, proto, cli):
    status, _, errors = cli.outcome(line)
    assert status == 2
    assert message in errors


def test_a_compiled_model_is_explained_and_a_model_is_timed_beside_its_peers(proto, cli):
    onnx.save(block(), "fixed.onnx")
    cli("compile fixed.onnx -o fixed.vmfb")
    assert [row["name"] for row in cli.json("explain fixed.vmfb")] == ["a", "c", "logits"]
    whole, *steps = cli.json("bench fixed.onnx --peers --rounds 1")
    assert (whole["shape"], bool(steps)) == ("2x3x9x7", True)
    assert whole["peer"] in ("onnxruntime", "openvino")


def test_names_stay_text(cli):
    proto = block()
    names = {"x": "in\x1b[2J", "a": "a\nb\x9b", "y": "../y", "features": "/f%\x07"}
    for each in (*proto.graph.input, *proto.graph.output, *proto.graph.node):
        each.name = names.get(each.name, each.name)
    for own in (own for node in proto.graph.node for own in (node.input, node.output)):
        own[:] = [names.get(name, name) for name in own]
    onnx.save(proto, "m.onnx")
    lines = ["compile m.onnx -o m.vmfb", "inspect m.vmfb", "explain m.onnx", "explain m.vmfb"]
    lines += ["run m.onnx -o y.npz", "bench m.vmfb --rounds 1", "run m.vmfb --input a b"]
    for line in lines:
        printed = "".join(cli.outcome(line)[1:])
        assert printed.replace("\n", "").isprintable(), line
        assert "a\nb" not in printed
    assert "a\\nb\\x9b" in cli("explain m.vmfb")
    assert sorted(np.load("y.npz")) == ["%2Ff%25%07", "..%2Fy"]


@pytest.mark.parametrize("oracle", ["ONNX Runtime", "ONNX's reference"])
def test_a_run_is_checked_on_the_users_inputs(oracle, proto, cli, monkeypatch):
    if oracle != "ONNX Runtime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    np.save("x.npy", np.random.default_rng(0).standard_normal((1, 3, 12, 7), np.float32))
    row = cli.json(line := f"run m.onnx {SHAPE} --input x.npy")
    assert (row["against"], row["ok"], 0 < row["error"] < 1e-5) == (oracle, True, True)

    right = Model.__call__
    monkeypatch.setattr(Model, "__call__", lambda *call: (right(*call)[0], 1.001 * right(*call)[1]))
    status, printed, _ = cli.outcome(line)
    assert (status, "above the bound of 0.0001" in printed) == (1, True)
    assert cli.json(f"{line} --no-check")["ok"] is None
    cli(f"compile m.onnx {SHAPE} -o m.vmfb")
    assert "not checked, as a .vmfb" in cli("run m.vmfb")


def test_a_constant_is_asked_for_given_and_checked(cli):
    text = "(float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }"
    onnx.save(model(text), "sum.onnx")
    assert "Pass --constant axes=..." in cli.outcome("run sum.onnx")[2]
    assert cli.json("run sum.onnx --constant axes=[-1]")["ok"]
    assert "must be an input's name and a number" in cli.outcome("run sum.onnx --constant axes")[2]


def test_a_model_is_quantised_and_shipped_for_several_cpus(cli):
    text = "(float[1, 64, 8, 8] x) => (float[a, b, c, d] y) { y = Conv(x, w) }"
    onnx.save(model(text, w=(64, 64, 1, 1)), "m.onnx")
    np.savez("s.npz", x=np.random.default_rng(0).standard_normal((5, 64, 8, 8), np.float32))
    assert "'u8'" in cli("explain m.onnx --dtype int8 --calibrate s.npz --target cpu:znver4")
    assert "go together" in cli.outcome("compile m.onnx --dtype int8")[2]
    cli("compile m.onnx --target cpu:x86-64-v2 --target cpu:x86-64-v3 -o libm.so")
    assert "cpu:x86-64-v3, cpu:x86-64-v2" in Path("m.h").read_text()
    assert "several targets" in cli.outcome("tune m.onnx --target cpu --target cpu:x86-64")[2]


@pytest.mark.parametrize("subject", ["gemm --m 8 --n 8 --k 8", f"m.onnx {SHAPE}"])
def test_explain_writes_a_page(subject, proto, cli):
    cli(f"explain {subject} --html report.html")
    assert "<svg" in Path("report.html").read_text()
