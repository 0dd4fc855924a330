import pytest

from tests.support.compilers import count_compiles, tiny_build


@pytest.fixture(scope="session")
def build():
    return tiny_build()


@pytest.fixture
def compiles(build, own_cache, monkeypatch):
    return count_compiles(monkeypatch, build)
