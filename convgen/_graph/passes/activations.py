"""Recognises activations that exporters spell out, as their named forms take far fewer steps."""

import functools
import math

from convgen._graph.expressions import Number
from convgen._problem.expression.tree import Call, Node, evaluate

# Two constants are the same if they differ by less than this share, which is a rounding of f32.
_TOLERANCE = 2**-23


def with_named_activations(tree: Node) -> Node:
    """Rewrite x · (1 + erf(x / √2)) · ½ in f32 as gelu(x), in any order of its factors."""
    rewritten: Node = evaluate(tree, lambda leaf: leaf, lambda op, *nodes: _named(Call(op, nodes)))
    return rewritten


def _named(call: Call) -> Node:
    factors, scale = _factors(call)
    for factor in factors if scale == 0.5 else ():
        match factor:
            case Call("add", (Call("erf", (u,)), Number(1)) | (Number(1), Call("erf", (u,)))):
                inner, slope = _factors(u)
                others = [other for other in factors if other is not factor]
                if (
                    inner
                    and others == inner
                    and math.isclose(slope, math.sqrt(0.5), rel_tol=_TOLERANCE)
                ):
                    x = functools.reduce(lambda *pair: Call("multiply", pair), inner)
                    return Call("gelu", (x,))
    return call


def _factors(node: Node) -> tuple[list[Node], float]:
    """Split a product into its factors that vary, and the product of its constants in f32."""
    match node:
        case Number(value, "f32"):
            return [], value
        case Call("divide", (top, Number(value, "f32"))) if value:
            factors, scale = _factors(top)
            return factors, scale / value
        case Call("multiply", (left, right)):
            (first, a), (second, b) = _factors(left), _factors(right)
            return first + second, a * b
    return [node], 1
