"""One ONNX node with the values of its inputs, as the functions that lower it see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir

from convgen._errors import Unsupported
from convgen._network.builder import Builder, Value, as_tensor, checked_axis, number
from convgen._network.tensor import Strided, Tensor
from convgen._problem.dtypes import STORED
from convgen._problem.formula import Formula
from convgen._problem.host import Array

# Each takes the builder and a node, and returns the value of each output, or of the only one.
OPERATORS: dict[str, Callable[[Builder, "Node"], Any]] = {}


def lowers(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def kind_of(node: onnx_ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def name_of(dtype: onnx_ir.DataType) -> str:
    """Return convgen's name for an element type."""
    names = [
        name for name, its in STORED.items() if dtype.name != "STRING" and its == dtype.numpy()
    ]
    if not names or names[0] == "f4e2m1":
        raise Unsupported(f"it has a tensor of {dtype.name}")
    return names[0]


@dataclass(frozen=True)
class Symbolic:
    """This small tensor holds sizes, some of which each call chooses."""

    sizes: Array  # of objects
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes.shape

    def computed(self, b: Builder) -> Tensor:
        """Return it as a tensor that each call writes."""
        out = b.empty([self.sizes.size], self.dtype)
        for place, size in enumerate(self.sizes.flat):
            if not isinstance(size, int | Formula):
                raise Unsupported("it needs a fraction of a dynamic size")
            b.assign(out.sliced(0, place, 1), Strided((1,), (0,), size))
        shaped: Tensor = b.reshape(out, self.shape)
        return shaped


@dataclass(frozen=True)
class Node:
    raw: onnx_ir.Node
    # A `Tensor`, a constant or a `Symbolic` for each input, or None where it is left out.
    inputs: list[Any]
    builder: Builder

    @property
    def kind(self) -> str:
        return kind_of(self.raw)

    @property
    def is_random(self) -> bool:
        if self.kind == "Dropout":
            return isinstance(training := self.given(2), Tensor) or bool(training)
        return self.kind.startswith(("Random", "Bernoulli", "Multinomial"))

    def __getitem__(self, name: str) -> Any:
        return self.raw.attributes[name].value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.raw.attributes else default

    def given(self, place: int) -> Any:
        return self.inputs[place] if place < len(self.inputs) else None

    def value(self, place: int) -> Any:
        """Return an input as a tensor or a constant, or None if it is left out."""
        value = self.given(place)
        return value.computed(self.builder) if isinstance(value, Symbolic) else value

    def operand(self, place: int) -> Any:
        """Return the same, but one size as it is, which an expression needs no tensor for."""
        value = self.given(place)
        size = isinstance(value, Symbolic) and not value.shape and place and value.sizes.item()
        return number(size) if isinstance(size, Formula) else self.value(place)

    def tensor(self, place: int) -> Tensor:
        value: Value = self.value(place)
        return as_tensor(value)

    def known(self, place: int, attribute: str = "", default: Any = None) -> Any:
        """List the numbers of an input, or of the attribute that older opsets have in its place."""
        value = self.given(place)
        if isinstance(value, Tensor):
            raise Unsupported(f"its input {place} is not known until it runs")
        if value is None:
            return default if (listed := self.get(attribute)) is None else list(listed)
        return np.ravel(value.sizes if isinstance(value, Symbolic) else value).tolist()

    def axis(self, rank: int) -> int:
        return checked_axis(self["axis"], rank)

    def wants(self, output: int) -> bool:
        """Say whether anything reads an output."""
        outputs = self.raw.outputs[output : output + 1]
        return any(each.uses() or each.is_graph_output() for each in outputs)
