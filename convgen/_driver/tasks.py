"""What a worker does for the driver. Importing this module imports IREE's compiler.

Each task's first argument is a folder in which it leaves what would repeat a failure.
"""

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from convgen._codegen import toolchain
from convgen._codegen.cpu.emit import digest as digest_step
from convgen._codegen.cpu.emit import entry
from convgen._codegen.ir.build import context
from convgen._codegen.scheduling import schedule
from convgen._codegen.toolchain import Code
from convgen._driver import cache, pipeline
from convgen._driver.cache.build import Build, join_code
from convgen._driver.cache.key import Request, digest, generator
from convgen._link import linker
from convgen._link.host import Linked, write_host
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._program.header import WEIGHTS_MARK
from convgen._program.kernel import kernel_program
from convgen._program.steps import Program
from convgen._target import Target
from convgen._target.cpu import instruction_set


def build(trail: Path | None, request: Request, is_linked: bool) -> Build:
    """Compile a layer. If it `is_linked`, the result also has the vmfb of that kernel alone."""
    key, start = request.key, time.perf_counter()
    layer = pipeline.compile_layer(request, trail)
    made = Build(key, layer.info, layer.code, b"", layer.stages, Build.compress(layer.texts), 0)
    made = link_kernel(trail, made) if is_linked else made
    return replace(made, seconds=time.perf_counter() - start)


def link_kernel(trail: Path | None, layer: Build) -> Build:
    return replace(layer, vmfb=linker.write_vmfb({"main": _linked_kernel(layer)}, trail))


def link_bundle(trail: Path, layers: Mapping[str, Build]) -> bytes:
    linked = {
        key: _linked_kernel(layer) for key, layer in {b.key: b for b in layers.values()}.items()
    }
    return linker.write_vmfb({name: linked[layer.key] for name, layer in layers.items()}, trail)


def link_program(trail: Path, program: Program, modules: Sequence[Code]) -> bytes:
    """Return a program's vmfb, with its block of weights cut down to the mark that starts it."""
    vmfb = linker.write_vmfb({"main": _linked(program, modules)}, trail)
    if not program.header.weights_bytes:
        return vmfb
    start = vmfb.index(WEIGHTS_MARK)
    return vmfb[: start + len(WEIGHTS_MARK)] + vmfb[start + program.header.weights_bytes :]


def host_text(_: Path, program: Program, modules: Sequence[Code]) -> str:
    return write_host({"main": _linked(program, modules)})


def understand(
    _: Path, payload: pipeline.Named, script: pipeline.Named | None, target: Target
) -> tuple[Problem, Blueprint]:
    return pipeline.understand(payload, script, target)


def tiled(_: Path, contraction: str, script: str) -> str:
    return pipeline.tiled(contraction, script)


def dump(trail: Path, scheduled: str, target: Target) -> tuple[Code, dict[str, str]]:
    return toolchain.dump(scheduled, target, trail)


def lowered(trail: Path, staged: str, target: Target) -> tuple[Code, dict[str, str]]:
    """Return the code of a `staged` module, and the text of its later stages."""
    code, texts = dump(trail, scheduled := schedule(staged, target), target)
    return code, texts | {"scheduled": scheduled}


def staged_loops(_: Path | None, plans: Sequence[Any], target: Target) -> str:
    from convgen._codegen.loops.emit import cpu, gpu  # here, as no kernel needs them

    return cpu.staged(plans, target) if target.kind == "cpu" else gpu.staged(plans, target)


@context()
def compile_loops(trail: Path, plans: Sequence[Any], target: Target) -> bytes:
    return _compiled(staged_loops(trail, plans, target), target, trail)


def compile_digest(trail: Path, target: Target) -> bytes:
    return _compiled(digest_step.staged(target), target, trail)


def compile_entry(_: Path, target: Target) -> bytes:
    """Put the entry point into the cache, so that the linker need not wait for it."""
    return _entry_object(instruction_set(target.features).architecture)


@context()
def _compiled(staged: str, target: Target, trail: Path | None) -> bytes:
    if trail:
        (trail / "staged.mlir").write_text(staged, encoding="utf-8")
    return join_code(toolchain.compile_code(schedule(staged, target), target, trail))


def _linked_kernel(layer: Build) -> Linked:
    return _linked(kernel_program(layer.info), [layer.code])


def _linked(program: Program, modules: Sequence[Code]) -> Linked:
    target = program.header.target
    if target.kind == "cpu":
        return linker.link_for_cpu(
            program, modules, _entry_object(instruction_set(target.features).architecture)
        )
    return linker.link_for_gpu(program, modules)


@functools.cache
def _entry_object(architecture: str) -> bytes:
    """Return the object file of the entry point, which all programs of an architecture share."""

    def make() -> bytes:
        oldest = Target("cpu:x86-64" if architecture == "x86_64" else "cpu:aarch64")
        return toolchain.compile_code(schedule(entry.staged(architecture), oldest), oldest)[
            "object"
        ]

    return cache.remembered(digest(generator(), "entry", architecture), make)
