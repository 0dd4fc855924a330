"""Runs IREE's compiler on scheduled IR, in a child process, because it can abort or hang."""

import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from iree.compiler.tools.binaries import find_tool

from convgen._errors import CompileError

__all__ = ["Toolchain"]

# Far above any honest compile, even on a loaded machine.
_TIME_LIMIT_SECONDS = 300
# A vmfb records the name of its source, so this is relative and always the same.
_SOURCE = "kernel.mlir"
# Linked into the folder that the compiler runs in.
LINKER = "iree-lld"


@dataclass(frozen=True)
class Toolchain:
    """How to call the compiler for one target."""

    flags: tuple[str, ...]
    # The stages after `scheduled`, each with the pattern of the files that the compiler dumps.
    dumps: Mapping[str, str]

    def compile(self, scheduled: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
            return self._run(scheduled, Path(folder))

    def dump(self, scheduled: str) -> tuple[bytes, dict[str, str]]:
        """The vmfb and the text of the later stages, which takes the compiler twice as long."""
        with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
            kinds = ("intermediates", "binaries")
            flags = (f"--iree-hal-dump-executable-{kind}-to=." for kind in kinds)
            vmfb = self._run(scheduled, Path(folder), *flags)
            return vmfb, {
                stage: "\n".join(path.read_text() for path in sorted(Path(folder).glob(pattern)))
                for stage, pattern in self.dumps.items()
            }

    def _run(self, scheduled: str, folder: Path, *extra: str) -> bytes:
        (folder / _SOURCE).write_text(scheduled, encoding="utf-8")
        # IREE hands its linker's path to a shell unquoted, which breaks on a space.
        (folder / LINKER).symlink_to(find_tool(LINKER))
        common = ("--compile-from=flow", "--mlir-disable-threading")
        command = [find_tool("iree-compile"), _SOURCE, *common, *self.flags, *extra]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_TIME_LIMIT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"iree-compile ran for over {_TIME_LIMIT_SECONDS} s.") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            message = "\n".join(line[:240] for line in lines[:12])
            raise CompileError(f"iree-compile failed with status {done.returncode}:\n{message}")
        return done.stdout
