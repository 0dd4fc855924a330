import pytest

from tests.ptx import emulated


@pytest.fixture
def session():
    with emulated() as session:
        yield session
