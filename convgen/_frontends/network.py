"""`Network`: a model, read and fused, that `compile` turns into one file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from convgen._graph.graph import Graph, Layer
from convgen._graph.passes.pipeline import run_passes
from convgen._problem import Dynamic, Problem, TensorSpec
from convgen._problem.base import MAX_TENSOR_BYTES
from convgen._problem.dtypes import dtype_name
from convgen._problem.formula import upper_bound
from convgen._support.checks import Checks, printable
from convgen._support.errors import ProblemError

Shapes = Mapping[str, Sequence[int | Dynamic]]
_check = Checks(ProblemError)


def _check_sizes(graph: Graph) -> None:
    """Refuse a tensor whose offsets could overflow, as a kernel's problem does."""
    named = [(f"The input {name!r}", x) for name, x in graph.inputs.items()]
    named += [(f"The result of {step.name!r}", x) for step in graph.all_steps for x in step.writes]
    for name, x in named:
        if upper_bound(x.buffer.nbytes) > MAX_TENSOR_BYTES:
            raise ProblemError(
                f"{name} would have shape {tuple(map(upper_bound, x.shape))}. A tensor may hold "
                f"{MAX_TENSOR_BYTES:,} bytes."
            )


class Network:
    """A whole model with its weights. Make one with `from_onnx` or `from_torch`."""

    def __init__(self, model: Graph) -> None:
        # The model's graph and the graph after each pass that needs no target, by stage.
        self._stages = run_passes(model)
        self._graph = graph = self._stages["fuse"]
        _check_sizes(graph)
        self.inputs, self.outputs = (
            tuple(
                TensorSpec._of(name, tensor.shape, tensor.dtype) for name, tensor in ports.items()
            )
            for ports in (graph.inputs, graph.outputs)
        )
        self.inputs = self.inputs[: -graph.is_random or None]
        # Why `quantize` has left each of these layers in floats.
        self._float_layers: dict[str, str] = {}

    @property
    def layers(self) -> Mapping[str, Problem]:
        """Return the problem of each convolution and matrix product, with its fused epilogue."""
        found = {
            step.name: step.problem for step in self._graph.all_steps if isinstance(step, Layer)
        }
        return MappingProxyType(found)

    @classmethod
    def from_onnx(
        cls,
        model: str | os.PathLike[str] | bytes | Any,
        *,
        shapes: Shapes | None = None,
        constants: Mapping[str, Any] | None = None,
        dtype: Any = None,
        strict: bool = False,
    ) -> Network:
        """Read an ONNX model from a path, from bytes or from a `ModelProto`.

        `shapes` gives an input's shape where the model leaves it open, and `constants` fixes the
        values of some inputs. `dtype` is that in which the layers multiply, and `strict` rules out
        Winograd.
        """
        try:
            from convgen._frontends.onnx import import_model
        except ModuleNotFoundError as error:
            raise ProblemError(f"Reading ONNX needs {error.name}. Install convgen[onnx].") from None
        if dtype is not None:
            dtype = _check.choice("dtype", dtype_name("dtype", dtype), ("f32", "f16", "bf16"))
        return cls(import_model(model, shapes, constants, dtype, _check.flag("strict", strict)))

    @classmethod
    def from_torch(
        cls,
        model: Any,
        inputs: Sequence[Any],
        *,
        shapes: Shapes | None = None,
        dtype: Any = None,
        strict: bool = False,
    ) -> Network:
        """Capture a PyTorch module on example inputs, which are named as `forward` names them."""
        from convgen._frontends.pytorch.export import check_outputs, exported

        converted, expected = exported(model, inputs, shapes)
        network = cls.from_onnx(converted, shapes=shapes, dtype=dtype, strict=strict)
        check_outputs(network.outputs, expected)
        return network

    def quantize(self, samples: Any, *, tolerance: float = 0.05, target: Any = "cpu") -> Network:
        """Return a network with int8 in the layers where that is faster on `target`.

        Each sample is an array, or a tuple or a dict of them, as the model is called. On each, no
        output's relative error by norm exceeds `tolerance`. Layers that would break it stay in f32.
        """
        from convgen._driver.quantizing import quantize  # here, as it compiles and runs networks

        return quantize(self, samples, tolerance, target)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(s.name for s in specs) for specs in (self.inputs, self.outputs)
        )
        return printable(f"<Network({inputs}) -> ({outputs}) of {len(self.layers)} layers>")
