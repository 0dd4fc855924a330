"""The pipeline from a problem to the code of one layer. It imports IREE's compiler."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convgen._codegen.backends import search_space
from convgen._codegen.core.nest import loops_of, uncut
from convgen._codegen.core.search_space import SearchSpace
from convgen._codegen.ir.build import context, find
from convgen._codegen.scheduling import emitter, schedule
from convgen._codegen.toolchain import Code, compile_code
from convgen._driver.cache.build import EARLY_STAGES, LATER_STAGES
from convgen._driver.cache.key import Request
from convgen._frontends.linalg.reading import read_payload
from convgen._frontends.linalg.reading.source import Refusal, parse, printed
from convgen._frontends.linalg.script.reading import Tiled
from convgen._frontends.linalg.script.running import Script, blueprint_on, take_attributes
from convgen._frontends.linalg.script.serial import serialise, tie_shapes
from convgen._frontends.linalg.script.writing import write_script, write_short_script
from convgen._frontends.linalg.writing import write_contraction, write_payload
from convgen._frontends.linalg.writing.contraction import loop_names, products
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.signature import Signature
from convgen._program.layer import LayerInfo
from convgen._support.errors import BlueprintError, CompileError, ProblemError
from convgen._target import Target

# Folds the slices of slices that tiling leaves, and the loops that take a single step.
_TIDY = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %payload {
      transform.apply_patterns.canonicalization
      transform.apply_patterns.scf.for_loop_canonicalization
      transform.apply_patterns.tensor.fold_tensor_empty
      transform.apply_patterns.tensor.merge_consecutive_insert_extract_slice
    } : !transform.any_op
    transform.apply_cse to %payload : !transform.any_op
    transform.yield
  }
}
"""

# A user's text, and what errors call it.
Named = tuple[str, str]


@dataclass(frozen=True)
class CompiledLayer:
    """A layer's bare executables, what a program must know to call them, and their IR."""

    info: LayerInfo
    code: Code
    # The names of all stages, and the text of those up to `scheduled` but for `tiled`.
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

    keep("linalg", request.payload or write_payload(problem))
    space = search_space(request.placement.applied_to(problem), target)
    filled, _ = space.best(request.blueprint)
    module = parse(keep("contraction", write_contraction(problem)), "contraction", CompileError)
    script = Script(keep("transform", script_of(space, filled, module)), "transform")
    if products(problem):
        scripted = Tiled.of(script, module, space).blueprint(space.cuts(filled))
    else:
        scripted = blueprint_on(
            read_payload(module, "contraction").op, script.run(module), "transform"
        )
    plan = backend.plan(space.problem, scripted, target)
    info = replace(plan.info, problem=problem, signature=_signature(request))
    texts["scheduled"] = schedule(keep("staged", backend.staged(plan)), target)
    code = compile_code(texts["scheduled"], target, trail)
    return CompiledLayer(info, code, (*EARLY_STAGES, *LATER_STAGES[target.kind]), texts)


def script_of(space: SearchSpace, filled: Blueprint, contraction: Any) -> str:
    """Write a blueprint's script, for the parsed `contraction` stage of the space's problem."""
    if not (parts := products(space.problem)):
        return write_short_script(filled._given(), read_payload(contraction, "contraction").op.name)
    cuts, dims = space.cuts(filled), loop_names(parts[0])
    loops = loops_of(filled, cuts, "batch" in dims, space.target.kind != "cpu")
    return write_script(loops, uncut(filled, cuts), dims, len(parts))


def _signature(request: Request) -> Signature | None:
    """Return how a user's payload orders and shapes the operands, unless that is the plain way."""
    if not request.payload:
        return None
    read, problem = (
        read_payload(parse(request.payload, "linalg", CompileError), "linalg"),
        request.problem,
    )
    return (
        None
        if read.signature == Signature.plain(problem.operands, problem.result)
        else read.signature
    )


@context()
def tiled(contraction: str, script: str) -> str:
    """Return the `tiled` stage, without the loops that take a single step."""
    Script(script, "transform").apply(module := parse(contraction, "contraction", CompileError))
    del find(module, "func.func")[0].attributes["convgen.problem"]  # It is no payload any more.
    serialise(module)
    (tidying := Script(_TIDY, "The tidying")).apply(module)
    tie_shapes(module)
    tidying.apply(module)
    return f"{printed(module)}\n"


def understand(payload: Named, script: Named | None, target: Target) -> tuple[Problem, Blueprint]:
    """Return what a user's payload computes, and the blueprint that a script gives it."""
    with context():
        module = parse(*payload, ProblemError)
        before = read_payload(module, payload[1])
        for op, _ in take_attributes(module):
            reason = "has a blueprint's attributes. Set them in a script"
            raise ProblemError(Refusal(op, reason).message(payload[1]))
        if not script:
            return before.problem, Blueprint()
        if (parsed := Script(*script)).is_for_contraction and products(before.problem):
            problem = before.problem
            module = parse(write_contraction(problem), "contraction", CompileError)
            return problem, Tiled.of(parsed, module, search_space(problem, target)).settled()
        left = parsed.run(module)
        try:
            after = read_payload(module, "the payload")
        except ProblemError as error:
            raise BlueprintError(
                f"{script[1]} leaves what convgen cannot read. In {error}"
            ) from None
        if (after.problem, after.signature) != (before.problem, before.signature):
            raise BlueprintError(f"{script[1]} changes what is computed, to {after.problem}.")
        return after.problem, blueprint_on(after.op, left, script[1])
