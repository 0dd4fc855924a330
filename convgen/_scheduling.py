"""Applies a script to a payload, then the rewrites that MLIR has no transform op for."""

from iree.compiler import ir
from iree.compiler.dialects.transform import interpreter

from convgen._cpu.emit.microkernel import unroll_into_registers
from convgen._errors import CompileError
from convgen._gpu.emit.mma import lower_to_fragments
from convgen._gpu.emit.promote import promote_to_registers
from convgen._gpu.emit.register_tiles import unroll_register_tiles
from convgen._gpu.emit.shared_memory import flatten_shared_memory
from convgen._ir.build import context, run_passes, text
from convgen._mlir.script import ENTRY_POINT

__all__ = ["schedule"]

# Each acts only on the ops that the script annotated for it.
_REWRITES = (
    unroll_into_registers,
    unroll_register_tiles,
    lower_to_fragments,
    promote_to_registers,
    flatten_shared_memory,
)


def schedule(linalg: str, transform: str) -> str:
    """The `scheduled` stage, from nothing but the text of the two stages before it."""
    with context():
        payload, script = ir.Module.parse(linalg), ir.Module.parse(transform)
        entry = ir.SymbolTable(script.operation)[ENTRY_POINT]
        try:
            interpreter.apply_named_sequence(payload, entry, script)
        except ValueError as error:
            raise CompileError(f"The transform script failed: {error}") from None
        for rewrite in _REWRITES:
            rewrite(payload)
        run_passes(payload, "canonicalize, cse")
        return text(payload)
