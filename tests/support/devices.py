"""What the GPU tests need of the machine. A test skips without it, and in CI fails."""

import os
import platform
import shutil

import pytest

from convgen import TargetError
from convgen._runtime.device import open_device
from tests.support import qemu
from tests.support.validation import check_layer_is_loaded


def _lacking(message):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


@pytest.fixture(scope="session")
def vulkan():
    if not shutil.which("spirv-val"):
        _lacking("spirv-val is missing: apt install spirv-tools")
    try:
        device = open_device("vulkan", None)
    except TargetError as error:
        return _lacking(str(error))
    check_layer_is_loaded()
    return device


@pytest.fixture(scope="session")
def ptxas():
    if not shutil.which("ptxas"):
        _lacking("ptxas is missing: pip install nvidia-cuda-nvcc, and add its bin folder to PATH")


@pytest.fixture(scope="session")
def emulated_cpus():
    if platform.machine() != "x86_64":
        pytest.skip("The emulated x86-64 CPUs run this machine's own Python.")
    if missing := qemu.lacking():
        _lacking(missing)
