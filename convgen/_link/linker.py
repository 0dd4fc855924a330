"""The linker: from programs and their compiled code to a vmfb. It imports IREE's compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from convgen._codegen.cpu.emit.entry import EXECUTABLE
from convgen._codegen.toolchain.tools import Workbench
from convgen._link.host import Linked, executable_name, write_host
from convgen._link.native import link_for_iree
from convgen._program.dispatch import ptx_modules
from convgen._program.steps import Compiled, Program
from convgen._program.table import assemble


def link_for_cpu(variants: Sequence[Compiled], entry: bytes) -> Linked:
    """Make one executable of the programs for some CPUs, and of the entry point's object file."""
    programs, objects, tables = assembled(variants)
    return Linked(programs, {EXECUTABLE: link_for_iree(entry, objects, tables)})


def assembled(variants: Sequence[Compiled]) -> tuple[tuple[Program, ...], list[bytes], bytes]:
    """Return the programs with the size of a call's record, their object files and their tables."""
    tables, call_bytes = assemble([program for program, _ in variants])
    programs = (replace(p, header=replace(p.header, call_bytes=call_bytes)) for p, _ in variants)
    return tuple(programs), [code["object"] for _, modules in variants for code in modules], tables


def link_for_gpu(program: Program, modules: Sequence[Mapping[str, bytes]]) -> Linked:
    """Name each module's executables, and on CUDA note how the runtime will find their PTX."""
    executables = {
        executable_name(number, function): binary
        for number, code in enumerate(modules)
        for function, binary in code.items()
    }
    if program.header.target.kind == "cuda":
        checksums = tuple(tuple(ptx_modules(b"\0".join(code.values()))) for code in modules)
        program = replace(program, header=replace(program.header, checksums=checksums))
    return Linked((program,), executables)


def write_vmfb(functions: Mapping[str, Linked], trail: Path | None = None) -> bytes:
    """Compile a module with a function for each program. Its blocks of weights are zeros.

    The executables that only convgen's own launches use follow the module, where IREE does not load
    them.
    """
    flags = "--compile-from=hal", "--iree-vm-emit-polyglot-zip=false"
    with Workbench(trail) as bench:
        vmfb = bench.on_mlir("iree-compile", write_host(functions), *flags)
    unloaded = (
        binary
        for linked in functions.values()
        for name, binary in linked.executables.items()
        if name not in linked.loaded
    )
    return vmfb + b"".join(unloaded)
