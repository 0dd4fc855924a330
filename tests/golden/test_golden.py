"""The IR of a few small kernels, kept as files to read, and so that a change to it shows in a diff.

After a change that was meant, run `scripts/test tests/golden --refresh-golden` and read the diff.
"""

from pathlib import Path

import pytest

from convgen import Blueprint, Gemm
from tests.support.cpu import compiled

KERNELS = {
    "gemm_avx2": (Gemm(4, 8, 16), Blueprint(tile=(4, 8, 1), partition=(1, 1, 16)), "cpu:x86-64-v3"),
    "gemm_vulkan": (Gemm(16, 16, 16), None, "vulkan"),
}


@pytest.mark.parametrize("stage", ["linalg", "transform"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_ir_is_that_of_the_file(name, stage, pytestconfig):
    problem, blueprint, target = KERNELS[name]
    text = compiled(problem, blueprint, target=target, tuned=False).ir(stage)
    path = Path(__file__).with_name(f"{name}.{stage}.mlir")
    if pytestconfig.getoption("refresh_golden"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
