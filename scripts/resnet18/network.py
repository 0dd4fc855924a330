"""Runs the model: bound kernels that write into results allocated once, and pooling in numpy."""

import time
from collections.abc import Mapping

import numpy as np

from scripts.compiling import Array, Compiled, Problem
from scripts.resnet18.model import Layer, Model


class Network:
    def __init__(
        self, model: Model, compiled: Mapping[Problem, Compiled], threads: int | None = None
    ) -> None:
        #: The time that the latest call spent in kernels.
        self.kernel_seconds = 0.0
        self._model = model
        self._values: dict[str, Array] = {}
        self._kernels = {}
        for layer in model.layers:
            kernel = compiled[layer.problem].artifact.load(threads=threads)
            constants = {kernel.operands[1].name: layer.weight, "bias": layer.bias}
            self._kernels[layer.name] = kernel.bind(**constants)

    def __call__(self, image: Array) -> Array:
        """The logits of a normalised image of shape (1, height, width, 3)."""
        self.kernel_seconds = 0.0
        values = self._values
        values["image"] = image
        values["pooled"] = _max_pool(self._apply(self._model.stem))
        for layer in self._model.body:
            last = self._apply(layer)
        values["features"] = last.mean(axis=(1, 2))
        return self._apply(self._model.classifier).copy()

    def _apply(self, layer: Layer) -> Array:
        """A layer's first call allocates its result, and later calls write over it."""
        values = self._values
        operands = [values[name] for name in (layer.source, layer.residual) if name]
        start = time.perf_counter()
        result: Array = self._kernels[layer.name](*operands, out=values.get(layer.name))
        self.kernel_seconds += time.perf_counter() - start
        values[layer.name] = result
        return result


def _max_pool(images: Array) -> Array:
    """3×3 maxima with stride 2 and padding 1, over even heights and widths."""
    rows = np.maximum(images[:, ::2], images[:, 1::2])
    np.maximum(rows[:, 1:], images[:, 1:-1:2], out=rows[:, 1:])
    pooled: Array = np.maximum(rows[:, :, ::2], rows[:, :, 1::2])
    np.maximum(pooled[:, :, 1:], rows[:, :, 1:-1:2], out=pooled[:, :, 1:])
    return pooled
