"""Tests of the Vulkan and CUDA targets."""

import pytest

pytest.register_assert_rewrite("tests.gpu.tools", "tests.gpu.trace")
