"""Compiles the artifacts, and writes the folder around them."""

import io
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from threading import Event

import convgen
from convgen import Blueprint, Target
from convgen._problem import to_record
from convgen._progress import progress
from convgen._workers import pool
from scripts.compiling import Problem
from scripts.errors import ScriptError
from scripts.gpu_bundle.coverage import Item
from scripts.gpu_bundle.harness.manifest import Contender, Group

MIB = 2**20
MOST_BYTES = 40 * MIB

_HERE = Path(__file__).parent
_RUNTIME = ("iree-base-runtime", "ml_dtypes")
# pip takes a platform's tag literally, so each glibc that a wheel may name is listed.
_GLIBCS = range(17, 29)


def write_wheels(folder: Path, target: Target, python: str, machine: str) -> None:
    """IREE's runtime, and what it and a TMA kernel need. numpy would take 16 MiB more."""
    project = tomllib.loads((_HERE.parents[1] / "pyproject.toml").read_text())["project"]
    wanted = [each for each in project["dependencies"] if each.startswith(_RUNTIME)]
    if target.kind == "cuda":
        wanted += [*project["optional-dependencies"]["cuda"], "cuda-pathfinder"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *wanted]
    command += ["--only-binary=:all:", f"--python-version={python}", f"--dest={folder / 'wheels'}"]
    command += [f"--platform=manylinux_2_{minor}_{machine}" for minor in _GLIBCS]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise ScriptError(f"pip has no wheels for Python {python} on {machine}. {reason}")


def write_code(folder: Path) -> None:
    for package in Path(convgen.__file__).parent, _HERE / "harness":
        shutil.copytree(
            package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    shutil.copy(_HERE / "run.py", folder)


def write_artifacts(folder: Path, items: Sequence[Item], target: Target) -> list[Group]:
    """They are compressed together, since a layer's candidates have much text in common."""
    wanted = dict.fromkeys((item.problem, each) for item in items for each in item.blueprints)
    built, groups = _compiled(list(wanted), target), []
    with tarfile.open(folder / "artifacts.tar.xz", "w:xz", preset=3) as archive:
        for place, item in enumerate(items):
            group = Group(item.name, to_record(item.problem), [], item.suite, item.caller)
            stem = re.sub(r"[^\w-]+", ".", item.name)[:100]
            for number, blueprint in enumerate(item.blueprints):
                candidate = Contender(f"{place}.{stem}.{number}.vmfb", blueprint._given())
                if isinstance(vmfb := built[item.problem, blueprint], bytes):
                    member = tarfile.TarInfo(candidate.name)
                    member.size = len(vmfb)
                    archive.addfile(member, io.BytesIO(vmfb))
                else:
                    candidate.verdict, candidate.detail = "not compiled", vmfb
                group.candidates.append(candidate)
            groups.append(group)
    return groups


def size_of(folder: Path) -> int:
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def _compiled(
    wanted: list[tuple[Problem, Blueprint]], target: Target
) -> dict[tuple[Problem, Blueprint], bytes | str]:
    """Each vmfb, or why there is none. One failure must not cost the rare chance of a GPU."""

    def work(pair: tuple[Problem, Blueprint], stop: Event | None) -> bytes | str:
        try:
            return convgen.compile(*pair, target=target).vmfb
        except convgen.CompileError as error:
            return str(error)

    def keep(pair: tuple[Problem, Blueprint], outcome: bytes | str) -> None:
        built[pair] = outcome
        bar.advance()

    built: dict[tuple[Problem, Blueprint], bytes | str] = {}
    with progress("Compiling", len(wanted)) as bar:
        pool.spread(work, wanted, None, keep)
    return built
