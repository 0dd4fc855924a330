"""`save_library`: a program as a shared library that needs only libc, and its header file."""

import re
from collections.abc import Sequence
from pathlib import Path

from convgen._driver import isolation
from convgen._driver.workers import pool
from convgen._problem.formula import Formula
from convgen._program.c_interface import MAX_RANK, header_file
from convgen._program.header import stored_shape
from convgen._program.steps import Compiled
from convgen._runtime import container
from convgen._support.errors import ArtifactError

_FILE_NAME = re.compile(r"(?:lib)?([A-Za-z][A-Za-z0-9_]*)\.so(?:\.\d+)*")


def save_library(path: Path, variants: Sequence[Compiled], weights: bytes) -> None:
    """Write the library, and beside it the header. `weights` is their block."""
    headers = [variant.program.header for variant in variants]
    if not (named := _FILE_NAME.fullmatch(path.name)):
        raise ArtifactError(
            f"{path.name!r} must be like libmodel.so, as its name starts the names in C."
        )
    if (header := headers[0]).target.kind != "cpu":
        raise ArtifactError(f"A library is for a CPU, and this artifact for {header.target}.")
    for spec in header.ports:
        if len(stored_shape(spec)) > MAX_RANK:
            raise ArtifactError(f"{spec.name!r} has over {MAX_RANK} axes, the most of a library's.")
    for variable in header.variables:
        if variable.input is None and isinstance(variable.value, Formula):
            raise ArtifactError(f"No input's shape tells {variable.name}. Give it a fixed size.")
    with pool.interruptible():
        library = isolation.run("link_library", variants, named[1], path.name, weights)
    container.write(path, library)
    container.write(path.with_name(f"{named[1]}.h"), header_file(named[1], headers).encode())
