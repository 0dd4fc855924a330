"""The pipeline from a problem to an artifact. Importing this module imports IREE's compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convgen._blueprint import Blueprint
from convgen._errors import BlueprintError, CompileError, ProblemError
from convgen._linalg import cpu as cpu_linalg
from convgen._linalg import gpu as gpu_linalg
from convgen._plan import cpu as cpu_plan
from convgen._plan import gpu as gpu_plan
from convgen._problem import Problem
from convgen._runtime.artifact import Artifact
from convgen._runtime.container import seal
from convgen._scheduled import schedule
from convgen._target import Target, as_target
from convgen._transform import cpu as cpu_transform
from convgen._transform import gpu as gpu_transform
from convgen._vmfb import Toolchain
from convgen._vmfb import cpu as cpu_vmfb
from convgen._vmfb import gpu as gpu_vmfb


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


def compile(problem: Problem, blueprint: Blueprint | None, target: str | Target) -> Artifact:
    if not isinstance(problem, Problem):
        raise ProblemError(f"problem={problem!r} must be a Conv or a Gemm.")
    if not isinstance(blueprint, Blueprint | None):
        raise BlueprintError(f"blueprint={blueprint!r} must be a Blueprint or None.")
    target = as_target(target)
    if (
        (problem._dynamic and target.kind != "cpu")
        or problem.out_dtype != problem.dtype
        or problem.dtype not in ("f32", "f64")
    ):
        raise CompileError(f"{problem}: kernels for {target} take fixed sizes in f32 or f64.")
    backend = _BACKENDS[target.kind]
    plan = backend.plan(problem, blueprint or Blueprint(), target)
    linalg, transform = backend.payload(plan), backend.script(plan)
    scheduled = schedule(linalg, transform)
    toolchain = backend.toolchain(target)
    vmfb = toolchain.compile(scheduled)
    texts = {"linalg": linalg, "transform": transform, "scheduled": scheduled}
    origin = "inferred" if blueprint in (None, Blueprint()) else "given"
    return Artifact(plan.header, seal(vmfb), origin, _Stages(texts, toolchain, vmfb))


@dataclass
class _Stages:
    """The text of each stage. The compiler's own are dumped only when someone asks."""

    texts: dict[str, str]
    toolchain: Toolchain
    vmfb: bytes

    @property
    def names(self) -> tuple[str, ...]:
        return tuple({**self.texts, **self.toolchain.dumps})

    def text(self, stage: str) -> str:
        if stage not in self.texts:
            vmfb, dumped = self.toolchain.dump(self.texts["scheduled"])
            if vmfb != self.vmfb:
                raise CompileError(f"Compiling again to dump {stage!r} gave a different vmfb.")
            self.texts.update(dumped)
        return self.texts[stage]
