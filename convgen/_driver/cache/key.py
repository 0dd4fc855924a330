"""What is asked of the compiler, and a digest of all that the answer depends on."""

import functools
import hashlib
import json
import re
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import iree

from convgen._problem import Problem, to_record
from convgen._problem.blueprint import Blueprint
from convgen._problem.placement import AS_A_KERNEL, Placement
from convgen._target import Target

# No step of the compiler imports these, which import-linter checks.
_OUTSIDE_THE_COMPILER = ("__main__.py", "_cli", "_runtime", "onnx", "torch", "__pycache__")
_IMPORTED = time.time()


@dataclass(frozen=True)
class Request:
    problem: Problem
    blueprint: Blueprint
    target: Target
    # A user's linalg for the problem.
    payload: str | None = None
    # For a layer of a network, what is known of its tensors.
    placement: Placement = AS_A_KERNEL

    @property
    def key(self) -> str:
        asked = to_record(self.problem), self.blueprint.to_json(), asdict(self.target)
        return digest(generator(), *asked, self.payload, self.placement)


def digest(*values: object) -> str:
    """Hash some JSON values into a file name."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:40]


@functools.cache
def generator() -> str:
    """Hash IREE's version and the compiler's source, so that any change empties the cache."""
    package = Path(__file__).parents[2]
    parts = [part for part in package.iterdir() if part.name not in _OUTSIDE_THE_COMPILER]
    if not (package / "dialects").is_dir():  # a checkout has them beside the package
        parts += [package.parent / "dialects", package.parent / "pipelines"]
    summed = hashlib.sha256(_iree_version().encode())
    for part in sorted(parts, key=lambda part: part.name):
        for path in sorted(part.rglob("*")) if part.is_dir() else [part]:
            if path.suffix in (".py", ".mlir") and path.is_file():
                summed.update(f"\0{path.relative_to(part.parent)}\0".encode())
                summed.update(path.read_bytes())
                if (edited := path.stat().st_mtime) > _IMPORTED:  # the old text may be what runs
                    summed.update(str(edited).encode())
    return summed.hexdigest()


def _iree_version() -> str:
    """Read the compiler's version without importing it, or else the runtime's equal one."""
    for package in "compiler", "_runtime_libs":
        for folder in iree.__path__:
            if (path := Path(folder, package, "version.py")).is_file():
                return " ".join(re.findall(r"^(?:VERSION|REVISIONS) = .*", path.read_text(), re.M))
    return ""
