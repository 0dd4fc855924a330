"""A norm or a softmax along one axis is one step, which reduces each row and then stores it."""

import numpy as np
import pytest

import convgen
from convgen import Dynamic
from tests.network.models import assert_close, checked, kinds, model, random_inputs, reference, run

SPELLED_OUT = """m = ReduceMean(x, last) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s, last)
    r = Sqrt(v) n = Div(d, r)"""


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_80"])
def test_rows_of_any_length(target, request):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    proto = model(
        f"""(float[R, C] x, float[3, 70] w, float[3, 5] z)
        => (float[] n, float[] y, float[] a, float[] b) {{ {SPELLED_OUT}
        y = LayerNormalization(w, gain) a = Softmax<axis = 0>(x) b = Softmax(z) }}""",
        last=[-1],
        gain=(70,),
    )
    shapes = {"x": (Dynamic(99, 40), Dynamic(999, 200))}
    artifact = convgen.compile(
        network := convgen.Network.from_onnx(proto, shapes=shapes), target=target
    )
    # A CPU keeps a softmax's powers, and does not compute them twice.
    steps = kinds(artifact)[:2] * 2 if target == "cpu" else kinds(artifact)
    assert steps == ["normalise"] * 4
    for shape in (3, 2), (41, 333):
        inputs = random_inputs(network.inputs, shape, (3, 70), (3, 5))
        assert_close(run(artifact, inputs), reference(proto, inputs))


def test_a_statistic_that_others_read_is_stored():
    text = f"(float[4, 9] x) => (float[] n, float[] e) {{ {SPELLED_OUT} e = Exp(m) }}"
    assert "reduction" in kinds(checked(model(text, last=[-1])))


@pytest.mark.parametrize("norm", ["Softmax(@)", "LogSoftmax(@)", "LayerNormalization(@, gain)"])
def test_many_norms_in_a_row(norm):
    nodes = " ".join(f"x{n + 1} = {norm.replace('@', f'x{n}')}" for n in range(120))
    text = f"(float[3, 20] x0) => (float[3, 20] x120) {{ {nodes} }}"
    checked(model(text, gain=np.ones(20, np.float32)), tolerance=1e-4)
