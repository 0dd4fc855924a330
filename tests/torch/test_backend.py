import copy
import functools
import logging
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convgen
from convgen.torch import FallbackWarning, convert
from tests.support.process import python
from tests.torch.tools import (
    Block,
    Net,
    assert_agree,
    assert_close,
    assert_same_layer,
    classifier,
    conv,
    images,
)

pytestmark = pytest.mark.usefixtures("no_graphs")


def compiled(model, **options):
    return torch.compile(model, backend="convgen", **options)


def test_pytorch_finds_the_backend_with_no_import():
    program = """if True:
        import sys, torch
        layer, x = torch.nn.Conv2d(8, 8, 3, padding=1).requires_grad_(False), torch.ones(4, 8, 6, 6)
        assert "convgen" not in sys.modules
        torch.testing.assert_close(torch.compile(layer, backend="convgen")(x), layer(x))
        assert "convgen.torch._region" in sys.modules
    """
    done = python("-c", program)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("converted", [False, True])
@torch.no_grad()
def test_a_whole_model_is_one_network(converted, networks, launches):
    model = classifier().eval()
    assert_agree(compiled(convert(copy.deepcopy(model)) if converted else model), model)
    assert [len(each.layers) for each in networks] == [5]
    assert len(launches) == 3 * 5


def _breaks(net, x):
    y = net.a(x).relu()
    torch._dynamo.graph_break()
    return net.b(y.logcumsumexp(2)) + net.a(x.roll(1, 2))


@torch.no_grad()
def test_pytorch_runs_what_lies_between_networks(networks, caplog):
    caplog.set_level(logging.INFO, "convgen.torch")
    model = Net(_breaks).eval()
    assert_agree(compiled(model), model)
    assert [len(each.layers) for each in networks] == [1, 2]
    assert "logcumsumexp stays out of the networks: convgen does not generate it" in caplog.text


@torch.no_grad()
def test_results_share_memory_as_they_do_in_pytorch():
    model, x = Net(lambda n, x: (y := n.a(x), y[1], x[0], y.clone(), n.a.weight.T)).eval(), images()
    whole, part, first, clone, weight = compiled(model)(x)
    assert_close(whole, model(x)[0])
    assert (part.data_ptr(), first.data_ptr()) == (whole[1].data_ptr(), x.data_ptr())
    assert (weight.data_ptr(), torch.equal(clone, whole)) == (model.a.weight.data_ptr(), True)
    assert clone.data_ptr() != whole.data_ptr()


def _u_net(net, x):
    fine = net.a(x).relu()
    coarse = net.b(F.max_pool2d(fine, 2))
    grown = F.interpolate(coarse, size=fine.shape[2:], mode="bilinear")
    return net.valid(fine + grown).flatten(2).mean(2) / x.shape[2]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="Its own guards tell odd sizes from even.")
@torch.no_grad()
def test_one_network_takes_any_size_until_one_is_far_larger(networks):
    model = Net(_u_net).eval()
    run = compiled(model, dynamic=True)
    for count, shapes in (1, [(2, 7, 10), (3, 9, 12), (5, 16, 13)]), (2, [(2, 90, 11), (2, 7, 10)]):
        for batch, *size in shapes:
            x = torch.randn(batch, 8, *size)
            assert_close(run(x), model(x))
        assert len(networks) == count


@torch.no_grad()
def test_a_region_may_have_any_number_of_results(networks):
    model, x = Net(lambda n, x: [n.a(x) + x for _ in range(40)]).eval(), images()
    for pair in zip(compiled(model)(x), model(x), strict=True):
        assert_close(*pair)
    assert [len(network.layers) for network in networks] == [40]


@torch.no_grad()
def test_a_weight_that_is_an_argument_is_read_in_each_call(networks, launches):
    run, x = compiled(lambda x, w: F.conv2d(x, w, padding=1).relu()), images()
    for weight in torch.randn(2, 8, 8, 3, 3):
        assert_close(run(x, weight), F.conv2d(x, weight, padding=1).relu())
    assert (len(networks), len(launches)) == (0, 2)


@pytest.mark.parametrize("strict", [False, True])
@torch.no_grad()
def test_strict_reaches_every_layer(strict, launches):
    compiled(Block().eval(), options={"strict": strict})(images())
    assert [problem.strict for problem in launches] == [strict] * 2


@pytest.mark.parametrize("options", [{"options": {"fast": True}}, {"mode": "max-autotune"}])
def test_an_unknown_option_is_refused(options):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed) as caught:
        compiled(conv(), **options)(images())
    assert isinstance(caught.value.inner_exception, convgen.ProblemError)


def _steps(model, run, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for x in batches:
        optimiser.zero_grad()
        loss = F.cross_entropy(run(x), torch.arange(len(x)))
        loss.backward()
        optimiser.step()
        yield loss.item()


@pytest.mark.parametrize("sizes", [[4] * 6, pytest.param([4, 3, 5, 2], marks=pytest.mark.long)])
def test_training_follows_pytorchs_losses_and_statistics(sizes, launches):
    theirs = nn.Sequential(nn.ZeroPad2d((2, 0, 0, 2)), conv(padding=0), *classifier()[1:])
    batches = [images(n, channels_last=False) for n in sizes]
    ours = copy.deepcopy(theirs)
    losses = list(_steps(ours, compiled(ours), batches))
    assert losses == pytest.approx(list(_steps(theirs, theirs, batches)), rel=1e-4)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)
    assert len(launches) >= len(sizes) * (3 * 3 - 1)
    assert launches[0].padding == ((0, 2), (2, 0))
    assert {problem.layout for problem in launches} == {"channels_last"}


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_gradients_that_inductor_gets_wrong_or_fails_on(dynamic):
    def function(x):
        each = F.avg_pool1d(x[0], 4, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True)
        each += F.avg_pool3d(x, 4, ceil_mode=True), F.lp_pool2d(x, 2, 4, ceil_mode=True)
        each += (F.pad(x, (1, 2, 0, 1), "replicate"),)
        return torch.cat([y.flatten() for y in each])

    assert_same_layer(compiled(function, dynamic=dynamic), function, images())


def test_training_needs_no_cpp_compiler(monkeypatch, launches):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    theirs, batches = nn.Sequential(Block(), nn.Flatten()), [images()] * 2
    ours = copy.deepcopy(theirs)
    with pytest.warns(FallbackWarning, match="needs g"):
        losses = list(_steps(ours, compiled(ours), batches))
    assert losses == pytest.approx(list(_steps(theirs, theirs, batches)), rel=1e-4)
    assert len(launches) == 2 * 5


def _adds_in_place(net, x):
    y = x * 2
    y += net.valid(F.pad(y, (2, 0, 0, 2)))
    return y


def test_the_input_of_a_folded_padding_may_be_written_to():
    model = Net(_adds_in_place)
    assert_same_layer(compiled(model), model, images())


def _shifts(net, a, b, c):
    a[1:] = a[:-1].clone()
    b[torch.tensor([1, 2])] = b[:2].clone()
    c.scatter_(0, torch.tensor([1, 2, 3, 0]).view(4, 1, 1, 1).expand_as(c), c + 1)
    return net.a(a) + net.a(b) + net.a(c)


def test_a_tensor_is_read_before_it_is_overwritten_in_training():
    model, ours = Net(_shifts), [images() for _ in range(3)]
    theirs = copy.deepcopy(ours)
    assert_close(compiled(model)(*ours), model(*theirs))
    assert all(map(torch.equal, ours, theirs))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("mode", "factor"), [("linear", 1.05), ("bilinear", (1.05, 1.5)), ("nearest-exact", 2.15)]
)
def test_a_scale_factor_that_hardly_changes_the_size(mode, factor, trains):
    def resize(net, x):
        y = net.a(x)[:, :, 0] if mode == "linear" else net.a(x)
        return F.interpolate(y, scale_factor=factor, mode=mode)

    model, x = Net(resize), images()
    with torch.set_grad_enabled(trains):
        assert_close(compiled(model)(x), model(x))


def _checks_its_size(net, x):
    torch._check(x.shape[-1] >= 3)
    return net.a(x)


def _differentiates_a_resize(net, x):
    resize = functools.partial(F.interpolate, scale_factor=2, mode="bilinear")
    return torch.func.jvp(resize, (net.a(x),), (x,))[1]


@pytest.mark.parametrize(
    "function",
    [lambda n, x: n.a(x) * -(x.shape[-1] // -4), _checks_its_size, _differentiates_a_resize],
    ids=["negative divisor", "check", "jvp"],
)
@torch.no_grad()
def test_sizes_that_turn_dynamic(function):
    run = compiled(model := Net(function).eval())
    for width in 6, 9, 16:
        assert_close(run(x := torch.randn(4, 8, 6, width)), model(x))


@torch.no_grad()
def test_a_lazy_negation_is_kept_wherever_a_tensor_is_borrowed():
    a, layer = torch.randn(6, 6, dtype=torch.complex64).conj().imag, conv()
    plain, kernel = a.resolve_neg(), convgen.compile(convgen.Gemm(6, 6, 6)).load()
    for found in convgen.matmul(a, plain), kernel(plain, a), kernel.bind(b=a)(plain):
        assert_close(torch.from_numpy(found), plain @ plain)
    assert_close(torch.from_numpy(convgen.reference(kernel.problem, a, plain)).float(), a @ plain)
    with pytest.raises(convgen.OperandError, match="negated view"):
        kernel(plain, plain, out=a)
    x = torch._neg_view(images())
    for run in compiled(layer), convert(copy.deepcopy(layer)):
        assert_close(run(x), layer(x))
