"""What PyTorch's ONNX exporter would lose on the way, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convgen
from convgen import Dynamic, Network
from tests.network.models import assert_close


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_as_eager(function, calls, tolerance=1e-5, **options):
    network = Network.from_torch(Calls(function), calls[:1], **options)
    model = convgen.compile(network).load()
    for x in calls:
        assert_close(model(x), [each.numpy() for each in function(x)], tolerance)


def images(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def test_pools_keep_their_divisor_and_splits_are_views():
    def function(x):
        pooled = nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=2)(x)
        cube = F.avg_pool3d(x, 2, divisor_override=5)
        return pooled, cube, *x.chunk(2, 1), *x.split([1, 4], 1), *x.split(3, -1)

    assert_as_eager(function, images((2, 5, 8, 7)))


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_resizing_takes_the_pixels_that_eager_pytorch_does(is_dynamic):
    def function(x):
        return (
            F.interpolate(x, (5, 22)),
            F.interpolate(x, (7, 22), mode="nearest-exact"),
            F.interpolate(x, scale_factor=(1.7, 0.53)),
            F.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
            F.interpolate(x, (4, 9), mode="bicubic", antialias=True),
        )

    calls = images((1, 2, 10, 26), *[(1, 2, 7, 100), (1, 2, 30, 33)] * is_dynamic)
    shapes = {"x": (1, 2, Dynamic(64, 10), Dynamic(128, 26))} if is_dynamic else None
    assert_as_eager(function, calls, shapes=shapes)


def test_statistics_of_the_batch_angles_and_stacks():
    def function(x):
        normal = F.batch_norm(x, torch.zeros(3), torch.ones(3), x[0, :, 0], training=True)
        return (
            normal,
            torch.atan2(*x.round()),
            torch.hstack([x, normal]),
            torch.linalg.norm(x, keepdim=True),
        )

    assert_as_eager(function, [x.where(x.round() != 0, 0) for x in images((2, 3, 40))])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "has a dropout_p"),
        (lambda x: x.scatter_reduce(2, x.long() * 0, x, "mean"), "takes a mean"),
        (torch.view_as_complex, r"computes .* of complex64"),
    ],
)
def test_what_the_exporter_would_change_is_refused(function, message):
    with pytest.raises(convgen.ProblemError, match=message):
        Network.from_torch(Calls(function), images((1, 1, 3, 2)))


def test_a_scatter_into_zeros_does_not_remember_the_last_call():
    calls = [torch.tensor([[0]]), torch.tensor([[1]])]
    assert_as_eager(lambda at: [torch.zeros(1, 100).scatter(1, at, 1.0)], calls, 0)
