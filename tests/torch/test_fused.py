import copy
import logging
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convgen import Epilogue
from convgen.torch import FallbackWarning, convert, refresh
from tests.torch.tools import Block, assert_close, classifier, conv, images, norm

BIAS, RELU = Epilogue(bias=True), Epilogue(bias=True, activation="relu")
ADD_RELU = Epilogue(bias=True, beta=1.0, activation="relu")


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.norm, self.function = conv(), conv(), norm(), function
        self.valid = conv(padding=0)

    def forward(self, x):
        return self.function(self, x)


def pair(model):
    return convert(copy.deepcopy(model.eval()), fuse=True), model


def assert_agree(ours, theirs, **form):
    """On the call that is recorded, and on later ones with other data."""
    for seed in range(3):
        x = images(**form)
        given = x.clone(), x.clone()
        torch.manual_seed(seed)
        result = ours(given[0])
        torch.manual_seed(seed)
        expected = theirs(given[1])
        assert_close(result, expected)
        assert result.stride() == expected.stride()
        assert torch.equal(*given)


@pytest.mark.parametrize("channels_last", [True, False])
def test_norms_residuals_and_activations_are_folded(channels_last, launches):
    assert_agree(*pair(classifier()), channels_last=channels_last)
    assert [problem.epilogue for problem in launches] == [RELU, ADD_RELU] * 6
    assert {problem.layout for problem in launches} == {"channels_last"}


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (nn.ReLU6(), "relu6"),
        (nn.GELU(), "gelu"),
        (nn.GELU("tanh"), "gelu_tanh"),
        (nn.SiLU(inplace=True), "silu"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.Tanh(), "tanh"),
        (nn.Hardtanh(0, 1), None),
    ],
)
def test_each_activation_is_recognised(module, name, launches):
    assert_agree(*pair(nn.Sequential(conv(), nn.Dropout(), module)))
    assert launches[-1].epilogue.activation == name


def test_a_norm_folds_into_a_grouped_transposed_layer(launches):
    assert_agree(*pair(nn.Sequential(nn.ConvTranspose2d(8, 8, 2, 2, groups=2, bias=False), norm())))
    assert launches[-1].epilogue == BIAS


def _input_changed_before_the_add(net, x):
    y = x + 1
    z = net.a(y)
    y *= 2
    return (z + y).relu()


def _added_into_the_shortcut(net, x):
    y = x + 1
    view = y[:, :4]
    y += net.a(x)
    return view * 2


def _changed_through_a_view(net, x):
    y = net.a(x)
    y[:, :4] = 0
    return net.norm(y).relu()


def _shortcut_read_again(net, x):
    y = net.a(x)
    return (net.b(x) + y).relu() * y


# What each computes, and the epilogues that it should come to.
GRAPHS = {
    "two_readers": (lambda n, x: (y := n.a(x)).relu() * y, [BIAS]),
    "added_to_itself": (lambda n, x: (y := n.a(x)) + y, [BIAS]),
    "broadcast_add": (lambda n, x: n.a(x) + x[:1], [BIAS]),
    "scaled_add": (lambda n, x: torch.add(n.a(x), x, alpha=2), [BIAS]),
    "norm_after_relu": (lambda n, x: n.norm(n.a(x).relu()), [RELU]),
    "two_branches": (lambda n, x: F.relu(n.a(x) + n.b(x)), [BIAS, ADD_RELU]),
    "shared_layer": (lambda n, x: n.norm(n.a(n.a(x).relu())).relu(), [RELU, RELU]),
    "padded": (lambda n, x: n.valid(F.pad(x, (1, 1, 1, 1))).relu(), [RELU]),
    "computed_weight": (lambda n, x: F.conv2d(x, n.a.weight * 2, n.a.bias, 1, 1).relu(), [BIAS]),
    "input_changed": (_input_changed_before_the_add, [BIAS]),
    "added_into_the_shortcut": (_added_into_the_shortcut, [BIAS]),
    "changed_through_a_view": (_changed_through_a_view, [BIAS]),
    "shortcut_read_again": (_shortcut_read_again, [BIAS, ADD_RELU]),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("function", "epilogues"), GRAPHS.values(), ids=GRAPHS)
def test_only_what_keeps_the_result_is_folded(function, epilogues, mode, launches):
    models = pair(Net(function))
    with mode():
        assert_agree(*models)
    assert [problem.epilogue for problem in launches] == epilogues * 3


class Web(nn.Module):
    """Layers that each read two earlier results, drawn at random. It returns some of them."""

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        self.links = [[draw.randint(max(0, n - 3), n) for _ in range(2)] for n in range(12)]
        self.layers = nn.ModuleList(conv() for _ in self.links)
        self.returned = [*draw.sample(range(12), 2), 12]

    def forward(self, x):
        made = [x]
        for layer, (input, residual) in zip(self.layers, self.links, strict=True):
            y = layer(made[input])
            made.append((y + made[residual] if residual % 3 else y).relu())
        return torch.stack([made[number] for number in self.returned])


@pytest.mark.parametrize("seed", range(20))
def test_layers_share_memory_only_where_none_is_still_read(seed):
    assert_agree(*pair(Web(seed)))


def test_a_view_finds_the_strides_that_it_was_written_for():
    model = Net(lambda n, x: F.max_pool2d(n.a(x).relu(), 2).view(4, -1))
    assert_agree(*pair(model), channels_last=False)


def _counts(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return x * net.calls


IMPURE = {
    "branches": lambda n, x: x if x.flatten()[0] > 0 else -x,
    "masks": lambda n, x: x / len(x[x > 0]),
    "draws": lambda n, x: x + torch.rand(()),
    "counts": _counts,
    "writes_its_input": lambda n, x: x.mul_(2),
    "writes_its_buffer": lambda n, x: x + n.norm.running_mean.add_(1)[0],
    "uses_numpy": lambda n, x: x * float(x.numpy().max()),
}


@pytest.mark.parametrize("function", IMPURE.values(), ids=IMPURE)
def test_python_that_cannot_be_replayed_runs_around_fused_parts(function, launches, caplog):
    caplog.set_level(logging.INFO, "convgen.torch")
    model = Net(lambda n, x: n.block(function(n, x)))
    model.block = Block()
    models = pair(model)
    for _ in range(2):
        assert_agree(*models)
    assert [problem.epilogue for problem in launches[-2:]] == [RELU, ADD_RELU]
    assert "Net is fused only in parts" in caplog.text


def _train_a_step(model):
    model.train()(torch.ones(4, 8, 6, 6).contiguous(memory_format=torch.channels_last))
    model.eval()


CHANGES = {
    "weight": lambda model: model.body[0].weight.mul_(2),
    "statistics": lambda model: model.body[1].running_var.add_(1),
    "state_dict": lambda model: model.load_state_dict(Block().state_dict()),
    "parameter": lambda model: setattr(model.body[0], "bias", nn.Parameter(torch.randn(8))),
    "storage": lambda model: setattr(model.body[0].bias, "data", torch.randn(8)),
    "attribute": lambda model: setattr(model.body[1], "eps", 1.0),
    "module": lambda model: model.body.__setitem__(2, nn.Identity()),
    "hook": lambda model: model.body[0].register_forward_hook(lambda _, __, y: y * 2),
    "training": _train_a_step,
    "one_norm_training": lambda model: model.body[1].train(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_never_served_stale(change):
    models = pair(Block())
    assert_agree(*models)
    for model in models:
        torch.manual_seed(9)
        change(model)
    assert_agree(*models)


def test_the_weights_are_a_snapshot_until_refresh():
    (model, _), x = pair(Block()), images()
    first = model(x)
    model.body[0].weight.data.zero_()
    assert torch.equal(model(x), first)
    assert not torch.equal(refresh(model)(x), first)


def test_any_batch_runs_on_the_first_ones_kernels(no_kernels, launches):
    models = pair(classifier())
    for batch in 4, 1, 6, 0:
        assert_agree(*models, batch=batch)
    assert len(set(launches)) == 2


def test_autograd_gets_the_unfused_model_and_a_warning():
    (ours, theirs), x = pair(Block()), images()
    with torch.enable_grad(), pytest.warns(FallbackWarning, match="Use torch.no_grad"):
        gradients = [torch.autograd.grad(m(x).sum(), m.body[0].weight)[0] for m in (ours, theirs)]
    assert_close(*gradients)


def test_autocast(launches):
    (ours, theirs), x = pair(nn.Sequential(conv(), nn.Identity())), images()
    assert_agree(ours, theirs)
    with torch.autocast("cpu"):
        assert_close(ours(x), theirs(x), bound=2**-7)
    assert launches[-1].dtype == "bf16"


def test_a_failed_compile_leaves_the_steps_to_pytorch(no_kernels, no_compiler):
    with pytest.warns(FallbackWarning, match="No compiler"):
        assert_agree(*pair(classifier()))


def test_one_failed_compile_leaves_the_other_layers_fused(no_kernels, launches, request):
    assert_agree(*pair(nn.Sequential(conv(), nn.ReLU())))
    request.getfixturevalue("no_compiler")
    with pytest.warns(FallbackWarning, match="No compiler"):
        assert_agree(*pair(classifier()), channels_last=False)
    assert [problem.epilogue for problem in launches] == [RELU] * (3 + 3 * 2)


def test_converting_again_without_fuse_undoes_it(launches):
    ours, theirs = pair(Block())
    assert_agree(convert(ours), theirs)
    assert {problem.epilogue for problem in launches} == {BIAS}
