"""A CUDA layer's PTX as the driver gets it, and what NVIDIA's own tools make of that."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from convgen._driver.cache.build import Build
from convgen._program.dispatch import distinct, ptx_modules
from convgen._program.kernel import kernel_program
from convgen._runtime.device.launches import maps_by_value
from convgen._support.errors import CompileError
from convgen._target import Target
from convgen._target.gpu import RegisterUse

_TOOL_SECONDS = 300


def has_assembler() -> bool:
    return bool(shutil.which("ptxas"))


def assembled_stages(target: Target) -> tuple[str, ...]:
    """Return the stages after `ptx` that this machine's tools can show."""
    is_there = target.kind == "cuda" and has_assembler() and shutil.which("nvdisasm")
    return ("sass",) if is_there else ()


def launched_ptx(build: Build) -> dict[str, str]:
    """Return each kernel's PTX by its name, in the order in which they run."""
    steps, texts = kernel_program(build.info).header.dispatches, {}
    for dispatch in distinct(launch for step in steps for launch in step):
        (text,) = ptx_modules(build.code[dispatch.function]).values()
        texts[dispatch.function] = maps_by_value(text, dispatch)
    return texts


def register_use(build: Build) -> dict[str, RegisterUse]:
    """Ask `ptxas` about each kernel. There is no answer where it is missing."""
    if build.info.target.kind != "cuda" or not has_assembler():
        return {}
    found = {}
    for name, ptx in launched_ptx(build).items():
        log, _ = _assembled(ptx, build.info.target.model)
        used, spilled = (
            re.findall(r"Used (\d+) registers", log),
            re.findall(r"(\d+) bytes spill stores", log),
        )
        found[name] = RegisterUse(int(used[0]), sum(map(int, spilled)))
    return found


def sass(ptx: str, model: str) -> str:
    """Assemble and disassemble one module of PTX."""
    with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
        (binary := Path(folder, "kernel.cubin")).write_bytes(_assembled(ptx, model)[1])
        return _run("nvdisasm", "--print-code", str(binary)).stdout


def _assembled(ptx: str, model: str) -> tuple[str, bytes]:
    """Return what `ptxas` says, and its binary."""
    with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        log = _run("ptxas", "-v", "-arch", model, str(source), "-o", str(binary)).stderr
        return log, binary.read_bytes()


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, timeout=_TOOL_SECONDS)
    if done.returncode:
        raise CompileError(f"{command[0]} failed: {done.stderr.strip()[:400]}")
    return done
