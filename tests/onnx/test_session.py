"""`InferenceSession`, beside ONNX Runtime's."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import convgen
from convgen.onnx import InferenceSession, SessionOptions
from tests.network.models import assert_close, block, model

X = np.random.default_rng(0).standard_normal((5, 3, 20, 7), np.float32)
UNIQUE = model("(float[3] x) => (float[n] y) { y = Unique(x) }").SerializeToString()


def described(session):
    ports = [(x.name, x.type, x.shape) for x in session.get_inputs()]
    outputs = [(x.name, x.type) for x in session.get_outputs()]
    return ports, outputs, session.get_modelmeta().custom_metadata_map, session.get_providers()


def test_a_session_answers_as_onnx_runtime_does(tmp_path, own_cache, monkeypatch):
    onnx.helper.set_model_props(proto := block("h, 7", "n"), {"rate": "16000"})
    onnx.save(proto, path := tmp_path / "m.onnx")
    ours = InferenceSession(path, SessionOptions(intra_op_num_threads=1))
    theirs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert described(ours) == described(theirs)

    def agree(x, names=None):
        assert_close(tuple(ours.run(names, {"x": x})), theirs.run(names, {"x": x}))

    agree(X[:2, :, :9])
    agree(X[:2], ["features"])
    monkeypatch.setattr(convgen.Network, "from_onnx", None)  # nothing compiles from here on
    agree(X)
    ours = InferenceSession(path.read_bytes())
    agree(X[:3, :, :11])


def test_a_refused_model_runs_on_onnx_runtime(monkeypatch):
    with pytest.warns(RuntimeWarning, match=r"(?s)runs on ONNX Runtime.*Unique"):
        session = InferenceSession(UNIQUE)
    assert session.run(None, {"x": np.float32([2, 1, 2])})[0].tolist() == [1, 2]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(convgen.ProblemError, match="Unique"):
        InferenceSession(UNIQUE)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(convgen.ProblemError, match=r"m\.onnx cannot be read"):
        InferenceSession(tmp_path / "m.onnx")
    session = InferenceSession(block().SerializeToString())
    with pytest.raises(convgen.OperandError, match="no 'z'"):
        session.run(["z"], {"x": X})
    with pytest.raises(convgen.OperandError, match="takes"):
        session.run(None, {"image": X})


def test_options_of_providers_are_not_passed_over_in_silence():
    file, cpu = block().SerializeToString(), "CPUExecutionProvider"
    InferenceSession(file, providers=[cpu], provider_options=[{}])
    for arguments in ([cpu], [{"use_arena": 0}]), ([(cpu, {"use_arena": 0})],):
        with pytest.warns(UserWarning, match="no options"):
            InferenceSession(file, None, *arguments)
    with pytest.raises(ValueError, match="for each of the providers"):
        InferenceSession(file, provider_options=[{"use_arena": 0}])
