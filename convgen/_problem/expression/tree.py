"""The tree of an expression, and the primitive operations that every target can compute."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from convgen._support.errors import ProblemError

# Limits on an expression as it is written out, where a value that is used twice counts twice.
MAX_OPERATIONS, MAX_DEPTH = 1000, 64

# NumPy's names, where it has the function.
PRIMITIVES: dict[str, Any] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "negative", "power", "abs", "sqrt"),
        *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
        *("logical_and", "logical_or", "logical_not", "where", "minimum", "maximum", "clip"),
        *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "rint"),
    )
} | {name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")}
# Each comparison, and the one that says the same with its sides exchanged.
MIRRORED = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
    "equal": "equal",
    "not_equal": "not_equal",
}
LOGICAL = ("logical_and", "logical_or", "logical_not")

# A `Call`, a float, or a leaf such as an operand's name.
Node: TypeAlias = Hashable


@dataclass(frozen=True)
class Call:
    """An operation applied to nodes. `size` and `depth` measure the tree under it."""

    op: str
    arguments: tuple[Node, ...]
    size: int = field(init=False, compare=False)
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        calls = [node for node in self.arguments if isinstance(node, Call)]
        object.__setattr__(self, "size", 1 + sum(call.size for call in calls))
        object.__setattr__(self, "depth", 1 + max((call.depth for call in calls), default=0))
        if self.size > MAX_OPERATIONS or self.depth > MAX_DEPTH:
            raise ProblemError(
                f"An expression may have {MAX_OPERATIONS:,} operations when it is written out, "
                f"nested {MAX_DEPTH} deep. This one has more."
            )

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.op, self.arguments))

    def __hash__(self) -> int:
        """Hash each call once. Else a walk that remembers its nodes would take quadratic time."""
        return self._hash

    def __reduce__(self) -> Any:
        """Leave the hash out of a pickle, as that of text differs in each process."""
        return Call, (self.op, self.arguments)


def is_condition(node: Node) -> bool:
    return isinstance(node, Call) and (node.op in MIRRORED or node.op in LOGICAL)


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all its descendants."""
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def evaluate(node: Node, leaf: Callable[[Any], Any], call: Callable[..., Any]) -> Any:
    """Evaluate a tree bottom-up with `leaf` and `call(op, *values)`. Equal calls run once."""
    known: dict[Node, Any] = {}

    def value(subtree: Node) -> Any:
        if not isinstance(subtree, Call):
            return subtree if isinstance(subtree, float) else leaf(subtree)
        if subtree not in known:
            known[subtree] = call(subtree.op, *map(value, subtree.arguments))
        return known[subtree]

    return value(node)
