import pytest

from convgen import Target
from tests.network.drawing import NARROW, check, shipping
from tests.support.cpu import runs_here


@pytest.mark.sampled(16)
@pytest.mark.parametrize("seed", range(400))
def test_a_drawn_graph_on_the_cpu(seed):
    check(seed)


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(1000, 1040))
def test_a_drawn_graph_on_vulkan(seed, vulkan):
    check(seed, "vulkan")


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(2000, 2020))
def test_a_drawn_graph_in_the_emulator(seed):
    check(seed, "cuda:sm_80")


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(200))
def test_a_drawn_graph_of_narrow_numbers(seed):
    check(seed, families=NARROW)


@pytest.mark.skipif(not runs_here("cpu:x86-64-v2"), reason="builds for x86-64")
@pytest.mark.parametrize("way", ["library", "session", "quantize"])
def test_a_drawn_graph_as_it_ships(way):
    assert getattr(shipping, f"check_{way}")(7, Target("cpu")) is not False
