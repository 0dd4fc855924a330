"""The pipeline from a problem to the code of one layer. It imports IREE's compiler."""

from dataclasses import dataclass, replace
from pathlib import Path

from convgen._codegen.backends import search_space
from convgen._codegen.ir.build import context
from convgen._codegen.scheduling import emitter, schedule
from convgen._codegen.toolchain import LATER_STAGES, Code, compile_code
from convgen._driver.cache.key import Request
from convgen._frontends.linalg.reading import read_payload
from convgen._frontends.linalg.reading.source import Refusal, parse
from convgen._frontends.linalg.script import blueprint_on, run_script, take_attributes, write_script
from convgen._frontends.linalg.writing import write_payload
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.signature import Signature
from convgen._program.layer import LayerInfo
from convgen._support.errors import BlueprintError, CompileError, ProblemError

# A user's text, and what errors call it.
Named = tuple[str, str]


@dataclass(frozen=True)
class CompiledLayer:
    """A layer's bare executables, what a program must know to call them, and their IR."""

    info: LayerInfo
    code: Code
    # The names of all stages, and the text of those up to `scheduled`.
    stages: tuple[str, ...]
    texts: dict[str, str]


@context()
def compile_layer(request: Request, trail: Path | None = None) -> CompiledLayer:
    """Run every stage. Each one's input is left in the folder `trail`, in case it never returns."""
    problem, target, backend = request.problem, request.target, emitter(request.target)
    texts: dict[str, str] = {}

    def keep(stage: str, text: str) -> str:
        if trail:
            (trail / f"{stage}.mlir").write_text(text, encoding="utf-8")
        return texts.setdefault(stage, text)

    linalg = keep("linalg", request.payload or write_payload(problem))
    module = parse(linalg, "linalg", CompileError)
    read = read_payload(module, "linalg")
    if read.problem != problem:
        raise CompileError(f"The linalg of {problem} reads as {read.problem}.")
    stored = request.placement.applied_to(read.problem)
    filled, _ = search_space(stored, target).best(request.blueprint)
    left = run_script(keep("transform", write_script(filled, read.op)), "transform", module)
    plan = backend.plan(stored, blueprint_on(read.op, left, "transform"), target)
    if request.packer:
        plain, target = replace(plan.blueprint, tile_kind="register"), request.packer
        plan = replace(plan, blueprint=plain, target=target, steps=tuple(plan.packings))
    is_plain = read.signature == Signature.plain(problem.operands, problem.result)
    info = replace(plan.info, problem=problem, signature=None if is_plain else read.signature)
    texts["scheduled"] = schedule(keep("staged", backend.staged(plan)), target)
    code = compile_code(texts["scheduled"], target, trail)
    return CompiledLayer(info, code, (*texts, *LATER_STAGES[target.kind]), texts)


def understand(payload: Named, script: Named | None) -> tuple[Problem, Blueprint]:
    """Return what a user's payload computes, and the blueprint that a script leaves on it."""
    with context():
        module = parse(*payload, ProblemError)
        before = read_payload(module, payload[1])
        for op, _ in take_attributes(module):
            reason = "has a blueprint's attributes. Set them in a script"
            raise ProblemError(Refusal(op, reason).message(payload[1]))
        if not script:
            return before.problem, Blueprint()
        left = run_script(*script, module)
        try:
            after = read_payload(module, "the payload")
        except ProblemError as error:
            raise BlueprintError(
                f"{script[1]} leaves what convgen cannot read. In {error}"
            ) from None
        if (after.problem, after.signature) != (before.problem, before.signature):
            raise BlueprintError(f"{script[1]} changes what is computed, to {after.problem}.")
        return after.problem, blueprint_on(after.op, left, script[1])
