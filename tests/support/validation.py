"""Fails a test on which Khronos's validation layer remarks. `scripts/test-vulkan` turns that on."""

import os
import re
from pathlib import Path

import pytest

_REMARK = re.compile(r"Validation (Error|Warning|Performance Warning): .*", re.S)


def check_layer_is_loaded():
    """The loader passes in silence over a layer that it cannot load."""
    if "KHRONOS_validation" in os.environ.get("VK_INSTANCE_LAYERS", ""):
        assert "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    printed = (text for name, text in report.sections if name.endswith(f"stdout {report.when}"))
    if report.passed and (remark := _REMARK.search("".join(printed))):
        report.outcome, report.longrepr = "failed", remark[0]
    return report
