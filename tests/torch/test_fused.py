import copy
import gc
import logging
import random
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from convgen import Epilogue
from convgen._runtime.model import Model
from convgen.torch import FallbackWarning, convert, explain
from tests.torch.tools import Block, Net, assert_agree, assert_close, classifier, conv, images, norm

BIAS, RELU = Epilogue(bias=True), Epilogue(bias=True, activation="relu")
ADD_RELU = Epilogue(bias=True, beta=1.0, activation="relu")


@pytest.fixture(autouse=True)
def _no_grad(no_graphs):
    with torch.no_grad():
        yield


def pair(model):
    return convert(copy.deepcopy(model.eval()), fuse=True), model


@pytest.mark.parametrize("channels_last", [True, False])
def test_norms_residuals_and_activations_are_folded(channels_last, launches):
    assert_agree(*pair(classifier()), channels_last=channels_last)
    first = ADD_RELU if channels_last else BIAS  # an epilogue reads only its own layout
    assert [problem.epilogue for problem in launches] == [RELU, first, RELU, ADD_RELU] * 3
    assert {problem.layout for problem in launches} == {"channels_last"}


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("module", "name"),
    [
        (nn.ReLU6(), "clip(y, 0, 6)"),
        (nn.GELU(), "gelu"),
        (nn.GELU("tanh"), "gelu_tanh"),
        (nn.SiLU(inplace=True), "silu"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.Tanh(), "tanh"),
        (nn.Hardswish(), "hardswish"),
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


GRAPHS = {
    "two_readers": lambda n, x: (y := n.a(x)).relu() * y,
    "added_to_itself": lambda n, x: (y := n.a(x)) + y,
    "broadcast_add": lambda n, x: n.a(x) + x[:1],
    "scaled_add": lambda n, x: torch.add(n.a(x), x, alpha=2),
    "norm_after_relu": lambda n, x: n.norm(n.a(x).relu()),
    "two_branches": lambda n, x: F.relu(n.a(x) + n.b(x)),
    "shared_layer": lambda n, x: n.norm(n.a(n.a(x).relu())).relu(),
    "padded": lambda n, x: n.valid(F.pad(x, (1, 1, 1, 1))).relu(),
    "computed_weight": lambda n, x: F.conv2d(x, n.a.weight * 2, n.a.bias, 1, 1).relu(),
    "input_changed": _input_changed_before_the_add,
    "added_into_the_shortcut": _added_into_the_shortcut,
    "changed_through_a_view": _changed_through_a_view,
    "shortcut_read_again": _shortcut_read_again,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_fusion_keeps_the_result(name, networks):
    models = pair(Net(GRAPHS[name]))
    with (torch.inference_mode if len(name) % 2 else torch.no_grad)():
        assert_agree(*models)
    assert len(networks) == 1
    assert explain(models[0]).startswith("The model (Net) is fused.")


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


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(20))
def test_layers_share_memory_only_where_none_is_still_read(seed):
    assert_agree(*pair(Web(seed)))


def test_a_view_finds_the_strides_that_it_was_written_for():
    model = Net(lambda n, x: F.max_pool2d(n.a(x).relu(), 2).view(4, -1))
    assert_agree(*pair(model), channels_last=False)


@pytest.mark.parametrize(
    "function",
    [lambda n, x: x if x.flatten()[0] > 0 else -x, lambda n, x: x * float(x.numpy().max())],
    ids=["branches", "uses_numpy"],
)
def test_python_that_cannot_be_captured_runs_around_fused_parts(function, launches, caplog):
    caplog.set_level(logging.INFO, "convgen.torch")
    model = Net(lambda n, x: n.block(function(n, x)))
    model.block = Block()
    models = pair(model)
    assert_agree(*models)
    assert [problem.epilogue for problem in launches] == [RELU, ADD_RELU] * 3
    assert "Net is fused only in parts" in caplog.text
    assert "(Net) runs its own Python, as PyTorch cannot capture it" in explain(models[0])
    assert "block (Block) is fused." in explain(models[0])


def test_a_hook_inside_is_called_and_fusion_resumes_without_it(launches):
    (ours, theirs), seen = pair(Block()), []
    with ours.body[0].register_forward_hook(lambda _, __, y: seen.append(y)):
        assert_agree(ours, theirs)
        assert "a module inside it has a hook" in explain(ours)
    assert_agree(ours, theirs)
    assert len(seen) == 3
    assert [problem.epilogue for problem in launches[-2:]] == [RELU, ADD_RELU]


def test_a_bad_call_gets_pytorchs_error_and_later_calls_are_fused(launches):
    ours, theirs = pair(Block())
    with pytest.raises(RuntimeError, match="to have 8 channels"):
        ours(images()[:, :7])
    assert_agree(ours, theirs)
    assert [problem.epilogue for problem in launches] == [RELU, ADD_RELU] * 3


def test_weights_that_change_with_every_call_are_not_packed_again(networks):
    models = pair(Block())
    for _ in range(8):
        for model in models:
            model.body[0].weight.data.mul_(0.9)
        assert_agree(*models, calls=1)
    assert len(networks) == 2
    assert_agree(*models)
    assert len(networks) == 3


def test_a_float_that_changes_with_every_call_causes_no_new_capture(networks):
    (ours, theirs), x = pair(Net(lambda n, x, t: n.b(n.a(x) * t + x) / (1 + t))), images()
    for step in range(12):
        assert_close(ours(x, 0.3 + step), theirs(x, 0.3 + step))
    assert len(networks) == 2  # for the first value, and for any
    assert "(Net) is fused." in explain(ours)


def test_a_dropped_model_is_freed_at_once(monkeypatch):
    watched, run = [], Model._run_at
    monkeypatch.setattr(Model, "_run_at", lambda *a: (watched.append(weakref.ref(a[0])), run(*a)))
    gc.disable()
    try:
        for _ in range(2):  # The first is captured, and the second meets its graph.
            model = convert(Block().eval(), fuse=True)
            model(images())
            watched += map(weakref.ref, (model, model.body[0].weight))
            del model
            assert [each() for each in watched] == [None] * 3
            watched.clear()
    finally:
        gc.enable()


def test_any_batch_runs_on_the_second_network(networks):
    models = pair(classifier())
    for batch in 4, 3, 6, 2, 9:
        assert_agree(*models, calls=1, batch=batch)
    assert len(networks) == 2


def test_an_empty_batch():
    assert_agree(*pair(Block()), batch=0)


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


def test_converting_again_without_fuse_undoes_it(launches):
    ours, theirs = pair(Block())
    assert_agree(convert(ours), theirs)
    assert {problem.epilogue for problem in launches} == {BIAS}
