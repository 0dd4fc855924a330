"""The list of a bundle's artifacts. A run fills it in, and writes it as its results."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from convgen._problem import Problem, from_record

FORMAT_VERSION = 1

PASSED, UNCHECKED, SKIPPED = "passed", "unchecked", "skipped"


@dataclass
class Contender:
    """An artifact, by its file's name, or one of PyTorch's ways."""

    name: str
    blueprint: dict[str, Any] | None = None
    verdict: str = UNCHECKED
    detail: str = ""
    error: float | None = None
    load_seconds: float | None = None
    # A median for each round: of a whole call, and of the time that it keeps the GPU busy.
    call_seconds: list[float] = field(default_factory=list)
    kernel_seconds: list[float] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)


@dataclass
class Group:
    """The artifacts of one problem. The first has the blueprint that the planner prefers."""

    name: str
    problem: dict[str, Any]
    candidates: list[Contender]
    # The part of the summary that it is timed for, if it is timed.
    suite: str | None = None
    # How the kernel is handed its operands: a key of `callers.CALLERS`.
    caller: str = "plain"
    peers: list[Contender] = field(default_factory=list)
    # The fields of its `Target`, where that is not the bundle's. On a CPU, its threads.
    target: dict[str, Any] | None = None
    threads: int | None = None

    @property
    def kind(self) -> str | None:
        """Say whether it runs on "vulkan" or the "cpu", if not on the bundle's own device."""
        return str(self.target["name"]).partition(":")[0] if self.target else None

    @property
    def solved(self) -> Problem:
        return from_record(self.problem)


@dataclass
class Manifest:
    command: str
    target: str
    python: str
    groups: list[Group]
    architecture: str = "x86_64"
    machine: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None
    version: int = FORMAT_VERSION

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(each.verdict for group in self.groups for each in group.candidates)

    def save(self, path: Path) -> None:
        """A run that is killed leaves the last whole file."""
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        record = json.loads(path.read_bytes())
        for group in record["groups"]:
            for side in "candidates", "peers":
                group[side] = [Contender(**each) for each in group[side]]
        return cls(**record | {"groups": [Group(**each) for each in record["groups"]]})
