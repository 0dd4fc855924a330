"""What happens to a sum between the multiply and the store."""

import keyword
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from convgen._problem.expression.operations import ACTIVATIONS, OPERATIONS, as_number
from convgen._problem.expression.text import CONSTANTS, expand, parse_activation, spell
from convgen._problem.expression.tracing import trace
from convgen._problem.expression.tree import PRIMITIVES, Call, Node, evaluate, walk
from convgen._problem.host import Array
from convgen._support.checks import Checks, assign, terse_repr
from convgen._support.errors import ProblemError

# The kinds of an epilogue's operands. An operand has one element per item of its kind.
KINDS = ("scalar", "channel", "image_channel", "result")
MAX_EXTRA = 16  # operands

# Names that an extra operand may not have: those with a meaning in expressions, the arguments of a
# call, and kernels' internal buffers.
_RESERVED = {
    *("y", "np", "numpy", "self", "out", "size", "stream", *CONSTANTS, *OPERATIONS, *KINDS),
    *("packed", "partials", "totals", "counters", "scratch", "tensor_maps"),
}
# A CPU kernel inlines an activation for every register if it has at most this many operations, and
# none of them is in `COSTLY`.
_CHEAP_OPERATIONS = 8
COSTLY = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "erfc")

_check = Checks(ProblemError)


class Extra(dict[str, str]):
    """An immutable, ordered mapping from each extra operand's name to its kind."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and list(self.items()) == list(other.items())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return Extra, (dict(self),)

    def _frozen(self, *_: Any, **__: Any) -> Any:
        raise TypeError("An epilogue's extra operands cannot be changed.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _frozen


@dataclass(frozen=True, init=False, repr=False)
class Epilogue:
    """The last step of a kernel: activation(alpha · scale · product + beta · residual + bias).

    `scale=True`, `bias=True` and `beta != 0` add the operands `scale`, `bias` and `residual`.
    `activation` is a name, or an expression of y and the operands in `extra`, as a function or as
    text. `output_zero_point` is added last, before the cast to an integer result.
    """

    alpha: float = 1.0
    beta: float = 0.0
    scale: bool = False
    bias: bool = False
    activation: str | None = None
    output_zero_point: int = 0
    extra: Mapping[str, str] = Extra()

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float = 0.0,
        scale: bool = False,
        bias: bool = False,
        activation: str | Callable[..., Any] | None = None,
        output_zero_point: int = 0,
        extra: Mapping[str, str] | None = None,
    ) -> None:
        assign(
            self,
            alpha=_finite("alpha", alpha),
            beta=_finite("beta", beta),
            scale=_check.flag("scale", scale),
            bias=_check.flag("bias", bias),
            output_zero_point=_check.integer("output_zero_point", output_zero_point),
        )
        assign(self, extra=_checked_extra(extra, taken=self._operands))
        assign(self, activation=_as_text(activation, list(self.extra)))

    @property
    def trivial(self) -> bool:
        """Say whether the epilogue leaves the sums unchanged, apart from the zero point."""
        return self.alpha == 1 and not self.activation and not self._operands

    @property
    def _operands(self) -> dict[str, str]:
        """Return the name and kind of each operand that the epilogue adds, in order."""
        per_channel = ("scale", "channel", self.scale), ("bias", "channel", self.bias)
        listed = (*per_channel, ("residual", "result", self.beta))
        return {name: kind for name, kind, wanted in listed if wanted} | dict(self.extra)

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, operand_kind in self._operands.items() if operand_kind == kind]

    @property
    def _expression(self) -> Node:
        """Return the activation as a tree, whose leaves are "y" and the extra operands' names."""
        return parse_activation(self.activation or "y")

    @property
    def _is_cheap(self) -> bool:
        calls = {node for node in walk(expand(self._expression)) if isinstance(node, Call)}
        return len(calls) <= _CHEAP_OPERATIONS and not any(node.op in COSTLY for node in calls)

    def _activate(self, y: Array, extra: Mapping[str, Array]) -> Array:
        """Compute the activation in NumPy."""
        leaves, tree = {**extra, "y": y}, expand(self._expression)
        with np.errstate(all="ignore"):
            return np.asarray(
                evaluate(tree, leaves.get, lambda op, *values: PRIMITIVES[op](*values))
            )

    def __repr__(self) -> str:
        return terse_repr(self)


def _finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ProblemError(f"{name}={value!r} must be a finite number.")
    return float(value)


def _checked_extra(extra: object, taken: Mapping[str, str]) -> Extra:
    extra = {} if extra is None else extra
    if not isinstance(extra, Mapping) or len(extra) > MAX_EXTRA:
        raise ProblemError(f"extra={extra!r} must map up to {MAX_EXTRA} names to their kinds.")
    for name, kind in extra.items():
        _check.choice(f"extra[{name!r}]", kind, KINDS)
        is_name = isinstance(name, str) and name.isascii() and name.isidentifier()
        if not is_name or keyword.iskeyword(name):
            raise ProblemError(f"extra={name!r} must be a name in ASCII letters, digits and _.")
        if name in _RESERVED or name in taken or (name == "residual" and kind != "result"):
            raise ProblemError(f"extra={name!r} already has a meaning. Choose another name.")
    return Extra(extra)


def _as_text(activation: object, extra: list[str]) -> str | None:
    """Return an activation's name, or else the canonical text of its expression."""
    if isinstance(activation, str) and activation in ACTIVATIONS and not extra:
        return str(activation)
    if callable(activation):
        tree = trace(activation, extra)
    elif isinstance(activation, str | None):
        tree = parse_activation("y" if activation is None else activation)
    else:
        raise ProblemError(
            f"activation={activation!r} must be a name, an expression or a function."
        )
    names = {leaf for leaf in walk(tree) if isinstance(leaf, str)}
    if isinstance(tree, str) and tree not in ("y", *extra):
        _check.choice("activation", activation, ACTIVATIONS)
    text = spell(tree := as_number(tree))
    if unknown := sorted(names - {"y", *extra}):
        raise ProblemError(f"activation={text!r} uses {unknown[0]}, which `extra` does not list.")
    if unused := [name for name in ("y", *extra) if name not in names]:
        raise ProblemError(f"activation={text!r} does not use {unused[0]}.")
    is_named = isinstance(tree, Call) and tree.op in ACTIVATIONS and tree.arguments == ("y",)
    return text.removesuffix("(y)") if is_named else None if tree == "y" else text
