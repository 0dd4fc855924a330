"""What a worker does for the driver. Importing this module imports IREE's compiler."""

import time
from dataclasses import replace
from pathlib import Path

from convgen import _compile
from convgen._blueprint import Blueprint
from convgen._cache.build import Build
from convgen._cache.key import Request
from convgen._mlir import joining
from convgen._mlir.flags import toolchain
from convgen._problem import Problem
from convgen._target import Target


def build(trail: Path | None, request: Request) -> Build:
    key, start = request.key, time.perf_counter()
    made = _compile.compile(
        request.problem,
        request.blueprint,
        request.target,
        trail,
        request.payload,
        request.pitches,
        request.packer,
    )
    seconds = time.perf_counter() - start
    return Build(key, made.header, made.vmfb, made.stages, Build.compress(made.texts), seconds)


def understand(
    _: Path, payload: _compile.Named, script: _compile.Named | None
) -> tuple[Problem, Blueprint]:
    return _compile.understand(payload, script)


def dump(trail: Path, target: Target, scheduled: str) -> tuple[bytes, dict[str, str]]:
    return toolchain(target).dump(scheduled, trail)


def join(trail: Path, target: Target, scheduled: dict[str, str]) -> bytes:
    tools = toolchain(target)
    for number, text in enumerate(dict.fromkeys(scheduled.values())):
        (trail / f"member{number}.mlir").write_text(text, encoding="utf-8")
    return replace(tools, threaded=True).compile(joining.join(scheduled), trail)
