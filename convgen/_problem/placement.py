"""What a network knows of a layer's tensors beyond its problem, which the CPU's planner can use.

Files, tuning records and linalg hold the plain `Conv` or `Gemm`.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from convgen._problem.conv import Conv
from convgen._problem.gemm import Gemm
from convgen._support.checks import assign

# Pairs of a tensor's name and its pitch: the elements from one pixel to the next.
Pitches = tuple[tuple[str, int], ...]
# Two products of a u8 and a weight up to this size add up within i16: 2 × 255 × 64 < 2¹⁵.
SMALL_WEIGHT = 64


@dataclass(frozen=True, init=False, repr=False)
class PlacedConv(Conv):
    """A convolution in a network.

    Its tensors may be channel slices of wider buffers, so that a concatenation is written in place
    and a slice is read with no copy.
    """

    pitches: Pitches = ()
    _has_small_weights: bool = False

    def __init__(self, *, pitches: Pitches, _has_small_weights: bool, **geometry: Any) -> None:
        super().__init__(**geometry)
        assign(self, pitches=pitches, _has_small_weights=_has_small_weights)

    def _pitch(self, name: str) -> int | None:
        return dict(self.pitches).get(name)


class LinearLayer(Gemm):
    """A GEMM whose `b` is a constant, which is packed once and not in every call."""

    @property
    def _has_bound_weights(self) -> bool:
        return True


class SmallLinearLayer(LinearLayer):
    _has_small_weights = True


class Placement(NamedTuple):
    pitches: Pitches = ()
    is_linear_layer: bool = False
    # Whether the weights are integers that are at most `SMALL_WEIGHT` from zero.
    has_small_weights: bool = False

    def applied_to(self, problem: Any) -> Any:
        arguments = {field.name: getattr(problem, field.name) for field in fields(problem)}
        if isinstance(problem, Conv) and (self.pitches or self.has_small_weights):
            small = self.has_small_weights
            return PlacedConv(pitches=self.pitches, _has_small_weights=small, **arguments)
        if not self.is_linear_layer:
            return problem
        return (SmallLinearLayer if self.has_small_weights else LinearLayer)(**arguments)


AS_A_KERNEL = Placement()
