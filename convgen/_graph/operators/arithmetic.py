"""The elementwise operators that are more than one expression: casts, divisions and powers."""

import math
from typing import Any

import numpy as np

from convgen._graph.builder import Builder, Value, as_tensor, dtype_of
from convgen._graph.expressions import arithmetic
from convgen._graph.tensor import GraphTensor
from convgen._problem.dtypes import STORED, bits, float_limits, is_float, is_integer
from convgen._problem.expression.tree import Call


def real_type(dtype: str) -> str:
    """Return the float that is precise enough to compute on elements of this dtype."""
    if is_float(dtype):
        return arithmetic(dtype)
    return "f32" if bits(dtype) < 32 else "f64"


def cast(b: Builder, x: GraphTensor, dtype: str, saturates: bool = True) -> GraphTensor:
    """Convert as C does. Past an 8-bit float's range, it `saturates` or gives infinite or NaN."""
    if dtype == x.dtype:
        return x
    if dtype == arithmetic(dtype):
        return b.stored(b.term("x", dtype, x=x))
    out = b.empty(x.shape, dtype, x.order)
    out.buffer.is_pinned = True
    b.assign(out, (x if is_float(x.dtype) else b.term("f32(x)", x=x).tree))
    if saturates or bits(dtype) > 8:
        return out
    # A tie above the greatest number goes to the even one, which in e4m3 is that number itself.
    info = float_limits(dtype)
    tie = float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
    test = ">" if dtype == "f8e4m3" else ">="
    up, down = np.array([math.inf, -math.inf]).astype(STORED[dtype]).view(np.uint8).tolist()
    text = f"where(abs(x) {test} tie, where(x < 0, u8({down}), {up}), code)"
    real, code = b.term("x", real_type(x.dtype), x=x), reinterpret(b, out, "u8")
    return reinterpret(b, b.stored(b.term(text, x=real, tie=tie, code=code)), dtype)


def reinterpret(b: Builder, x: GraphTensor, dtype: str) -> GraphTensor:
    """Read a tensor's bits as another dtype of the same width."""
    x = x if x.buffer.dtype == x.dtype else b.dense(x, x.order)
    out = b.empty(x.shape, dtype, x.order)
    x.buffer.is_pinned = out.buffer.is_pinned = True
    return b.assign(out, Call(f"reinterpret:{dtype}", (x,)))


def divide(b: Builder, text: str, x: Any, y: Any) -> Any:
    """Compute an expression that divides x by y. An integer y of zero fails the call."""
    if is_integer(dtype_of(y)):
        divisor = b.term("y", y=y)
        checked = b.checked(divisor, b.term("y != 0", y=divisor), "a divisor other than zero")
        y = y if checked is divisor else b.settled(b.stored(checked))
    return b.elementwise(text, x=x, y=y)


def power(b: Builder, x: Value, y: Value) -> Any:
    """Raise x to y, which may have any dtype. The result has that of x."""
    dtype, exponents = dtype_of(x), dtype_of(y)
    if isinstance(y, np.ndarray) and y.size == 1:  # It is compiled in, and may be a few products.
        x, y = as_tensor(x).broadcast(b.common_shape(x.shape, y.shape)), y.reshape(())
        if abs(y.item()) < 2**24 and y.astype(np.float32) == y and is_float(dtype):
            return b.elementwise("x ** y", x=x, y=float(y.item()))
    if is_integer(dtype) and is_integer(exponents):
        # An exponent that the base's type cannot hold would else wrap around.
        wide = dtype if exponents == dtype else "u64" if exponents == "u64" else "i64"
        return b.elementwise(f"{wide}(x) ** {wide}(y)", dtype, x=x, y=y)
    real = max(real_type(dtype), real_type(exponents))
    result = b.term(f"{real}(x) ** {real}(y)", x=x, y=y)
    if is_integer(dtype):  # A power that should be whole may fall a rounding short of that.
        result = b.term("where(abs(p - rint(p)) < abs(p) * 1e-14, rint(p), p)", p=result)
    return b.elementwise("p", dtype, p=result)
