"""That the contenders run one model on one input. No test looks at how long anything took."""

import pytest
import torch
from torch import nn

from scripts.bench.models import cases, compare
from scripts.bench.models.options import LAYOUTS, MODELS
from scripts.errors import ScriptError
from tests.torch.tools import classifier


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """A network whose kernels other tests compile, on one thread."""
    monkeypatch.setattr(cases, "_classifier", lambda _: classifier())
    monkeypatch.setattr(cases, "_IMAGE", (8, 6, 6))
    monkeypatch.setattr(compare, "_BLOCK_SECONDS", 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("name", "peers"), [("resnet50", ["onnxruntime"]), ("resnet18", [])])
def test_every_contender_is_checked_and_timed(name, peers):
    seconds = compare.times(cases.Case(name, 4), "channels_last", peers, rounds=1)
    assert list(seconds) == ["convgen", *LAYOUTS, *peers]


def test_a_model_that_computes_something_else_is_not_timed(monkeypatch):
    monkeypatch.setattr("convgen.torch.convert", lambda model, **_: model.append(nn.ReLU()))
    with pytest.raises(ScriptError, match="on convgen has a relative error"):
        compare.times(cases.Case("resnet50", 4), "channels_last", [], rounds=1)


def test_the_options_name_every_model():
    assert {case.name for case in cases.CASES} == set(MODELS)
