"""Models as they are published, and those that must be refused."""

import numpy as np
import onnx
import onnxruntime
import pytest

import convgen
from convgen import Dynamic, Network, ProblemError
from tests.network.models import assert_close, block, checked, kinds, model, random_inputs


def test_a_path_bytes_and_external_data_give_the_same_file(tmp_path):
    proto, path = block(), tmp_path / "a folder" / "m.onnx"
    expected = convgen.compile(Network.from_onnx(proto)).vmfb
    assert convgen.compile(Network.from_onnx(proto.SerializeToString())).vmfb == expected
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    assert convgen.compile(Network.from_onnx(path)).vmfb == expected
    with pytest.raises(ProblemError, match="Pass the model's path"):
        Network.from_onnx(path.read_bytes())
    (data := path.with_name("m.data")).write_bytes(data.read_bytes()[:-9])
    with pytest.raises(ProblemError, match=r"keeps 'w3' in 'm\.data', which cannot be read"):
        Network.from_onnx(path)


@pytest.mark.parametrize("way", ["up", "absolute", "link"])
def test_external_data_must_lie_in_the_models_folder(way, tmp_path):
    proto, folder = block(), tmp_path / "model"
    folder.mkdir()
    onnx.save(
        proto, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    (folder / "link").symlink_to(tmp_path / "data")
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = {"up": "../data", "link": "link"}.get(
            way, str(tmp_path / "data")
        )
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ProblemError, match="which cannot be read"):
        Network.from_onnx(folder / "m.onnx")


def test_a_damaged_file_is_refused_or_read_and_nothing_else():
    whole, draw = block().SerializeToString(), np.random.default_rng(0)
    for cut in 0, 5, 300, len(whole) - 9:
        with pytest.raises(ProblemError, match="is not an ONNX model, or is damaged"):
            Network.from_onnx(whole[:cut])
    refused = 0
    for place in draw.choice([*range(520), *range(-90, 0)], 300):
        changed = bytearray(whole)
        changed[place] ^= 1 << draw.integers(8)
        try:
            Network.from_onnx(changed)
        except ProblemError:
            refused += 1
    assert refused > 100


def test_a_pointer_of_git_lfs_is_named():
    with pytest.raises(ProblemError, match="git lfs pull"):
        Network.from_onnx(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_opset_9_keeps_its_meaning(mode):
    """Its resize, softmax and padding all differ from today's."""
    text = f"""(float[2, 4, 5, 6] x) => (float[a, b, c, d] y) {{
        p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)
        u = Upsample<mode = "{mode}">(p, scales)
        c = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(u, w)
        r = Clip<min = -1.0>(c) y = Softmax<axis = 2>(r) }}"""
    proto = model(text, opset=9, scales=np.float32([1, 1, 2, 1.5]), w=(3, 4, 3, 2))
    loaded = convgen.compile(Network.from_onnx(proto)).load()
    (x,) = random_inputs(loaded.inputs)
    assert_close(
        loaded(x), onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    )


def test_f16_weights_and_tensors():
    w = np.random.default_rng(0).standard_normal((8, 8, 1)).astype(np.float16)
    for kind, cast in ("float16", "v = Identity(w)"), ("float", "v = Cast<to = 1>(w)"):
        text = f"({kind}[1, 8, 20] x) => ({kind}[] y) {{ {cast} c = Conv(x, v) y = Tanh(c) }}"
        checked(model(text, w=w), tolerance=2e-3)


def test_integer_inputs_go_through_iree_in_the_same_file():
    proto = model(
        """(int64[1, 7] ids, uint8[1, 7, 1] mask) => (float[] y, int64[] best, bool[] big) {
        e = Gather(table, ids) m = Cast<to = 1>(mask) a = Mul(e, m) y = MatMul(a, w)
        best = ArgMax<axis = 2>(y) big = Greater(y, a) }""",
        table=(50, 16),
        w=(16, 16),
    )
    ids, mask = np.arange(7)[None] * 7, np.arange(1, 8, dtype=np.uint8).reshape(1, 7, 1)
    artifact = checked(proto, inputs=[ids, mask])
    assert kinds(artifact).count("operator") == artifact.explain().count("by stock IREE") == 2


def test_every_node_that_cannot_be_compiled_is_named(monkeypatch):
    proto = model(
        "(float[4] x) => (float[] y, int64[] z) { a = Odd(x) y = Other(a) z = NonZero(x) }"
    )
    with pytest.raises(ProblemError, match=r"(?s)Odd 'a'.*Other 'y'.*NonZero 'z'.*no shape"):
        Network.from_onnx(proto)
    text = """(float[1, 2, 4] x) => (float[] y, float[] z) {
        c = Conv(x, w) y = DFT(c) z = DFT<axis = 1>(c) }"""
    monkeypatch.setattr(convgen._driver, "cached", lambda *_: pytest.fail("A layer was compiled."))
    with pytest.raises(ProblemError, match=r"(?s)DFT 'y'.*IREE says.*DFT 'z'"):
        convgen.compile(Network.from_onnx(model(text, opset=17, w=(2, 2, 3))))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"Pass shapes=\{'x': \(<n>, 3, <h>, 7\)\}"),
        ({"z": (1,)}, "the model's inputs are"),
        ({"x": (1, 3, 9)}, "must be a shape like"),
        ({"x": (1, Dynamic(3), 9, 7)}, "fixes that axis at 3"),
        ({"x": (1, 3, 1, 7)}, "MaxPool 'e' needs an input as large as its window"),
    ],
)
def test_shapes_must_settle_the_open_axes(shapes, message):
    with pytest.raises(ProblemError, match=message):
        Network.from_onnx(block("h, 7", "n"), shapes=shapes)


def test_an_old_opset_is_converted_quietly_or_refused_with_the_cause(caplog):
    Network.from_onnx(model("(float[2, 3] x) => (float[] y) { y = Relu(x) }", opset=11))
    too_new = model("(float[2, 3] x) => (float[] y) { y = LayerNormalization(x, w) }", 11, w=(3,))
    with pytest.raises(ProblemError, match=r"has opset 11.*LayerNormalization"):
        Network.from_onnx(too_new)
    assert not caplog.records
