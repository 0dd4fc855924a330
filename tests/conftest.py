"""The run's own cache folder, its share of the cores, samples of sweeps, and Hypothesis profiles.

`--hypothesis-profile=long` draws fresh cases, and twenty times as many.
"""

import collections
import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.devices import emulated_cpus, ptxas, vulkan  # noqa: F401
from tests.support.lavapipe import demote_pollers
from tests.support.validation import pytest_runtest_makereport  # noqa: F401

# Each core runs tests of its own, so a library's idle threads must not spin on one.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Most examples compile a kernel, so shrinking a failure takes minutes: only `long` does it.
settings.register_profile(
    "seeded",
    max_examples=100,
    derandomize=True,
    deadline=None,
    phases=(Phase.explicit, Phase.generate),
    suppress_health_check=(HealthCheck.too_slow,),
)
settings.register_profile(
    "long",
    settings.get_profile("seeded"),
    max_examples=2000,
    derandomize=False,
    phases=(Phase.explicit, Phase.generate, Phase.shrink),
    print_blob=True,
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--refresh-golden", action="store_true", help="rewrite tests/golden/*.mlir")
    parser.addoption("--on-vulkan", action="store_true", help="run only tests that use Vulkan")


def pytest_configure(config):
    """All of a run's processes share one cache. CONVGEN_TEST_CACHE_DIR keeps it between runs."""
    if not hasattr(config, "workerinput"):
        temporary = tempfile.TemporaryDirectory(prefix="convgen-tests-")
        config.add_cleanup(temporary.cleanup)
        os.environ["CONVGEN_CACHE_DIR"] = os.environ.get("CONVGEN_TEST_CACHE_DIR", temporary.name)
        os.environ.pop("CONVGEN_CACHE_SIZE", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leaves all but one in N cases of a test marked `sampled(N)` to `-m long`.

    Stacked `parametrize` marks make a table, of which every Nth diagonal stays. Of a single list
    every Nth case stays, which misses a value that alternates in step with N.
    """
    if config.getoption("--on-vulkan"):
        items[:] = [item for item in items if "vulkan" in item.fixturenames]
    axes = collections.defaultdict(dict)
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            diagonal = 0
            for mark in item.iter_markers("parametrize"):
                names = (mark.args[0],) if isinstance(mark.args[0], str) else mark.args[0]
                places = axes[item.function, names]
                value = repr([item.callspec.params[name] for name in names])
                diagonal += places.setdefault(value, len(places))
            if diagonal % sampled.args[0]:
                item.add_marker(pytest.mark.long)


def pytest_collection_finish():
    """Spares the collector from walking PyTorch and `transformers` again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _quiet_vulkan():
    with pytest.MonkeyPatch.context() as patch:
        demote_pollers(patch)
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for this test and the processes that it starts."""
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
