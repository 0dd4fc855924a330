"""A compiled program as bytes, and the way from bytes or a file to something callable."""

import html
import io
import os
import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime import container, starting
from convgen._runtime.formats.cpu import has_stock_steps
from convgen._runtime.kernel import Kernel
from convgen._runtime.model import Model
from convgen._runtime.starting import open_program
from convgen._support.checks import Checks
from convgen._support.errors import ArtifactError
from convgen._support.files import failing_to
from convgen._target import Target


class ArtifactSource(Protocol):
    """What an artifact asks of the compiler that made it."""

    @property
    def vmfb(self) -> bytes: ...

    @property
    def stages(self) -> tuple[str, ...]: ...

    def text(self, stage: str) -> str: ...

    def save_library(self, path: Path) -> None: ...

    def explain(self) -> str: ...

    def report(self, artifact: "Artifact", /) -> str: ...


class _File(ABC):
    @property
    @abstractmethod
    def vmfb(self) -> bytes:
        """Return the contents of the file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `vmfb`. A failure leaves what was there."""
        container.write(Path(path), self.vmfb)

    def load(
        self,
        *,
        name: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        seed: int | None = None,
    ) -> Any:
        """Return the kernel or the model, as `convgen.load` would give it from a saved file."""
        source = f"The {type(self).__name__.lower()}"
        return load_bytes(self.vmfb, source, name, device, threads, seed)


class Artifact(_File):
    """What `compile` returns: a vmfb, what it was made from, and the IR of every stage."""

    def __init__(
        self,
        problem: Problem,
        blueprint: Blueprint,
        target: Target,
        origin: str,
        source: ArtifactSource,
    ) -> None:
        self.problem, self.blueprint, self.target, self.origin = problem, blueprint, target, origin
        self._source = source

    @property
    def vmfb(self) -> bytes:
        return self._source.vmfb

    @property
    def stages(self) -> tuple[str, ...]:
        """Return the names that `ir` takes, in the order of the pipeline."""
        return self._source.stages

    def ir(self, stage: str) -> str:
        """Return the text that went into the vmfb at `stage`."""
        return self._source.text(Checks(ArtifactError).choice("stage", stage, self.stages))

    def save_library(self, path: str | os.PathLike[str]) -> None:
        """Write a shared library for C, such as libmodel.so, and beside it the header model.h."""
        self._source.save_library(Path(path))

    def explain(self) -> str:
        """Return what was chosen for the problem, and why."""
        return self._source.explain()

    def report(self) -> str:
        """Return the same in pictures, as one page of HTML. A network is run and timed for it."""
        return self._source.report(self)

    def _repr_html_(self) -> str:
        """Show the report in a notebook, in a frame that keeps its styles to itself."""
        page, style = html.escape(self.report()), "width: 100%; height: 48em; border: 0"
        return f'<div><iframe sandbox srcdoc="{page}" style="{style}"></iframe></div>'

    def __repr__(self) -> str:
        return f"<Artifact of {self.problem} for {self.target}>"


class Bundle(_File):
    """What `bundle` returns: one vmfb, which has a function for each of its `artifacts`."""

    def __init__(self, artifacts: dict[str, Artifact], vmfb: bytes) -> None:
        self.artifacts = artifacts
        self.target: Target = next(iter(artifacts.values())).target
        self._vmfb = vmfb

    @property
    def vmfb(self) -> bytes:
        return self._vmfb

    def __repr__(self) -> str:
        return f"<Bundle of {', '.join(self.artifacts)} for {self.target}>"


def load(
    path: str | os.PathLike[str] | bytes | BinaryIO,
    *,
    name: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> Any:
    """Check a saved artifact, from a path, bytes or an open file, and return a kernel or a model.

    `name` picks a kernel of a bundle, and `device` a GPU, as "vulkan:1" does. `threads` defaults to
    the CPU's usable cores. A `seed` makes a network's random numbers the same after each load.
    """
    if isinstance(path, str | os.PathLike):
        return load_bytes(container.read(Path(path)), os.fspath(path), name, device, threads, seed)
    with failing_to("read the file", ArtifactError):
        is_binary = hasattr(path, "read") and not isinstance(path, io.TextIOBase)
        contents = path.read() if is_binary else path  # type: ignore[union-attr]
    if not isinstance(contents, bytes | bytearray | memoryview):
        kind = type(path).__name__
        raise ArtifactError(f"load takes a path, bytes or a file in binary mode, and not a {kind}.")
    return load_bytes(bytes(contents), "The artifact", name, device, threads, seed)


def load_bytes(
    data: bytes | memoryview,
    source: str,
    name: str | None,
    device: str | None,
    threads: int | None,
    seed: int | None = None,
) -> Any:
    contents = container.Contents(data, source)
    file = open_program(contents, name)
    if file.version < container.FORMAT_VERSION and has_stock_steps(file):
        message = (
            f"{source} has steps that an earlier release left to stock IREE, which may compute "
            "them wrongly and checks no index. Compile the model again."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    start = starting.on_cpu if file.header.target.kind == "cpu" else starting.on_gpu
    if seed is not None:
        seed = Checks(ArtifactError).integer("seed", seed, least=0)
        if file.header.kernel:
            raise ArtifactError(f"{source} is a kernel, which draws nothing. Leave out seed=.")
    runner = start(file, device, threads)
    loaded = Kernel(runner) if file.header.kernel else Model(runner, seed)
    loaded._loading = _load_vmfb, file.vmfb, file.version, source, device, threads, seed
    return loaded


def _load_vmfb(
    vmfb: bytes,
    version: int,
    source: str,
    device: str | None,
    threads: int | None,
    seed: int | None = None,
) -> Any:
    """Load a program that was pickled: its own module, and not the whole of a bundle."""
    return load_bytes(container.seal(vmfb, version), source, None, device, threads, seed)
