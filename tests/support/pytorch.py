"""A problem's answer by PyTorch in f64, with the gradients from autograd."""

import numpy as np
import torch
import torch.nn.functional as F

from convgen import Gemm

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    **{
        name: getattr(F, name)
        for name in ("leaky_relu", "elu", "hardsigmoid", "hardswish", "softplus", "mish")
    },
}


def answer(problem, *operands):
    tensors = {
        spec.name: torch.from_numpy(np.array(array, np.float64))
        for spec, array in zip(problem.operands, operands, strict=True)
    }
    if isinstance(problem, Gemm):
        axis, value = -1, tensors["a"] @ tensors["b"]
    else:
        axis = -1 if problem.layout == "channels_last" else 1
        first, second = (
            _as_oihw(problem, tensors[s.name])
            if s.name == "weight"
            else tensors[s.name].movedim(axis, 1)
            for s in problem.operands[:2]
        )
        value = _one_pass(problem, first, second)
        if problem.op == "backward_weight":
            places = _as_oihw(problem, torch.arange(value.numel()).reshape(problem.result.shape))
            value = value.flatten()[places.flatten().argsort()].reshape(problem.result.shape)
        else:
            value = value.movedim(1, axis)
    epilogue = problem.epilogue
    value = epilogue.alpha * tensors.get("scale", 1) * value.movedim(axis, -1)
    value = (value + tensors.get("bias", 0)).movedim(-1, axis)
    value = value + epilogue.beta * tensors.get("residual", 0)
    if epilogue.activation in ACTIVATIONS:
        return ACTIVATIONS[epilogue.activation](value).numpy()
    names = {"y": value} | {
        name: _broadcast(tensors[name], kind, value.ndim, axis)
        for name, kind in epilogue.extra.items()
    }
    return eval(epilogue.activation, vars(torch) | names).numpy()


def _broadcast(tensor, kind, rank, axis):
    if kind in ("scalar", "result"):
        return tensor
    return torch.atleast_2d(tensor)[:, *[None] * (rank - 2)].movedim(-1, axis)


def _as_oihw(conv, weight):
    taps = "dhw"[-len(conv.size) :]
    order = conv.weight_layout or (f"f{taps}c" if conv.layout == "channels_last" else f"fc{taps}")
    grouped = "g" in order
    return torch.einsum(f"{order}->{'g' * grouped}fc{taps}", weight).flatten(0, int(grouped))


def _one_pass(conv, first, second):
    def forward(x, w):
        mode = conv.padding_mode.replace("zeros", "constant")
        padded = F.pad(x, [side for pair in reversed(conv.padding) for side in pair], mode)
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(conv.size) - 1]
        return convolve(padded, w, None, conv.stride, 0, conv.dilation, conv.groups)

    def unknown(*shape):
        return torch.zeros(shape, dtype=torch.float64, requires_grad=True)

    if conv.op == "forward":
        return forward(first, second)
    if conv.op == "backward_data":
        x = unknown(conv.batch, conv.in_channels, *conv.size)
        return torch.autograd.grad(forward(x, second), x, first)[0]
    w = unknown(conv.out_channels, conv.in_channels // conv.groups, *conv.kernel)
    return torch.autograd.grad(forward(first, w), w, second)[0]
