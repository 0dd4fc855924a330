"""The typed expressions that a network's loops compute.

They are trees of the same `Call`s as an epilogue's. Unlike an epilogue, in which all is f32, each
node has an arithmetic type: f32, f64, an integer or bool. Narrower floats are computed in f32. The
arguments of a call have one type, and only a conversion changes it.

Beside an epilogue's operations there are these:

- `cast:T` converts as C does. A float is truncated, and an integer keeps its low bits.
- `saturate:T` truncates a float, and clamps it to the range of the integer T.
- `reinterpret:T` reads a tensor's bits as T. It is always a loop's whole expression.
- `take(tensor, *indices)` reads a tensor at an index for each of its coordinates.
- `require(condition, value, fault)` is the value, and fails the call unless the condition holds.
- `ordinal` turns a float into an integer that sorts as it does, with NaN as the greatest.
- `atan`, `pow`, `fmod`, the bitwise operations and the shifts.

Integers wrap around, and `divide` truncates them.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from convgen._graph.tensor import Ramp, Strided
from convgen._problem.dtypes import STORED, integer_range, is_float, is_integer
from convgen._problem.expression.operations import is_plain_exponent
from convgen._problem.expression.text import CONSTANTS, OPERATORS
from convgen._problem.expression.tree import LOGICAL, MIRRORED, Call, Node, evaluate, walk
from convgen._problem.formula import Formula

# A number or a size that has no type of its own, and takes that of the operands beside it.
Untyped = int | float | Formula

_OPERATORS = OPERATORS | {
    ast.BitXor: "bitwise_xor",
    ast.FloorDiv: "floor_divide",
    ast.LShift: "left_shift",
    ast.Mod: "floor_mod",
    ast.RShift: "right_shift",
}
# On integers, the operators &, | and ~ work on bits.
_BITWISE = dict(zip(LOGICAL, ("bitwise_and", "bitwise_or", "invert"), strict=True))
# On bool, arithmetic reduces to the logical operations.
_ON_BOOL = {
    **dict.fromkeys(("add", "maximum"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum"), "logical_and"),
}
_ON_UNTYPED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": lambda a: a * -1,
}
# Functions of x and y, defined by simpler operations. Past 1e9, x² ± 1 rounds to x² even in f64, so
# acosh and asinh use log(2x) and never square x.
# Past 80, sinh and cosh halve their argument, as exp would overflow before they do.
DEFINITIONS = {
    "acos": "2 * atan(sqrt((1 - x) / (1 + x)))",
    "acosh": "where(x > 1e9, log(x) + log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))",
    "asin": "atan(x / sqrt((1 - x) * (1 + x)))",
    "asinh": "sign(x) * where(abs(x) > 1e9, log(abs(x)) + log(2),"
    " log1p(abs(x) + x * x / (1 + sqrt(1 + x * x))))",
    "atanh": "sign(x) / 2 * log1p(2 * abs(x) / (1 - abs(x)))",
    "ceil": "-floor(-x)",
    "cosh": "exp(abs(x) / 2) / 2 * exp(abs(x) / 2) + exp(-abs(x)) / 2",
    "floor": "where(rint(x) > x, rint(x) - 1, rint(x))",
    "floor_divide": "where(rounds_up(fmod(x, y), y), x / y - 1, x / y)",
    "floor_mod": "where(rounds_up(fmod(x, y), y), fmod(x, y) + y, fmod(x, y))",
    "rounds_up": "((x < 0) & (y > 0)) | ((x > 0) & (y < 0))",
    "sign": "where(x > 0, 1, where(x < 0, -1, x))",
    "sinh": "sign(x) * where(abs(x) > 80, exp(abs(x) / 2) / 2 * exp(abs(x) / 2),"
    " (expm1(abs(x)) + expm1(abs(x)) / (expm1(abs(x)) + 1)) / 2)",
    "tan": "sin(x) / cos(x)",
}


@dataclass(frozen=True)
class Number:
    """A constant that is compiled into the code."""

    value: int | float
    dtype: str


@dataclass(frozen=True)
class Total:
    """The result of a loop's reduction, as a leaf of the loop's expression."""

    dtype: str
    # Which statistic of its row it is, in a loop that has several.
    number: int = 0


@dataclass(frozen=True)
class Fault:
    """The error that a failed `require` reports, such as "Gather 'y' needs indices from 0 to 9"."""

    message: str


def arithmetic(dtype: str) -> str:
    """Return the type in which the elements of a dtype are computed."""
    return "f32" if is_float(dtype) and dtype != "f64" else dtype


def typed_operand(op: str) -> int:
    """Return the position of the first argument that is a value, which follows any condition."""
    return int(op in ("where", "require"))


def result_type(op: str, operands: str) -> str:
    """Return the type of a call on operands of this type."""
    if ":" in op:
        return arithmetic(op.partition(":")[2])
    if op in MIRRORED:
        return "bool"
    return operands.replace("f", "i") if op == "ordinal" else operands


def type_of(node: Any) -> str:
    if isinstance(node, Call):
        return result_type(node.op, type_of(node.arguments[typed_operand(node.op)]))
    return arithmetic(node.dtype)


def leaves(tree: Node) -> list[Strided]:
    """List the distinct tensors and ramps in an expression."""
    if isinstance(tree, Strided):
        return [tree]
    return list(dict.fromkeys(node for node in walk(tree) if isinstance(node, Strided)))


def with_leaves(tree: Node, change: Callable[[Any], Node], kind: Any = Strided) -> Node:
    """Return an expression with `change` applied to each leaf of the class `kind`."""
    changed: Node = evaluate(
        tree,
        lambda leaf: change(leaf) if isinstance(leaf, kind) else leaf,
        lambda op, *arguments: Call(op, arguments),
    )
    return changed


def replaced(tree: Node, old: Node, new: Node) -> Node:
    """Return an expression with one leaf replaced by another expression of its type."""
    return with_leaves(tree, lambda leaf: new if leaf == old else leaf, type(old))


def identity(op: str, dtype: str) -> Number:
    """Return the number that a reduction by `op` starts from."""
    least, greatest = (-math.inf, math.inf) if is_float(dtype) else (0, 1)
    if is_integer(dtype):
        least, greatest = integer_range(dtype)
    return Number({"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[op], dtype)


def typed(node: Any, dtype: str) -> Node:
    """Give an untyped number or size a type. Any other node is returned as it is."""
    if isinstance(node, Formula):
        return Ramp((), (), node, dtype)
    if not isinstance(node, Untyped):
        same: Node = node
        return same
    with np.errstate(over="ignore"):
        return Number(np.array(node).astype(STORED[dtype]).item(), dtype)


def call(op: str, *arguments: Any, default: str = "f32") -> Any:
    """Make a call. Untyped arguments take the type of the others, or else the `default` one."""
    if op in DEFINITIONS:
        return build(DEFINITIONS[op], dict(zip("xy", arguments, strict=False)), default)
    if op in STORED:
        return converted(arguments[0], op)
    if op in _ON_UNTYPED and all(isinstance(argument, Untyped) for argument in arguments):
        return _ON_UNTYPED[op](*arguments)
    operands = arguments[typed_operand(op) :]
    types = {type_of(argument) for argument in operands if not isinstance(argument, Untyped)}
    (dtype,) = types or {default}
    arguments = tuple(typed(argument, dtype) for argument in arguments)
    if op == "power":
        is_plain = isinstance(arguments[1], Number) and is_plain_exponent(arguments[1].value)
        op = "power" if is_plain and is_float(dtype) else "pow"
    return Call(named(op, dtype), arguments)


def named(op: str, dtype: str) -> str:
    """Return an operation's name for this dtype: `add` on bool is `logical_or`, for example."""
    return (_ON_BOOL if dtype == "bool" else _BITWISE).get(op, op)


def converted(node: Any, dtype: str) -> Node:
    """Cast a node to the arithmetic type of a dtype."""
    node = typed(node, dtype := arithmetic(dtype))
    return node if type_of(node) == dtype else Call(f"cast:{dtype}", (node,))


def build(text: str, operands: Mapping[str, Any], default: str = "f32") -> Any:
    """Parse an expression in Python's syntax. A dtype's name, as in `f32(x)`, casts to that dtype.

    Only convgen's lowerings write these texts. Users' expressions go through the epilogue's parser.
    """

    def read(syntax: ast.expr) -> Any:
        match syntax:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return operands[name] if name in operands else CONSTANTS[name]
            case ast.UnaryOp(op, operand):
                name, arguments = _OPERATORS[type(op)], [operand]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                name, arguments = _OPERATORS[type(op)], [left, right]
            case ast.Call(ast.Name(name), arguments):
                pass
        return call(name, *map(read, arguments), default=default)

    return read(_parsed(text))


@functools.cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
