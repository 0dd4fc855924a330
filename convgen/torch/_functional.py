"""The layers of `torch.nn.functional`, with its signatures."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from convgen.torch._routing import route

PerAxis = int | Sequence[int]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv1d` on convgen's kernels."""
    return route(F.conv1d, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv2d` on convgen's kernels."""
    return route(F.conv2d, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv3d` on convgen's kernels."""
    return route(F.conv3d, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv_transpose1d` on convgen's kernels."""
    window = stride, padding, output_padding, groups, dilation
    return route(F.conv_transpose1d, input, weight, bias, *window)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv_transpose2d` on convgen's kernels."""
    window = stride, padding, output_padding, groups, dilation
    return route(F.conv_transpose2d, input, weight, bias, *window)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Compute `torch.nn.functional.conv_transpose3d` on convgen's kernels."""
    window = stride, padding, output_padding, groups, dilation
    return route(F.conv_transpose3d, input, weight, bias, *window)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear` on convgen's kernels."""
    return route(F.linear, input, weight, bias)
