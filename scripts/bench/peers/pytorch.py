"""PyTorch, whose convolutions are oneDNN's and whose GEMM is its BLAS."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from convgen import Conv, Gemm
from scripts.bench.forms import Form, output_padding
from scripts.bench.peers import Way

Pass = Callable[[Tensor, Tensor], Tensor]

_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def ways(form: Form, threads: int) -> Iterator[Way]:
    """The first way is the plain call, which every result is checked against."""
    torch.set_num_threads(threads)
    problem = form.problem
    a, b = map(torch.from_numpy, form.operands)
    if isinstance(problem, Gemm):
        yield Way("mm", partial(torch.mm, a, b))
    elif problem.layout == "channels_last":
        a, b = a.movedim(-1, 1), b.movedim(-1, 1)
        for name, compute in _passes(problem, b, channels_last=True):
            yield Way(name, partial(compute, a, b), lambda result: result.movedim(1, -1).numpy())
    else:
        for name, compute in _passes(problem, b, channels_last=False):
            yield Way(name, partial(_contiguous, compute, a, b))
        if form.imposed and len(problem.size) in _CHANNELS_LAST:
            yield from _through_channels_last(problem, a, b)


def _through_channels_last(conv: Conv, a: Tensor, b: Tensor) -> Iterator[Way]:
    """Converting on the way in and out can beat oneDNN's channels-first kernels."""
    convert = partial(Tensor.contiguous, memory_format=_CHANNELS_LAST[len(conv.size)])
    if conv.op == "forward":  # its weight is bound
        b = convert(b)

    def call(compute: Pass) -> Tensor:
        return _contiguous(compute, convert(a), convert(b))

    for name, compute in _passes(conv, b, channels_last=True):
        yield Way(f"{name}, converting", partial(call, compute))


def _contiguous(compute: Pass, a: Tensor, b: Tensor) -> Tensor:
    return compute(a, b).contiguous()


def _passes(conv: Conv, second: Tensor, channels_last: bool) -> Iterator[tuple[str, Pass]]:
    """PyTorch's own choice of kernel, then oneDNN's where PyTorch may pass it over."""
    rank, groups = len(conv.size), conv.groups
    padding = [before for before, _ in conv.padding]
    stride, dilation = list(conv.stride), list(conv.dilation)
    geometry = (stride, padding, dilation, False, [0] * rank, groups)
    input_shape = [conv.batch, conv.in_channels, *conv.size]
    onednn = torch.backends.mkldnn.is_available() and rank > 1  # type: ignore[no-untyped-call]
    unfused: tuple[str, list[float], str] = ("none", [], "")

    if conv.op == "forward":
        yield "plain", lambda x, w: torch.convolution(x, w, None, *geometry)
        if onednn:
            window = (padding, stride, dilation, groups)
            packed = torch.ops.mkldnn._reorder_convolution_weight(second, *window, input_shape)
            convolve = torch.ops.mkldnn._convolution_pointwise.default
            yield "packed", lambda x, _: convolve(x, packed, None, *window, *unfused)
        return

    # The tensor whose gradient is wanted gives only its shape and layout.
    unread = torch.zeros(conv.result.shape)
    if conv.layout == "channels_last":
        unread = unread.movedim(-1, 1)
    elif channels_last:
        unread = unread.contiguous(memory_format=_CHANNELS_LAST[rank])
    backward = torch.ops.aten.convolution_backward.default
    if conv.op == "backward_weight":
        mask = [False, True, False]
        yield "plain", lambda x, dy: backward(dy, x, unread, None, *geometry, mask)[1]
        return
    mask = [True, False, False]
    yield "plain", lambda dy, w: backward(dy, unread, w, None, *geometry, mask)[0]
    if onednn and channels_last:
        transposed = torch.ops.mkldnn._convolution_transpose_pointwise.default
        arguments = (None, padding, output_padding(conv), stride, dilation, groups, *unfused)
        yield "transposed", lambda dy, w: transposed(dy, w, *arguments)
