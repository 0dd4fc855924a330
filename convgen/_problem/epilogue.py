"""What happens to a sum between the multiply and the store."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

from convgen._checks import Checks, assign, terse_repr
from convgen._errors import ProblemError
from convgen._problem.activations import ACTIVATIONS, IDENTITY, Activation

T = TypeVar("T")

_check = Checks(ProblemError)


@dataclass(frozen=True, repr=False)
class Epilogue:
    """An epilogue computes activation(alpha · scale · product + beta · residual + bias).

    `scale=True`, `bias=True` and `beta != 0` add the operands `scale`, `bias` and `residual`.
    `output_zero_point` is added last, before the cast to an integer result.
    """

    alpha: float = 1.0
    beta: float = 0.0
    scale: bool = False
    bias: bool = False
    activation: str | None = None
    output_zero_point: int = 0

    def __post_init__(self) -> None:
        assign(
            self,
            alpha=_finite("alpha", self.alpha),
            beta=_finite("beta", self.beta),
            scale=_check.flag("scale", self.scale),
            bias=_check.flag("bias", self.bias),
            output_zero_point=_check.integer("output_zero_point", self.output_zero_point),
        )
        if self.activation is not None:
            _check.choice("activation", self.activation, ACTIVATIONS)

    @property
    def trivial(self) -> bool:
        """Say whether it leaves the sums as they are, but for the zero point."""
        return self == Epilogue(output_zero_point=self.output_zero_point)

    @property
    def _activation(self) -> Activation:
        return ACTIVATIONS[self.activation] if self.activation else IDENTITY

    def _bind(self, *, result: T, channel: T) -> dict[str, T]:
        """Give each operand, in order, what goes with its shape: the result's, or a channel's."""
        operands = (
            (self.scale, "scale", channel),
            (self.bias, "bias", channel),
            (self.beta, "residual", result),
        )
        return {name: like for wanted, name, like in operands if wanted}

    @property
    def _per_channel(self) -> list[str]:
        return [name for name, wanted in self._bind(result=False, channel=True).items() if wanted]

    def __repr__(self) -> str:
        return terse_repr(self)


def _finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ProblemError(f"{name}={value!r} must be a finite number.")
    return float(value)
