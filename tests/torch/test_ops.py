import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import convgen
import convgen.torch as ours
from tests.torch.tools import assert_close, assert_same_layer, images

IMAGE, WEIGHT, WINDOW = (4, 8, 6, 6), (8, 8, 3, 3), ([1, 1], [1, 1], [1, 1], 1, True)
OPS = {
    "forward": (IMAGE, WEIGHT, IMAGE),
    "backward_data": (IMAGE, WEIGHT, IMAGE),
    "backward_weight": (IMAGE, IMAGE, WEIGHT),
}


@pytest.mark.parametrize("name", OPS)
def test_opcheck(name):
    *shapes, result = OPS[name]
    first, second = (torch.randn(shape, requires_grad=True) for shape in shapes)
    bias = torch.randn(8, requires_grad=True) if name == "forward" else None
    op = getattr(torch.ops.convgen, name).default
    torch.library.opcheck(op, (first, second, bias, result, *WINDOW))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda *given: ours.conv2d(*given, stride=2), [(2, 2, 5, 4), (3, 2, 3, 2), (3,)]),
        (lambda *given: ours.conv_transpose2d(*given, stride=2), [(2, 3, 2, 2), (3, 2, 3, 2)]),
        (ours.linear, [(3, 4), (2, 4)]),
    ],
    ids=["conv2d", "conv_transpose2d", "linear"],
)
def test_first_and_second_derivatives(function, shapes):
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert gradcheck(function, tensors)
    assert gradgradcheck(function, tensors)


@pytest.mark.parametrize(
    ("second", "shape"),
    [
        (torch.zeros(8, 7, 3, 3), IMAGE),
        (torch.zeros(WEIGHT), (5, 8, 6, 6)),
        (torch.zeros(WEIGHT).half(), IMAGE),
    ],
)
def test_an_op_refuses_tensors_that_are_not_one_layers(second, shape):
    with pytest.raises(convgen.OperandError):
        torch.ops.convgen.forward(images(), second, None, shape, *WINDOW)


def _layers(functions, x, weight, bias):
    return functions.conv2d(functions.conv2d(x, weight, bias, padding="same"), weight, bias, 1, 1)


def test_torch_compile_takes_the_whole_graph_for_any_batch(launches):
    """The default backend would add only generated C++ for the bias gradient."""
    compiled = torch.compile(
        lambda *given: _layers(ours, *given), fullgraph=True, backend="aot_eager"
    )
    for batch in 4, 3, 2:
        tensors = images(batch), torch.randn(WEIGHT), torch.randn(8)
        assert_same_layer(compiled, lambda *given: _layers(F, *given), *tensors)
    assert len(launches) == 3 * 6


def test_checkpointing_and_a_changed_operand():
    x, weight, bias = images(), torch.randn(WEIGHT, requires_grad=True), torch.randn(8)
    assert_same_layer(
        lambda *given: checkpoint(_layers, ours, *given, use_reentrant=False),
        lambda *given: _layers(F, *given),
        *(x, weight, bias),
    )
    result = ours.conv2d(x, weight, bias, padding=1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_profiler_names_the_op():
    tensors = images(), torch.randn(WEIGHT), torch.randn(8)
    with torch.inference_mode(), torch.autograd.profiler.profile() as profile:
        assert_close(_layers(ours, *tensors), _layers(F, *tensors))
    assert [event.name for event in profile.function_events].count("convgen::forward") == 2
