import pytest

from tests.network.drawing import check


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
