"""Runs IREE's compiler on scheduled IR. It can hang: the driver sets the time limit."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from iree.compiler.tools.binaries import find_tool

from convgen._errors import CompileError
from convgen._workers import ending

# A vmfb records the name of its source, so this is relative and always the same.
_SOURCE = "kernel.mlir"
# Linked into the folder that the compiler runs in.
LINKER = "iree-lld"


@dataclass(frozen=True)
class Toolchain:
    """A toolchain says how to call IREE's compiler for one target."""

    flags: tuple[str, ...]
    # The stages after `scheduled`, each with the pattern of the files that the compiler dumps.
    dumps: Mapping[str, str]
    # Threads pay only for a module of many executables.
    threaded: bool = False
    # Changes the module once its executables are translated, before they are serialised.
    amend: Callable[[str], str] | None = None

    def compile(self, scheduled: str, trail: Path | None = None) -> bytes:
        """Compile a module. The folder `trail` gets the source and a script that does the same."""
        with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
            return self._run(scheduled, Path(folder), trail)

    def dump(self, scheduled: str, trail: Path | None = None) -> tuple[bytes, dict[str, str]]:
        """Return the vmfb and the text of the later stages, which takes twice as long."""
        with tempfile.TemporaryDirectory(prefix="convgen-") as folder:
            kinds = ("intermediates", "binaries")
            flags = (f"--iree-hal-dump-executable-{kind}-to=." for kind in kinds)
            vmfb = self._run(scheduled, Path(folder), trail, *flags)
            return vmfb, {
                stage: "\n".join(path.read_text() for path in sorted(Path(folder).glob(pattern)))
                for stage, pattern in self.dumps.items()
            }

    def _run(self, scheduled: str, folder: Path, trail: Path | None, *extra: str) -> bytes:
        # IREE hands its linker's path to a shell unquoted, which breaks on a space.
        (folder / LINKER).symlink_to(find_tool(LINKER))
        if not self.amend:
            return self._call(scheduled, folder, trail, "--compile-from=flow", *extra)
        first = "--compile-from=flow", "--compile-to=executable-targets"
        amended = self.amend(self._call(scheduled, folder, trail, *first).decode())
        return self._call(amended, folder, trail, "--compile-from=executable-targets", *extra)

    def _call(self, source: str, folder: Path, trail: Path | None, *extra: str) -> bytes:
        common = ["--mlir-disable-threading"] * (not self.threaded)
        command = [find_tool("iree-compile"), _SOURCE, *common, *self.flags, *extra]
        (folder / _SOURCE).write_text(source, encoding="utf-8")
        if trail:
            (trail / _SOURCE).write_text(source, encoding="utf-8")
            link = shlex.join(["ln", "-sf", find_tool(LINKER), LINKER])
            script = f'cd "$(dirname "$0")"\n{link}\n{shlex.join(command)} >kernel.vmfb\n'
            (trail / "compile.sh").write_text(script, encoding="utf-8")
        # So are the paths of its temporary files.
        environment = os.environ | {"TMPDIR": "."}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        if done.returncode or not done.stdout:
            lines = done.stderr.decode(errors="replace").splitlines()
            message = "".join(f"\n{line[:240]}" for line in lines[:12])
            raise CompileError(f"iree-compile {ending(done.returncode)}.{message}")
        return done.stdout
