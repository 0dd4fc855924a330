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
from convgen._codegen.cpu.emit import entry, library
from convgen._codegen.ir.build import context
from convgen._codegen.scheduling import schedule
from convgen._codegen.toolchain import Code
from convgen._driver import cache, pipeline
from convgen._driver.cache.build import Build, join_code
from convgen._driver.cache.key import Request, digest, generator
from convgen._link import linker
from convgen._link.host import Linked, write_host
from convgen._link.native import link_for_c
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._program.header import WEIGHTS_MARK
from convgen._program.kernel import kernel_program
from convgen._program.steps import Compiled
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


def link_program(trail: Path | None, variants: Sequence[Compiled]) -> bytes:
    """Return a program's vmfb, with its block of weights cut down to the mark that starts it."""
    vmfb = linker.write_vmfb({"main": _linked(variants)}, trail)
    if not (nbytes := variants[0].program.header.weights_bytes):
        return vmfb
    start = vmfb.index(WEIGHTS_MARK)
    return vmfb[: start + len(WEIGHTS_MARK)] + vmfb[start + nbytes :]


@context()
def link_library(
    trail: Path, variants: Sequence[Compiled], name: str, file: str, weights: bytes
) -> bytes:
    programs, objects, tables = linker.assembled(variants)
    architecture = instruction_set(programs[0].header.target.features).architecture
    staged = library.staged(architecture, [program.header for program in programs], name)
    return link_for_c(_for_any_cpu(staged, architecture), objects, tables, weights, name, file)


def host_text(_: Path, variants: Sequence[Compiled]) -> str:
    return write_host({"main": _linked(variants)})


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
    return _linked([Compiled(kernel_program(layer.info), [layer.code])])


def _linked(variants: Sequence[Compiled]) -> Linked:
    target = variants[0].program.header.target
    if target.kind != "cpu":
        return linker.link_for_gpu(*variants[0])
    architecture = instruction_set(target.features).architecture
    return linker.link_for_cpu(variants, _entry_object(architecture))


def _for_any_cpu(staged: str, architecture: str) -> bytes:
    oldest = Target("cpu:x86-64" if architecture == "x86_64" else "cpu:aarch64")
    return toolchain.compile_code(schedule(staged, oldest), oldest)["object"]


@functools.cache
def _entry_object(architecture: str) -> bytes:
    """Return the object file of the entry point, which all programs of an architecture share."""

    def make() -> bytes:
        return _for_any_cpu(entry.staged(architecture), architecture)

    return cache.remembered(digest(generator(), "entry", architecture), make)
