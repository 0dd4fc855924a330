"""What an install with only the runtime, and a system that is not Linux, are told."""

import pytest

from tests.support.process import run_code

ATTEMPTS = """
import convgen
for attempt in (
    lambda: convgen.compile(convgen.Gemm(3, 5, 977), target="vulkan"),
    lambda: convgen.compile_many([convgen.Gemm(3, 5, 977)], target="cpu:x86-64"),
    lambda: convgen.tune(convgen.Gemm(3, 5, 977)),
):
    try:
        attempt()
    except convgen.ConvgenError as error:
        print(type(error).__name__, error)
"""


@pytest.mark.parametrize("has_folder", [False, True])
def test_the_runtime_alone_says_what_compiling_needs(has_folder, monkeypatch):
    if not has_folder:
        monkeypatch.delenv("CONVGEN_CACHE_DIR")
    hidden = ["bs4", "filelock", "iree.compiler", "platformdirs"]
    lines = run_code(f"import sys; sys.modules.update(dict.fromkeys({hidden}))" + ATTEMPTS)
    assert lines.count("CompileError") == lines.count("install convgen with its dependencies") == 3


def test_another_system_is_named():
    pretend = "import os, platform; platform.system = lambda: 'Darwin'\n"
    pretend += "del os.sched_getaffinity, os.memfd_create"
    assert run_code(pretend + ATTEMPTS).count("TargetError convgen needs Linux") == 3
