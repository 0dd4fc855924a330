"""After any change that affects a model's result, no call reuses an outdated capture."""

import collections
import copy
import types
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from convgen.torch import _region, convert, explain, refresh, unconvert
from tests.torch.tools import Block, Net, assert_agree, conv, images, needs_torchscript

WAYS = {
    "fused": lambda model: convert(model, fuse=True),
    "backend": lambda model: torch.compile(model, backend="convgen"),
}
SCALE = 1.0


@pytest.fixture(params=WAYS)
def built(request, no_graphs):
    """Gives a function that makes a model twice, and returns a runner of the first, and both."""

    def build(make):
        models = []
        for _ in range(2):
            torch.manual_seed(1)
            models.append(make().eval())
        return WAYS[request.param](models[0]), *models

    with torch.no_grad():
        yield build


def _step_fused_adamw(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


def _average_through_data(model):
    for parameter in model.parameters():
        parameter.data.mul_(0.99).add_(torch.randn_like(parameter.contiguous()), alpha=0.01)


def _transpose_data(model):
    model.body[0].weight.data = model.body[0].weight.data.transpose(2, 3)


def _train_a_step(model):
    model.train()(torch.ones(4, 8, 6, 6).contiguous(memory_format=torch.channels_last))
    model.eval()


CHANGES = {
    "fused_adamw": _step_fused_adamw,
    "average": _average_through_data,
    "transposed": _transpose_data,
    "clipped": lambda model: (w := model.body[0].weight.data).clamp_(max=0.97 * w.max()),
    "numpy": lambda model: model.body[1].running_mean.numpy().fill(2),
    "one_element": lambda model: model.body[0].weight[0, 0, 0, 2].add_(1),
    "state_dict": lambda model: model.load_state_dict(Block().state_dict()),
    "parameter": lambda model: setattr(model.body[0], "bias", nn.Parameter(torch.randn(8))),
    "storage": lambda model: setattr(model.body[0].bias, "data", torch.randn(8)),
    "attribute": lambda model: setattr(model.body[1], "eps", 1.0),
    "module": lambda model: model.body.__setitem__(2, nn.Identity()),
    "training": _train_a_step,
    "one_norm_training": lambda model: model.body[1].train(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_the_model_is_seen(change, built):
    run, ours, theirs = built(Block)
    assert_agree(run, theirs, calls=2)
    for model in ours, theirs:
        torch.manual_seed(9)
        change(model)
    assert_agree(run, theirs)


def _step_one_row(layer, row):
    layer.weight.grad = torch.zeros_like(layer.weight)
    layer.weight.grad[row] = 1
    torch.optim.SGD([layer.weight], lr=0.01, fused=True).step()


def _load_one_row(layer, row):
    state = {name: each.clone() for name, each in layer.state_dict().items()}
    state["weight"][row] /= 2
    layer.load_state_dict(state)


SMALL_CHANGES = [
    _step_one_row,
    _load_one_row,
    lambda layer, row: layer.weight.data[row].zero_(),
    lambda layer, row: layer.bias.detach().numpy().__setitem__(row, 0.03),
    lambda layer, row: layer.weight.data[row, :2].neg_(),
    lambda layer, row: (w := layer.weight.data[row]).copy_(w.flip(0)),
]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_to_any_one_row_is_seen(mode, built, launches, monkeypatch):
    monkeypatch.setattr(_region, "_REPAYING_CALLS", 0)  # so that every call has packed weights
    with mode():
        run, ours, theirs = built(lambda: nn.Sequential(nn.Conv2d(8, 64, 1)))
        for row, change in zip(range(3, 64, 11), SMALL_CHANGES, strict=True):
            assert_agree(run, theirs)
            change(ours[0], row), change(theirs[0], row)
        assert_agree(run, theirs)
    assert len(launches) == 7 * 3


@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_frozen_weights_change_at_a_refresh(way, no_graphs):
    model, x = Block().eval(), images()
    if way == "fused":
        run = convert(model, fuse=True, freeze=True)
    else:
        run = torch.compile(model, backend="convgen", options={"freeze": True})
    first = run(x)
    model.body[0].weight.add_(1)
    assert torch.equal(run(x), first)
    refresh(model)
    assert_agree(run, unconvert(copy.deepcopy(model)))


@torch.no_grad()
@pytest.mark.parametrize("name", ["attribute", "module", "one_norm_training", "transposed"])
def test_a_frozen_model_needs_a_refresh_only_for_its_weights(name, no_graphs):
    model = Block().eval()
    plain, frozen = copy.deepcopy(model), convert(model, fuse=True, freeze=True)
    assert_agree(frozen, plain, calls=3)
    CHANGES[name](frozen), CHANGES[name](plain)
    assert_agree(refresh(frozen) if name == "transposed" else frozen, plain)
    assert "is fused" in explain(frozen)


def test_only_a_fused_model_can_be_frozen():
    with pytest.raises(ValueError, match="needs fuse=True"):
        convert(Block(), freeze=True)


def test_a_hook_that_is_added_later_is_seen(built):
    run, ours, theirs = built(Block)
    assert_agree(run, theirs)
    for model in ours, theirs:
        model.body[2].register_forward_hook(lambda _, __, y: y * 2)
    assert_agree(run, theirs)
    for model in ours, theirs:
        model.body[0].register_forward_pre_hook(lambda _, x: x[0] + 1)
    assert_agree(run, theirs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@needs_torchscript
def test_a_scripted_activation_in_place_is_kept(built):
    run, _, theirs = built(lambda: nn.Sequential(conv(), torch.jit.script(nn.ReLU(inplace=True))))
    assert_agree(run, theirs)


def _with(function, **attributes):
    model = Net(function)
    vars(model).update(attributes)
    return model


def _remembers(net, x):
    y = net.a(x)
    earlier = net.frames[0] if net.frames else 0
    net.frames.append(y)
    return y + earlier


def _counts(net, x):
    net.calls += 1
    return net.a(x) * net.calls


def _numpy_noise(net, x):
    return net.a(x) + torch.from_numpy(net.noise.standard_normal(6, np.float32))


WITH_STATE = {
    "deque": lambda: _with(_remembers, frames=collections.deque(maxlen=2)),
    "counter": lambda: _with(_counts, calls=0),
    "generator": lambda: _with(
        lambda n, x: n.a(x) + torch.randn(6, generator=n.noise),
        noise=torch.Generator().manual_seed(5),
    ),
    "default_rng": lambda: _with(_numpy_noise, noise=np.random.default_rng(5)),
    "global_noise": lambda: Net(lambda n, x: n.a(x) + torch.rand(())),
    "mask": lambda: Net(lambda n, x: n.a(x) / len(x[x > 0])),
    "writes_its_input": lambda: Net(lambda n, x: n.a(x) + x.mul_(2)),
    "writes_its_buffer": lambda: Net(lambda n, x: n.a(x) + n.norm.running_mean.add_(1)[0]),
}


@pytest.mark.parametrize("make", WITH_STATE.values(), ids=WITH_STATE)
def test_a_model_with_state_follows_it(make, built, launches):
    run, _, theirs = built(make)
    assert_agree(run, theirs, calls=5)
    assert len(launches) == 5


def test_a_nested_setting_and_a_global_are_seen(built, monkeypatch):
    settings = types.SimpleNamespace(test=types.SimpleNamespace(temperature=1.0))
    run, _, theirs = built(
        lambda: _with(lambda n, x: n.a(x) * SCALE / n.cfg.test.temperature, cfg=settings)
    )
    assert_agree(run, theirs)
    settings.test.temperature = 3.0
    assert_agree(run, theirs)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_agree(run, theirs)


def _looks_up(net, x):
    try:
        return net.a(x) * net.table["gain"]
    except KeyError:
        return net.b(x)


def _falls_back_on_odd_sizes(net, x):
    try:
        return net.a(x).view(2, -1, 8, 6, 6).sum(0)
    except RuntimeError:
        return net.b(x)


def test_a_missing_key_is_caught_only_while_it_is_missing(built):
    warnings.filterwarnings("ignore", ".*Dynamo cannot guard it")
    run, ours, theirs = built(lambda: _with(_looks_up, table={}))
    assert_agree(run, theirs)
    ours.table["gain"] = theirs.table["gain"] = 2.0
    assert_agree(run, theirs)


@torch.no_grad()
def test_a_fallback_is_taken_only_while_it_is_needed(no_graphs):
    theirs = Net(_falls_back_on_odd_sizes).eval()
    ours = convert(copy.deepcopy(theirs), fuse=True)
    for batch in 3, 4, 3:
        assert_agree(ours, theirs, batch=batch, channels_last=False)


def _indexes(net, x):
    try:
        return net.a(x)[:, net.indices]
    except (IndexError, RuntimeError):
        return net.b(x)


@torch.no_grad()
def test_a_fused_model_catches_an_error_that_depends_on_the_data(no_graphs):
    theirs = _with(_indexes, indices=(indices := torch.tensor([1, 2]))).eval()
    ours = convert(copy.deepcopy(theirs), fuse=True)
    ours.indices = indices
    for index in 1, 99, 3:
        indices[0] = index
        assert_agree(ours, theirs)


@torch.no_grad()
def test_a_shallow_copy_runs_itself(no_graphs):
    model, x = convert(_with(lambda n, x: n.a(x) * n.gain, gain=1).eval(), fuse=True), images()
    first, twin = model(x), copy.copy(model)
    twin.gain = -1
    assert torch.equal(twin(x), -first)
    assert torch.equal(model(x), first)
