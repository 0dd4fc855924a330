"""ResNet-18 as a list of problems, with its batch norms folded into weights and biases."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from convgen import Conv, Epilogue, Gemm
from scripts.compiling import Array, Problem
from scripts.errors import ScriptError

IMAGE_SIZE = 224
CLASSES = 1000

_WIDTHS = (64, 128, 256, 512)
_BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    """A problem with its constant operands. `source` and `residual` name earlier results."""

    name: str
    problem: Problem
    weight: Array
    bias: Array
    source: str
    residual: str | None = None


@dataclass(frozen=True)
class Model:
    """The stem reads "image". Its maxima are "pooled", and the body's last means are "features"."""

    stem: Layer
    body: tuple[Layer, ...]
    classifier: Layer

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (self.stem, *self.body, self.classifier)


def build(tensors: Mapping[str, Array]) -> Model:
    """The model of a checkpoint whose tensors have timm's and torchvision's names."""
    shapes: dict[str, tuple[int, ...]] = {"image": (1, IMAGE_SIZE, IMAGE_SIZE, 3)}

    def tensor(name: str, *shape: int) -> Array:
        if name not in tensors or tensors[name].shape != shape:
            raise ScriptError(f"This is no ResNet-18: it has no {name} of shape {shape}.")
        return tensors[name].astype(np.float64)

    def conv(
        name: str,
        norm: str,
        source: str,
        width: int,
        kernel: int,
        stride: int = 1,
        residual: str | None = None,
        activation: str | None = "relu",
    ) -> Layer:
        batch, *size, channels = shapes[source]
        problem = Conv(
            batch=batch,
            in_channels=channels,
            out_channels=width,
            size=size,
            kernel=kernel,
            stride=stride,
            padding=kernel // 2,
            epilogue=Epilogue(beta=1.0 if residual else 0.0, bias=True, activation=activation),
        )
        shapes[name] = problem.result.shape
        gain, shift, mean, variance = (
            tensor(f"{norm}.{part}", width)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        weight = tensor(f"{name}.weight", width, channels, kernel, kernel).transpose(0, 2, 3, 1)
        weight, bias = weight * scale[:, None, None, None], shift - mean * scale
        return Layer(name, problem, _f32(weight), _f32(bias), source, residual)

    stem = conv("conv1", "bn1", "image", _WIDTHS[0], kernel=7, stride=2)
    shapes["pooled"] = (1, IMAGE_SIZE // 4, IMAGE_SIZE // 4, _WIDTHS[0])
    body: list[Layer] = []
    source = "pooled"
    for stage, width in enumerate(_WIDTHS, start=1):
        for block in f"layer{stage}.0", f"layer{stage}.1":
            shortcut, stride = source, width // shapes[source][-1]
            if stride > 1:
                shortcut, norm = f"{block}.downsample.0", f"{block}.downsample.1"
                body.append(conv(shortcut, norm, source, width, 1, stride, activation=None))
            first = conv(f"{block}.conv1", f"{block}.bn1", source, width, 3, stride)
            second = conv(f"{block}.conv2", f"{block}.bn2", first.name, width, 3, residual=shortcut)
            body += [first, second]
            source = second.name

    gemm = Gemm(1, CLASSES, _WIDTHS[-1], b_layout="col", epilogue=Epilogue(bias=True))
    weight, bias = tensor("fc.weight", CLASSES, _WIDTHS[-1]), tensor("fc.bias", CLASSES)
    return Model(stem, tuple(body), Layer("fc", gemm, _f32(weight).T, _f32(bias), "features"))


def _f32(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)
