"""The pipeline from a problem to a vmfb, in this process. It imports IREE's compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convgen._blueprint import Blueprint
from convgen._cpu import planner as cpu_plan
from convgen._cpu.emit import module as cpu_linalg
from convgen._cpu.emit import schedule as cpu_transform
from convgen._cpu.emit import toolchain as cpu_vmfb
from convgen._gpu import planner as gpu_plan
from convgen._gpu.emit import module as gpu_linalg
from convgen._gpu.emit import schedule as gpu_transform
from convgen._gpu.emit import toolchain as gpu_vmfb
from convgen._header import Header
from convgen._mlir.toolchain import Toolchain
from convgen._problem import Problem
from convgen._scheduling import schedule
from convgen._target import Target


@dataclass(frozen=True)
class _Backend:
    """The steps that depend on the kind of device. A plan has a `header`; the rest is its own."""

    plan: Callable[[Problem, Blueprint, Target], Any]
    payload: Callable[[Any], str]
    script: Callable[[Any], str]
    toolchain: Callable[[Target], Toolchain]


_GPU = _Backend(gpu_plan.plan, gpu_linalg.payload, gpu_transform.script, gpu_vmfb.toolchain)
_BACKENDS = {
    "cpu": _Backend(cpu_plan.plan, cpu_linalg.payload, cpu_transform.script, cpu_vmfb.toolchain),
    "vulkan": _GPU,
    "cuda": _GPU,
}


@dataclass(frozen=True)
class Compiled:
    header: Header
    vmfb: bytes
    # The names of all stages, and the text of those up to `scheduled`.
    stages: tuple[str, ...]
    texts: dict[str, str]


def toolchain(target: Target) -> Toolchain:
    return _BACKENDS[target.kind].toolchain(target)


def compile(
    problem: Problem, blueprint: Blueprint, target: Target, trail: Path | None = None
) -> Compiled:
    """Each step's input is left in the folder `trail` first, in case the step does not return."""
    backend = _BACKENDS[target.kind]
    plan = backend.plan(problem, blueprint, target)
    texts = {"linalg": backend.payload(plan), "transform": backend.script(plan)}
    if trail:
        for stage, text in texts.items():
            (trail / f"{stage}.mlir").write_text(text, encoding="utf-8")
    texts["scheduled"] = schedule(texts["linalg"], texts["transform"])
    tools = toolchain(target)
    vmfb = tools.compile(texts["scheduled"], trail)
    return Compiled(plan.header, vmfb, (*texts, *tools.dumps), texts)
