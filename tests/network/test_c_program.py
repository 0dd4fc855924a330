"""The C program of the manual. IREE's wheels have no C library, so this builds one from source."""

import os
import subprocess

import numpy as np
import pytest

from tests.network.models import assert_close, block, checked, random_inputs, reference
from tests.support.process import ROOT


@pytest.mark.skipif(
    "IREE_SOURCE_DIR" not in os.environ, reason="set IREE_SOURCE_DIR to IREE's source"
)
def test_irees_c_api_runs_a_network(tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True, timeout=1200)

    run(
        "cmake",
        "-S",
        ROOT / "examples/c",
        "-B",
        ".",
        f"-DIREE_SOURCE_DIR={os.environ['IREE_SOURCE_DIR']}",
    )
    run("cmake", "--build", ".", "--parallel", str(os.cpu_count()))
    artifact = checked(proto := block())
    artifact.save(tmp_path / "m.vmfb")
    (x,) = random_inputs(artifact.problem.inputs)
    x.tofile(tmp_path / "x")
    run("./run_network", "m.vmfb", "x", "y", *map(str, x.shape))
    assert_close(np.fromfile(tmp_path / "y", np.float32).reshape(2, 10), reference(proto, [x])[:1])
