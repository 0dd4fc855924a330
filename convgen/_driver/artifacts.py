"""A kernel's artifact, and where its stages, its explanation and its report come from."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convgen._driver import isolation, nvidia
from convgen._driver.cache.build import Build
from convgen._driver.library import save_library
from convgen._driver.workers import pool
from convgen._program.kernel import kernel_program
from convgen._program.steps import Compiled
from convgen._runtime.artifact import Artifact
from convgen._runtime.container import seal
from convgen._target import Target


@dataclass
class KernelSource:
    """The source of a kernel's artifact. The stages after `scheduled` are dumped on request."""

    build: Build
    origin: str
    # For a layer of a network, this compiles and links it as a kernel of its own.
    alone: Callable[[], Build] | None = None
    # The preset that its blueprint was filled from.
    preset: str | None = None
    # The same problem for less able CPUs, if the file holds them too.
    alternatives: Sequence[Build] = ()

    @property
    def variants(self) -> list[Compiled]:
        builds = self.linked, *self.alternatives
        return [Compiled(kernel_program(build.info), [build.code]) for build in builds]

    def save_library(self, path: Path) -> None:
        save_library(path, self.variants, b"")

    @functools.cached_property
    def linked(self) -> Build:
        with pool.interruptible():
            return self.alone() if self.alone else self.build

    @functools.cached_property
    def vmfb(self) -> bytes:
        if not self.alternatives:
            return seal(self.linked.vmfb)
        with pool.interruptible():
            return seal(isolation.remembered("link_program", self.variants))

    @property
    def stages(self) -> tuple[str, ...]:
        return self.build.stages + nvidia.assembled_stages(self.build.info.target)

    def text(self, stage: str) -> str:
        if stage == "tiled":
            with pool.interruptible():
                return str(isolation.run("tiled", *map(self.text, ("contraction", "transform"))))
        if stage in ("ptx", "sass"):
            return cuda_stage(
                stage, nvidia.launched_ptx(self.build).values(), self.build.info.target
            )
        return self.build.texts.get(stage) or self._dumped[stage]

    @functools.cached_property
    def explanation(self) -> Any:
        from convgen._driver.explain import explain  # here, as a hit in the cache needs no planner

        info, known = self.build.info, (nvidia.register_use(self.build), self.preset)
        return explain(info.problem, info.blueprint, info.target, self.origin, *known)

    def explain(self) -> str:
        return str(self.explanation)

    def report(self, _: Artifact) -> str:
        from convgen._driver.report.kernel import kernel_report  # here, for the same reason

        return kernel_report(self.explanation)

    @functools.cached_property
    def _dumped(self) -> dict[str, str]:
        with pool.interruptible():
            return isolation.dump(self.build)


def cuda_stage(stage: str, modules: Iterable[str], target: Target) -> str:
    return "\n".join(ptx if stage == "ptx" else nvidia.sass(ptx, target.model) for ptx in modules)


def kernel_artifact(
    build: Build,
    origin: str,
    alone: Callable[[], Build] | None = None,
    preset: str | None = None,
    alternatives: Sequence[Build] = (),
) -> Artifact:
    info, source = build.info, KernelSource(build, origin, alone, preset, alternatives)
    return Artifact(info.problem, info.blueprint, info.target, origin, source)
