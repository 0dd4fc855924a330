"""Compiles the artifacts, and writes the folder around them."""

import contextlib
import ctypes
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
from convgen._header import to_plain
from convgen._problem import to_record
from convgen._progress import progress
from convgen._workers import pool
from scripts.compiling import Problem
from scripts.errors import ScriptError
from scripts.gpu_bundle.coverage import Item, as_network
from scripts.gpu_bundle.harness.manifest import Contender, Group

MIB = 2**20
MOST_BYTES = 40 * MIB

_HERE = Path(__file__).parent
_RUNTIME = ("iree-base-runtime", "ml_dtypes")
# pip takes a platform's tag literally, so each glibc that a wheel may name is listed.
_GLIBCS = range(17, 29)
_LOADER = "libvulkan.so.1"

# What is compiled: a problem or a network that equals it, a blueprint, and a target.
_Job = tuple[Problem, bool, Blueprint, Target]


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


def write_vulkan_loader(folder: Path) -> None:
    """A machine that is set up for CUDA often has NVIDIA's Vulkan driver, and no loader."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_LOADER)
        if found := re.search(r"/.*/libvulkan\.so\S*$", Path("/proc/self/maps").read_text(), re.M):
            (folder / "spare").mkdir()
            shutil.copy(found[0], folder / "spare" / _LOADER)


def write_artifacts(folder: Path, items: Sequence[Item], target: Target) -> list[Group]:
    """They are compressed together, since a layer's candidates have much text in common."""

    def job(item: Item, blueprint: Blueprint) -> _Job:
        return item.problem, item.caller.startswith("network"), blueprint, item.target or target

    wanted = dict.fromkeys(job(item, each) for item in items for each in item.blueprints)
    built, groups = _compiled(list(wanted)), []
    with tarfile.open(folder / "artifacts.tar.xz", "w:xz", preset=3) as archive:
        for place, item in enumerate(items):
            group = Group(item.name, to_record(item.problem), [], item.suite, item.caller)
            group.target, group.threads = to_plain(item.target), item.threads
            stem = re.sub(r"[^\w-]+", ".", item.name)[:100]
            for number, blueprint in enumerate(item.blueprints):
                candidate = Contender(f"{place}.{stem}.{number}.vmfb", blueprint._given())
                if isinstance(vmfb := built[job(item, blueprint)], bytes):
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


def _compiled(wanted: list[_Job]) -> dict[_Job, bytes | str]:
    """Each vmfb, or why there is none. One failure must not cost the rare chance of a GPU."""

    def work(job: _Job, stop: Event | None) -> bytes | str:
        problem, is_network, blueprint, target = job
        try:
            if is_network and isinstance(problem, convgen.Conv):
                return convgen.compile(as_network(problem), target=target).vmfb
            return convgen.compile(problem, blueprint, target=target).vmfb
        except (convgen.BlueprintError, convgen.CompileError) as error:
            return str(error)

    def keep(job: _Job, outcome: bytes | str) -> None:
        built[job] = outcome
        bar.advance()

    built: dict[_Job, bytes | str] = {}
    with progress("Compiling", len(wanted)) as bar:
        pool.spread(work, wanted, None, keep)
    return built
