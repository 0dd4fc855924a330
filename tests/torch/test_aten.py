"""Each lowering against PyTorch. Many share a network, as each network costs a compile."""

import logging
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.torch.tools import conv

GAIN, BIAS, MEAN = (nn.Parameter(torch.linspace(low, 2, 8)) for low in (-1, -2, 0.5))
MATRIX, STACK = nn.Parameter(torch.eye(8).flip(0) + 0.1), nn.Parameter(torch.rand(8, 4, 3, 2) - 0.5)
GRID = torch.linspace(-1.3, 1.2, 30).reshape(2, 3, 5).movedim(0, -1)

GROUPS = {
    "activations": lambda y: [
        *(f(y) for f in (F.relu6, F.elu, F.selu, F.mish, F.hardsigmoid, F.softplus, F.gelu)),
        F.leaky_relu(y, 0.3),
        F.softplus(y, beta=2, threshold=1),
        F.prelu(y, GAIN),
        F.glu(y, 1),
        F.hardtanh(y, -0.5, 0.25),
    ],
    "arithmetic": lambda y: [
        2 - y / 3,
        torch.sub(y, y[:1], alpha=0.5) / (y.abs() + 1),
        y.clamp(min=-0.1) + y.clamp(max=0.2) + y.clamp(-math.inf, 0.3) + y.clamp(y[:1], 1 + y * 0),
        torch.maximum(y, y.sin()) - torch.minimum(y.cos(), y.erf()),
        (y**2 + 1).rsqrt() + (y.exp() + 1).log().sqrt() + (2 + y.tanh()).reciprocal(),
        torch.where(y > 0.1, y, -y.expm1()),
        y.masked_fill(y <= y[:1], -math.inf),
        y.to(torch.bfloat16).float() * 0,
        y != y,
        y.abs() ** 0.3,
    ],
    "reductions": lambda y: [
        y.mean((2, 3)),
        y.sum(-1, keepdim=True),
        y.mean(),
        y.amax(1) - y.amin(1),
        torch.linalg.vector_norm(y, dim=(2, 3), keepdim=True),
        y.softmax(1),
        y.log_softmax(-1),
    ],
    "norms": lambda y: [
        F.batch_norm(y, BIAS.detach(), MEAN.detach(), eps=0.1),
        F.group_norm(y, 2, GAIN, BIAS),
        F.instance_norm(y, weight=GAIN, eps=0.01),
        F.layer_norm(y.movedim(1, -1), [8], GAIN),
    ],
    "views": lambda y: [
        each + 1
        for each in (
            y[:, -3:, 1::2, :-1],
            y[-1, :, 2].t(),
            y.transpose(1, -1).reshape(-1, 4),
            y[:, :1].squeeze(1).unsqueeze(-1).expand(-1, -1, -1, 2),
            y.split([3, 5], 1)[1],
            y.chunk(3, 1)[2],
            y.unbind(1)[5],
        )
    ],
    "copies": lambda y: [
        torch.cat([y, y[:, :3] * 2], 1),
        torch.stack([y, -y], -1),
        F.pad(y, (1, 2, -1, 0), value=3),
        F.pad(y, (2, 1, 0, 1), mode="reflect"),
        F.pad(y, (0, 3, 2, 0), mode="replicate"),
        F.pixel_shuffle(y, 2),
    ],
    "indexing": lambda y: [
        y.relu().argmax(1),
        (y + 1).log().argmin(-1, keepdim=True),
        *y.max(2),
        y.min(0, keepdim=True).values,
        y.gather(1, y.argmin(1, keepdim=True)),
        y.index_select(-1, y[0, 0].argmax(1)),
        y.argmax(2).float() / 2,
        y.flip(1, -1).cumsum(2),
        *(
            F.grid_sample(y, GRID.expand(y.shape[0], -1, -1, -1), *how)
            for how in [("bilinear", "zeros", False), ("bicubic", "reflection", True)]
        ),
    ],
    "selection": lambda y: [
        F.embedding(y.argmax(1), MATRIX),
        y[:, :, y[0, 0].argmax(0)],
        y.scatter(1, y.argmax(1, keepdim=True), -y),
        y.scatter_add(1, y.argmax(1, keepdim=True).expand(-1, 2, -1, -1), y),
        *y.topk(3, 1),
        *y.relu().sort(stable=True, dim=-1, descending=True),
        y.sort(2).values,
        y.tril(1) - y.triu(-2).tanh().cumprod(1),
    ],
    "attention": lambda y: [
        F.scaled_dot_product_attention(
            heads := y.flatten(2).mT[:, None].contiguous(), -heads, heads
        ),
        F.scaled_dot_product_attention(heads, heads, heads, is_causal=True, scale=0.7),
        F.scaled_dot_product_attention(heads, heads, heads, heads[..., :1] > heads[..., :1].mT),
    ],
    "pooling": lambda y: [
        F.max_pool2d(y, 3, 2, 1),
        F.max_pool2d(y, (2, 3), dilation=(2, 1), ceil_mode=True),
        F.max_pool1d(y.flatten(2), 3),
        F.avg_pool2d(y, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(y, 3, 1, 1, count_include_pad=False),
        F.avg_pool3d(y[:, None], 2),
        F.avg_pool2d(y, 2, divisor_override=3),
    ],
    "resizing": lambda y: [
        F.interpolate(y, scale_factor=3.0),
        F.interpolate(y, size=(7, 22)),
        F.interpolate(y.flatten(2), scale_factor=1.01),
        F.interpolate(y, scale_factor=(2.0, 1.0), mode="bilinear"),
        F.interpolate(y, size=(4, 13), mode="bilinear"),
        F.interpolate(y, size=(9, 1), mode="bilinear", align_corners=True),
    ],
    "layers": lambda y: [
        F.conv2d(y, STACK, GAIN, padding="same", groups=2),
        F.conv_transpose2d(y, STACK, stride=2, padding=1, output_padding=(1, 0)),
        F.linear(y.movedim(1, -1), MATRIX, BIAS),
    ],
    "fixed_sizes": lambda y: [
        F.avg_pool2d(y, 100, 100, ceil_mode=True),
        F.adaptive_avg_pool2d(y, (3, 2)),
        F.interpolate(y, scale_factor=1.25, mode="bilinear"),
        y.flatten(2) @ y.flatten(2).mT,
    ],
}
LEFT = {
    "it rounds the quotient": lambda y: torch.div(y, 0.5, rounding_mode="floor"),
    "its further results are read": lambda y: F.max_pool2d(y, 2, return_indices=True)[1],
    "its windows differ in size": lambda y: F.adaptive_avg_pool2d(y, 4),
    "depends on its tensor's layout": lambda y: F.interpolate(y, scale_factor=2.05),
    "it is not the Euclidean norm": lambda y: torch.linalg.vector_norm(y, 1, dim=1),
    "a tensor of torch.float64": lambda y: y.double() * 0.1,
}


@torch.no_grad()
def check(function, shapes, **options):
    layer = conv()
    run = torch.compile(lambda x: function(layer(x)), backend="convgen", fullgraph=True, **options)
    for shape in shapes:
        x = torch.randn(shape)
        for ours, theirs in zip(run(x), function(layer(x)), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.fixture
def log(caplog, no_graphs):
    caplog.set_level(logging.INFO, "convgen.torch")
    return caplog


@pytest.mark.parametrize("group", GROUPS)
def test_operators_run_in_the_network(group, log, networks):
    check(GROUPS[group], [(4, 8, 6, 6)])
    assert "stays out" not in log.text
    assert len(networks) == 1


@pytest.mark.sampled(3)
@pytest.mark.parametrize("group", GROUPS)
def test_operators_take_dynamic_sizes(group, log, networks):
    check(GROUPS[group], [(3, 8, 7, 10), (2, 8, 12, 9), (5, 8, 11, 14)], dynamic=True)
    assert networks


def test_what_is_not_lowered_is_left_to_pytorch_with_a_reason(log):
    check(lambda y: [function(y) for function in LEFT.values()], [(4, 8, 6, 6)])
    assert [reason for reason in LEFT if reason not in log.text] == []


@torch.no_grad()
def test_a_bad_index_gets_pytorchs_own_error(networks):
    layer, x = conv(), torch.randn(2, 8, 6, 6)
    run = torch.compile(lambda x, at: layer(x).index_select(1, at), backend="convgen")
    torch.testing.assert_close(run(x, torch.tensor([7, 0])), layer(x)[:, [7, 0]])
    for bad in -1, 8:
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)ind(ex|ices)"):
            run(x, torch.tensor([0, bad]))
    assert len(networks) == 1
