import numpy as np
import pytest

import convgen.onnx
from tests.network.models import model
from tests.onnx import suite


@pytest.mark.sampled(60)
@pytest.mark.parametrize("share", range(60))
def test_onnxs_own_tests_pass_or_are_refused(share):
    outcomes = suite.outcomes(suite.cases()[share::60])
    assert not {name: why for name, (kind, why) in outcomes.items() if kind in ("wrong", "failed")}
    assert sum(kind == "passed" for kind, _ in outcomes.values()) > len(outcomes) / 4


def test_open_shapes_are_those_of_each_call():
    prepared = convgen.onnx.prepare(model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    assert prepared.run([np.ones(3, np.float32)])["y"].tolist() == [-1] * 3
    assert prepared.run({"x": np.ones(2, np.float32)})[0].tolist() == [-1] * 2
    assert convgen.onnx.supports_device("CPU")
    assert not convgen.onnx.supports_device("TPU")
