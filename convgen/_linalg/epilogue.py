"""The epilogue, on a scalar or a vector of finished sums."""

from collections.abc import Callable

from convgen._ir.value import Value, fma
from convgen._linalg.activations import ACTIVATIONS
from convgen._problem import Epilogue


def apply_epilogue(epilogue: Epilogue, sums: Value, read: Callable[[str], Value]) -> Value:
    """`read(operand)` gives the elements of "scale", "bias" or "residual" that go with `sums`.

    Every sum is a fused multiply-add or has no product beside it, so that the compiler has no
    freedom of rounding and all paths through a kernel give the same bits.
    """
    factor: Value | float = epilogue.alpha
    if epilogue.scale:
        factor = read("scale").convert("extf", sums.element) * factor
    addend = read("bias") if epilogue.bias else None
    if epilogue.beta:
        addend = fma(read("residual"), epilogue.beta, -0.0 if addend is None else addend)
    if isinstance(factor, Value) or factor != 1:
        sums = fma(sums, factor, -0.0 if addend is None else addend)
    elif addend is not None:
        sums += addend
    return ACTIVATIONS[epilogue.activation](sums) if epilogue.activation else sums
