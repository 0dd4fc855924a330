"""The answer to a problem, computed plainly in f64. It shares no index logic with the kernels."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convgen._errors import OperandError
from convgen._problem.conv import Conv
from convgen._problem.gemm import Gemm
from convgen._problem.window import Window

Array = NDArray[np.float64]

_erfc = np.vectorize(math.erfc, otypes=[np.float64])

_ACTIVATIONS: dict[str | None, Callable[[Array], Array]] = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


def reference(problem: Conv | Gemm, *operands: Any) -> Array:
    """What a kernel for `problem` computes from `operands`, in f64."""
    arrays = _as_f64(problem, operands)
    first, second, *_ = arrays.values()
    with np.errstate(all="ignore"):
        value = first @ second if isinstance(problem, Gemm) else _convolve(problem, first, second)
        per_channel = [1] * value.ndim
        per_channel[problem._channel_axis] = value.shape[problem._channel_axis]
        value = problem.epilogue.alpha * value
        if "scale" in arrays:
            value *= arrays["scale"].reshape(per_channel)
        if "residual" in arrays:
            value += problem.epilogue.beta * arrays["residual"]
        if "bias" in arrays:
            value += arrays["bias"].reshape(per_channel)
        return _ACTIVATIONS[problem.epilogue.activation](value)


def _as_f64(problem: Conv | Gemm, operands: tuple[Any, ...]) -> dict[str, Array]:
    if len(operands) != len(problem.operands):
        names = ", ".join(spec.name for spec in problem.operands)
        raise OperandError(f"Got {len(operands)} operands, and the problem takes {names}.")
    arrays = {}
    for spec, operand in zip(problem.operands, operands, strict=True):
        array = arrays[spec.name] = np.asarray(operand).astype(np.float64)
        if array.shape != spec.shape:
            raise OperandError(f"{spec.name} has shape {array.shape} and must have {spec.shape}.")
    return arrays


def _convolve(conv: Conv, first: Array, second: Array) -> Array:
    """One matrix product per tap, over the outputs for which that tap is inside the input."""
    result = np.zeros(conv.result.shape)
    arrays = (first, second, result)
    roles = {
        spec.name.removeprefix("grad_"): np.moveaxis(array, conv._channel_axis, -1)
        for spec, array in zip((*conv.operands[:2], conv.result), arrays, strict=True)
    }
    x = _split(roles["input"], -1, conv.groups)  # image, *position, group, c
    y = _split(roles["output"], -1, conv.groups)  # image, *position, group, k
    w = _split(roles["weight"], 0, conv.groups)  # group, k, *tap, c
    for tap, inputs, outputs in _taps(conv):
        x_tap, y_tap, w_tap = x[:, *inputs], y[:, *outputs], w[:, :, *tap]
        if conv.op == "forward":
            y_tap += _restore(_rows(x_tap) @ w_tap.mT, y_tap.shape)
        elif conv.op == "backward_data":
            x_tap += _restore(_rows(y_tap) @ w_tap, x_tap.shape)
        else:
            w_tap += _rows(y_tap).mT @ _rows(x_tap)
    return result


def _taps(conv: Conv) -> Iterator[tuple[Any, Any, Any]]:
    per_axis = [list(_overlaps(window)) for window in conv._windows]
    for combination in itertools.product(*per_axis):
        tap, inputs, outputs = zip(*combination, strict=True)
        yield tap, inputs, outputs


def _overlaps(window: Window) -> Iterator[tuple[int, slice, slice]]:
    """Each tap, with the inputs that it meets and the outputs that it meets them for."""
    for tap in range(window.kernel):
        met = np.arange(window.out_size) * window.stride + tap * window.dilation - window.before
        inside = np.flatnonzero((met >= 0) & (met < window.size))
        if inside.size:
            first, last = inside[0], inside[-1]
            yield tap, slice(met[first], met[last] + 1, window.stride), slice(first, last + 1)


def _split(array: Array, axis: int, groups: int) -> Array:
    """A view with `axis` split into (group, channel within the group)."""
    axis %= array.ndim
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _rows(array: Array) -> Array:
    """(..., group, channel) as one matrix per group."""
    return array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:]).swapaxes(0, 1)


def _restore(matrices: Array, shape: tuple[int, ...]) -> Array:
    return matrices.swapaxes(0, 1).reshape(shape)
