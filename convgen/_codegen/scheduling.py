"""Takes a `staged` module to `scheduled`: inlines its routines, and runs its schedule."""

import importlib
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects.transform import interpreter

from convgen._codegen.ir.build import context, find, run_passes, text
from convgen._codegen.ir.functions import LIBRARIES, link, shipped
from convgen._codegen.mlir.schedule import ENTRY_POINT, SCHEDULE
from convgen._support.errors import CompileError
from convgen._target import Target


def emitter(target: Target) -> Any:
    """Import the back end of a target. It has `plan`, `staged`, `PREPARATIONS` and `rewrites`."""
    return importlib.import_module(
        f"convgen._codegen.{'cpu' if target.kind == 'cpu' else 'gpu'}.emit"
    )


def schedule(staged: str, target: Target) -> str:
    """Return the `scheduled` stage, from nothing but the text of the one before it."""
    backend = emitter(target)
    with context():
        payload = ir.Module.parse(staged)
        script = ir.SymbolTable(payload.operation)[SCHEDULE].operation.detach_from_parent()
        kernels = [op for op in find(payload, "builtin.module") if LIBRARIES in op.attributes]
        for prepare in backend.PREPARATIONS:
            prepare(payload)
        for module in kernels:
            run_passes(module, "lower-affine, inline{default-pipeline=}, cse")
        try:
            interpreter.apply_named_sequence(payload, ir.SymbolTable(script)[ENTRY_POINT], script)
        except ValueError as error:
            raise CompileError(f"The schedule failed: {error}") from None
        for rewrite in backend.rewrites(target):
            rewrite(payload)
        for module in kernels:
            for library in module.attributes[LIBRARIES]:
                link(module, shipped(library.value))
            del module.attributes[LIBRARIES]
            run_passes(module, "symbol-dce")
        run_passes(payload, "canonicalize, cse")
        return text(payload)
