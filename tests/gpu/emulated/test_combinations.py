"""Every algorithm with every tile kind, in every pass."""

import pytest

from convgen._blueprint import ALGORITHMS, TILE_KINDS
from tests.gpu.emulated.cases import INSTRUCTIONS, PASSES, blueprint, ragged
from tests.gpu.tools import check_emulated


def cases():
    """Register tiles take one pass each: Vulkan runs them in all, and the fills are the same."""
    for kind in TILE_KINDS:
        for number, algorithm in enumerate(ALGORITHMS):
            for name in PASSES:
                rest = kind == "register" and name != PASSES[number % len(PASSES)]
                yield pytest.param(kind, algorithm, name, marks=[pytest.mark.long] * rest)


@pytest.mark.parametrize(("kind", "algorithm", "name"), list(cases()))
def test_it_matches_the_reference(kind, algorithm, name):
    problem = ragged(name, dtype="f32" if kind == "register" else "f16")
    _, (launch,) = check_emulated(problem, blueprint(kind, algorithm))
    tma, specialized = algorithm.endswith("tma"), algorithm.startswith("specialized")
    assert [each for each in INSTRUCTIONS if launch.ran(INSTRUCTIONS[each])] == [kind]
    assert launch.ran("ldmatrix") == (kind == "mma")
    assert launch.ran("cp.async.bulk.tensor") == tma
    assert launch.ran("cp.async.bulk.tensor.4d") == (tma and name != "gemm")
    assert launch.ran("cp.async.cg") == ("_async_" in algorithm and not tma)
    assert launch.ran("ld.global") == ("_sync_" in algorithm)
    assert launch.ran("mbarrier") == (tma or specialized)
    assert kind in ("register", "cmma") or not launch.conflicts()
