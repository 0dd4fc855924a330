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


@dataclass(frozen=True, init=False, repr=False)
class PitchedConv(Conv):
    """A convolution on tensors that are channel slices of wider buffers.

    A network uses it to write a concatenation in place, and to read a slice with no copy.
    """

    pitches: Pitches = ()

    def __init__(self, *, pitches: Pitches, **geometry: Any) -> None:
        super().__init__(**geometry)
        assign(self, pitches=pitches)

    def _pitch(self, name: str) -> int | None:
        return dict(self.pitches).get(name)


class LinearLayer(Gemm):
    """A GEMM whose `b` is a constant, which is packed once and not in every call."""

    @property
    def _has_bound_weights(self) -> bool:
        return True


class Placement(NamedTuple):
    pitches: Pitches = ()
    is_linear_layer: bool = False

    def applied_to(self, problem: Any) -> Any:
        arguments = {field.name: getattr(problem, field.name) for field in fields(problem)}
        if self.pitches:
            return PitchedConv(pitches=self.pitches, **arguments)
        return LinearLayer(**arguments) if self.is_linear_layer else problem


AS_A_KERNEL = Placement()
