"""What the tests of every target share."""

import pytest

pytest.register_assert_rewrite(
    "tests.support.cpu", "tests.support.known_cases", "tests.support.numbers"
)
