"""Turns scheduled IR into machine code with IREE's tools: bare executables, with no host code."""

from collections.abc import Callable
from pathlib import Path

from convgen._codegen.toolchain import cpu, gpu
from convgen._codegen.toolchain.tools import Workbench
from convgen._target import Target

# A module's executables by name: object files for a CPU, and IREE's own binaries for a GPU.
Code = dict[str, bytes]

# For each kind of target, the files that IREE dumps of a stage. PTX is in the executable itself.
_DUMPS = {
    "cpu": {"llvm": "*.optimized.ll", "asm": "*.s"},
    "cuda": {"llvm": "*.optimized.ll"},
    "vulkan": {"spirv": "*.spirv.mlir"},
}


def compile_code(scheduled: str, target: Target, trail: Path | None = None) -> Code:
    """Compile a module. The folder `trail` gets the source, and a script that does the same."""
    with Workbench(trail) as bench:
        return _compiler(target)(bench, scheduled, target, False)


def dump(scheduled: str, target: Target, trail: Path | None = None) -> tuple[Code, dict[str, str]]:
    """Compile a module and keep the text of the later stages, which takes twice as long."""
    with Workbench(trail) as bench:
        code = _compiler(target)(bench, scheduled, target, True)
        texts = {
            stage: "\n".join(path.read_text() for path in sorted(bench.folder.glob(pattern)))
            for stage, pattern in _DUMPS[target.kind].items()
        }
    return code, texts


def _compiler(target: Target) -> Callable[[Workbench, str, Target, bool], Code]:
    return cpu.compile if target.kind == "cpu" else gpu.compile
