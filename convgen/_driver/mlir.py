"""`compile_mlir`: a kernel from a user's linalg, and from a script or a blueprint."""

import os
from dataclasses import replace
from pathlib import Path

from convgen._driver import isolation
from convgen._driver.artifacts import kernel_artifact
from convgen._driver.kernels import cached, resolve
from convgen._driver.workers import pool
from convgen._problem.blueprint import Blueprint
from convgen._runtime.artifact import Artifact
from convgen._support.errors import BlueprintError, ConvgenError, ProblemError
from convgen._support.files import as_text, failing_to, read_file
from convgen._target import Target, as_target

MAX_BYTES = 16 * 2**20
# Reading the texts may take this share of a compile's time limit.
_READING_SHARE = 0.1

Source = str | os.PathLike[str]


def compile_mlir(
    payload: Source,
    script: Source | None = None,
    *,
    blueprint: Blueprint | None = None,
    target: str | Target = "cpu",
    tuned: bool = True,
) -> Artifact:
    """Generate a kernel for a function of linalg on tensors, given as text or as a path.

    `script` is a transform script, which tiles the function as a contraction, or leaves attributes.
    The kernel takes the function's arguments, in their order and shapes.
    """
    if script is not None and blueprint is not None:
        raise BlueprintError("A script is a blueprint already. Give one of them, and not both.")
    target, linalg = as_target(target), _named(payload, "payload", ProblemError)
    transform = None if script is None else _named(script, "script", BlueprintError)
    with pool.interruptible():
        problem, left = isolation.run(
            "understand", linalg, transform, target, compiles=_READING_SHARE
        )
        request, origin = resolve(problem, left if transform else blueprint, target, tuned)
        build = cached(replace(request, payload=linalg[0]))
    return kernel_artifact(build, origin, preset=request.blueprint.preset_name)


def _named(source: object, what: str, error: type[ConvgenError]) -> tuple[str, str]:
    """Return the text, and what errors call it. A string is text if it has a brace or two lines."""
    if not isinstance(source, str | os.PathLike):
        raise error(f"{what} is a {type(source).__name__}, and must be MLIR text or a path.")
    if isinstance(source, str) and (not source or any(mark in source for mark in "{\n\0")):
        if len(source) > MAX_BYTES:
            raise error(f"The {what} may have {MAX_BYTES:,} characters.")
        return source.encode(errors="replace").decode("utf-8-sig"), f"The {what}"
    name = os.fspath(source)
    with failing_to(
        f"read the {what} {name[:200]!r}, which is not MLIR text at line 1 either", error
    ):
        return as_text(read_file(Path(name), MAX_BYTES)), name
