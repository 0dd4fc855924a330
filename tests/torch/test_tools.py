"""A converted model does all that the original did, in PyTorch's own tools."""

import copy
import io

import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.utils.flop_counter import FlopCounterMode

import convgen
from convgen.torch import convert, explain, unconvert
from tests.torch.tools import Block, assert_close, classifier, conv, images, needs_torchscript

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def _through_onnx(dynamo):
    def exported(model, x):
        torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=dynamo)
        session = onnxruntime.InferenceSession(file.getvalue())
        return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return exported


def _saved(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


EXPORTERS = {
    "trace": lambda model, x: _saved(torch.jit.trace(model, x, check_trace=False)),
    "script": lambda model, x: _saved(torch.jit.script(model)),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict_export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "onnx": _through_onnx(dynamo=True),
    "older_onnx": _through_onnx(dynamo=False),
}


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    "exporter",
    [
        pytest.param(each, id=name, marks=[needs_torchscript] * (name in ("trace", "script")))
        for name, each in EXPORTERS.items()
    ],
)
@torch.no_grad()
def test_an_exported_model_is_plain_pytorch(exporter, fuse, launches):
    layers = nn.ConvTranspose2d(8, 8, 2), conv(padding_mode="reflect"), classifier()
    theirs, x = nn.Sequential(*layers).eval(), images()
    exported = exporter(convert(copy.deepcopy(theirs), fuse=fuse, linear=True), images())
    assert_close(exported(x), theirs(x))
    assert not launches


@torch.no_grad()
def test_fx_traces_a_fused_model():
    theirs, x = Block().eval(), images()
    traced = torch.fx.symbolic_trace(convert(copy.deepcopy(theirs), fuse=True))
    assert traced.code == torch.fx.symbolic_trace(theirs).code
    assert_close(convert(traced, fuse=True)(x), theirs(x))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(2, 1, 1), (1, 2, 2, 2)),
        (nn.ConvTranspose2d(2, 4, 2, 2, groups=2), (2, 2, 2, 3)),
        (nn.Linear(2, 3), (1, 3, 2, 2)),
    ],
)
def test_batched_backward_passes(layer, shape):
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last)

    def derivatives(model):
        yield jacobian(model, x, vectorize=True)
        yield hessian(lambda x: model(x).square().sum(), x, vectorize=True)
        y, tensors = model(x), list(model.parameters())
        batch = torch.arange(3.0 * y.numel()).view(3, *y.shape)
        yield from torch.autograd.grad(y, tensors, batch, is_grads_batched=True, retain_graph=True)
        yield from torch.vmap(lambda g: torch.autograd.grad(y, tensors, g))(batch)

    ours = convert(copy.deepcopy(layer), linear=True)
    for pair in zip(derivatives(ours), derivatives(layer), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("fuse", [False, True])
def test_flops_are_counted(fuse, launches):
    def flops(model):
        with FlopCounterMode(display=False) as counter, torch.set_grad_enabled(not fuse):
            y = model(images())
            assert fuse or y.sum().backward() is None
        return counter.get_total_flops()

    theirs = nn.Sequential(conv(), nn.ConvTranspose2d(8, 8, 3, padding=1), nn.Linear(6, 5)).eval()
    assert flops(convert(copy.deepcopy(theirs), fuse=fuse, linear=True)) == flops(theirs)
    assert launches


def test_unconvert_gives_the_classes_back(launches):
    model = nn.Sequential(classifier(), nn.utils.parametrizations.weight_norm(nn.Linear(5, 2)))
    classes = [type(each).__mro__[1:] for each in model.modules()]
    assert unconvert(convert(model.eval(), fuse=True, linear=True)) is model
    assert [type(each).__mro__[1:] for each in model.modules()] == classes
    model(images())
    assert not launches


def test_explain_names_each_layer():
    model = nn.ModuleDict({"a": conv(), "b": nn.Linear(2, 2), "c": conv()})
    model["c"].forward = print
    with pytest.warns(convgen.torch.FallbackWarning):
        convert(model)
    assert explain(model).splitlines() == [
        "a (Conv2d) is converted.",
        "b (Linear) stays with PyTorch: convert(linear=True) takes it.",
        "c (Conv2d) stays with PyTorch: its forward has been replaced.",
    ]


@pytest.mark.parametrize("fuse", [False, True])
def test_strict_reaches_every_pass_and_survives_a_copy(fuse, launches):
    model = copy.deepcopy(convert(Block().eval(), fuse=fuse, strict=True))
    with torch.set_grad_enabled(not fuse):
        y = model(images())
    assert fuse or y.sum().backward() is None
    assert [problem.strict for problem in launches] == [True] * (2 if fuse else 5)


@pytest.mark.parametrize("way", ["converted", "fused", "backend"])
@torch.no_grad()
def test_a_frozen_layer_of_small_integers_counts_exactly(way, no_graphs):
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False).eval().requires_grad_(False)
    nn.init.ones_(layer.weight)
    mask = (torch.rand(1, 1, 24, 24) > 0.8).float().expand(1, 64, 24, 24)
    expected = layer(mask := mask.contiguous(memory_format=torch.channels_last))
    if way == "backend":
        assert torch.equal(torch.compile(layer, backend="convgen")(mask), expected)
    else:
        assert torch.equal(convert(layer, fuse=way == "fused")(mask), expected)


def test_the_gradients_of_a_first_step_compile_together(no_kernels, monkeypatch):
    asked, compile_many = [], convgen.compile_many
    monkeypatch.setattr("convgen.torch._kernels.usable_cores", lambda: 2)
    monkeypatch.setattr(
        convgen,
        "compile_many",
        lambda many, target: compile_many(asked.append(list(many)) or asked[-1]),
    )
    model = convert(nn.Sequential(conv(), conv(padding=0)))
    model(images().requires_grad_()).sum().backward()
    assert list(map(len, asked)) == [1, 2, 3]
