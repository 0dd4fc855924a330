import pytest

from tests.torch import checks


@pytest.mark.sampled(40)
@pytest.mark.parametrize("seed", range(200))
def test_inference(seed):
    checks.check_inference(seed)


@pytest.mark.sampled(40)
@pytest.mark.parametrize("seed", range(200))
def test_training(seed):
    checks.check_training(seed)
