"""How a tensor was made, where a convolution or a matrix product that reads it can do that work.

The importers record these on the graph. The passes before layout read them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from convgen._graph.tensor import GraphTensor
from convgen._problem.formula import Size
from convgen._problem.host import Array

# For each axis, the number of elements added before it and after it.
Pads = Sequence[tuple[Size, Size]]


@dataclass(frozen=True)
class Origin:
    # The operators that made the tensor, as a step's `nodes` lists them.
    nodes: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Padded(Origin):
    """`source`, padded in one of a convolution's padding modes."""

    source: GraphTensor
    pads: Pads
    mode: str
    # What the mode "zeros" pads with. Between quantised tensors that is their zero point.
    fill: float = 0


@dataclass(frozen=True)
class Quantised(Origin):
    """(integers − zero_point) · scale. The scale and zero point vary along `axis`, if not None."""

    integers: GraphTensor | Array
    scale: Array
    zero_point: Array
    axis: int | None


@dataclass(frozen=True)
class Softmax(Origin):
    """The softmax of `source` along one axis."""

    source: GraphTensor
    axis: int


@dataclass(frozen=True)
class Resampled(Origin):
    """Images that are a linear map of the pixels of `source`, the same for every channel."""

    source: GraphTensor
    # Given a builder and other images of that size, adds the steps that map them.
    apply: Callable[[Any, GraphTensor], GraphTensor] = field(compare=False)
    # Whether each result's weights add up to 1.
    keeps_constants: bool = False


@dataclass(frozen=True)
class Upsampled(Resampled):
    """`source`, with each element repeated `factors[axis]` times along each axis."""

    factors: Sequence[int] = ()


@dataclass(frozen=True)
class Concatenated(Origin):
    parts: tuple[GraphTensor, ...]
    axis: int
