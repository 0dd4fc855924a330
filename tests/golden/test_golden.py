"""The IR of a few small kernels, kept as files to read, and so that a change to it shows in a diff.

After a change that was meant, run `scripts/test tests/golden --refresh-golden` and read the diff.
"""

from pathlib import Path

import pytest

from convgen import Blueprint, Conv, Epilogue
from tests.support.cpu import compiled

LAYER = {"batch": 4, "in_channels": 32, "out_channels": 32, "size": (16, 16), "kernel": 3}
KERNELS = {
    "winograd_avx2": (
        Conv(**LAYER, padding=1, epilogue=Epilogue(bias=True, activation="relu")),
        Blueprint(winograd=(2, 2), tile=(4, 16, 1), partition=(4, 2, 32)),
        "cpu:x86-64-v3",
    ),
    "weight_gradient_sm_80": (
        Conv(**LAYER, padding=1, op="backward_weight", dtype="f16"),
        Blueprint(split_k=4),
        "cuda:sm_80",
    ),
}


@pytest.mark.parametrize("stage", ["linalg", "contraction", "transform", "tiled", "staged"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_ir_is_that_of_the_file(name, stage, pytestconfig):
    problem, blueprint, target = KERNELS[name]
    text = compiled(problem, blueprint, target=target, tuned=False).ir(stage)
    path = Path(__file__).with_name(f"{name}.{stage}.mlir")
    if pytestconfig.getoption("refresh_golden"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
