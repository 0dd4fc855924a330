"""Rounds to integers on x86-64 before SSE4.1, where LLVM would call libm, which is not linked."""

from iree.compiler import ir

from convgen._codegen.ir.build import find
from convgen._codegen.ir.value import Value, emit, select
from convgen._codegen.mlir.elementary import FORMATS


def round_by_adding(module: ir.Module) -> None:
    """Replace each `math.roundeven`. Adding a number whose last bit is worth 1 rounds alike."""
    for op in find(module, "math.roundeven"):
        with ir.InsertionPoint(op):
            x = Value(op.operands[0])
            size, rounder = abs(x), 2.0 ** FORMATS[x.element.width].mantissa_bits
            whole = select(size < rounder, size + rounder - rounder, size)
            op.result.replace_all_uses_with(emit("math.copysign", x.type, whole, x).raw)
        op.erase()
