"""The pipeline from a problem to a vmfb, in this process. It imports IREE's compiler."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects.transform import interpreter

from convgen._blueprint import Blueprint
from convgen._cpu import emit as cpu
from convgen._errors import CompileError
from convgen._gpu import emit as gpu
from convgen._header import Header
from convgen._ir.build import context, run_passes, text
from convgen._mlir.flags import toolchain
from convgen._mlir.script import ENTRY_POINT
from convgen._problem import Problem
from convgen._target import Target

# Each acts only on the ops that the script annotated for it.
_REWRITES = (*cpu.REWRITES, *gpu.REWRITES)


@dataclass(frozen=True)
class Compiled:
    header: Header
    vmfb: bytes
    # The names of all stages, and the text of those up to `scheduled`.
    stages: tuple[str, ...]
    texts: dict[str, str]


def compile(
    problem: Problem, blueprint: Blueprint, target: Target, trail: Path | None = None
) -> Compiled:
    """Run every step. Each one's input is left in the folder `trail`, in case it never returns."""
    backend: Any = cpu if target.kind == "cpu" else gpu
    plan = backend.plan(problem, blueprint, target)
    texts = {"linalg": backend.payload(plan), "transform": backend.script(plan)}
    if trail:
        for stage, source in texts.items():
            (trail / f"{stage}.mlir").write_text(source, encoding="utf-8")
    texts["scheduled"] = schedule(texts["linalg"], texts["transform"])
    tools = toolchain(target)
    vmfb = tools.compile(texts["scheduled"], trail)
    return Compiled(plan.header, vmfb, (*texts, *tools.dumps), texts)


def schedule(linalg: str, transform: str) -> str:
    """Return the `scheduled` stage, from nothing but the text of the two stages before it."""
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
