"""The artifact file: a vmfb, then a trailer that IREE ignores and convgen checks.

The trailer is the format version (4 bytes, little-endian), the SHA-256 of everything before
the digest, and a magic word.

Between the two, a bundle has each kernel's own artifact. IREE loads all of a module's executables
at once, and on a GPU compiles them, so `load` takes the one that it is asked for from there.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from convgen._errors import ArtifactError
from convgen._files import failing_to, replace_file

# The latest that this release reads. A file has the earliest that can describe its kernels.
FORMAT_VERSION = 2

_MAGIC = b"convgen\0"
_VERSION_BYTES = 4
_DIGEST_BYTES = 32
_BUNDLE_MAGIC = b"cgbundle"
_LENGTH_BYTES = 8


def seal(vmfb: bytes, version: int = 1) -> bytes:
    body = vmfb + version.to_bytes(_VERSION_BYTES, "little")
    return body + hashlib.sha256(body).digest() + _MAGIC


def unseal(contents: bytes, source: str) -> bytes:
    """Return the vmfb within `contents`, once the trailer has vouched for it."""
    _check_magic(contents, source)
    signed = contents.removesuffix(_MAGIC)
    body, digest = signed[:-_DIGEST_BYTES], signed[-_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        raise ArtifactError(f"{source} is damaged: its checksum does not match. Compile it again.")
    version = int.from_bytes(body[-_VERSION_BYTES:], "little")
    if version > FORMAT_VERSION:
        raise ArtifactError(
            f"{source} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade convgen."
        )
    return body[:-_VERSION_BYTES]


def _check_magic(contents: bytes, source: str) -> None:
    if not contents.endswith(_MAGIC):
        raise ArtifactError(f"{source} is not a convgen artifact, or it was cut short.")


def attach(vmfb: bytes, members: Mapping[str, bytes]) -> bytes:
    """Append each distinct member deflated, an index of them, its length and a magic word."""
    body, places = bytearray(vmfb), {}
    for member in dict.fromkeys(members.values()):
        start = len(body)
        body += zlib.compress(member)
        places[member] = start, len(body)
    index = json.dumps({name: places[member] for name, member in members.items()}).encode()
    return bytes(body) + index + len(index).to_bytes(_LENGTH_BYTES, "little") + _BUNDLE_MAGIC


class Contents:
    """These are the kernels of a file whose checksum is right. A plain artifact has "main"."""

    def __init__(self, contents: bytes, source: str) -> None:
        self._body, self._source = unseal(contents, source), source
        self.version = int.from_bytes(contents[len(self._body) :][:_VERSION_BYTES], "little")
        self._places: dict[str, tuple[int, int]] = {}
        if self._body.endswith(_BUNDLE_MAGIC):
            end = len(self._body) - len(_BUNDLE_MAGIC) - _LENGTH_BYTES
            length = int.from_bytes(self._body[end:][:_LENGTH_BYTES], "little")
            try:
                index = json.loads(self._body[end - length : end])
                self._places = {name: (int(a), int(b)) for name, (a, b) in index.items()}
            except (AttributeError, TypeError, ValueError) as error:
                raise ArtifactError(f"{source} has an index that cannot be read.") from error

    @property
    def names(self) -> list[str]:
        return list(self._places) or ["main"]

    def vmfb(self, name: str | None) -> bytes:
        """Return a kernel's module. `name` may be None where there is one kernel."""
        names = self.names
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or name not in names:
            wrong = f"{len(names)} kernels" if name is None else f"no kernel named {name!r}"
            listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
            raise ArtifactError(f"{self._source} has {wrong}. Pass one of these names: {listed}.")
        if not self._places:
            return self._body
        try:
            return unseal(zlib.decompress(self._body[slice(*self._places[name])]), self._source)
        except zlib.error as error:
            raise ArtifactError(f"{self._source} is damaged: {error}.") from error


def read(path: Path) -> bytes:
    """Read an artifact file. A foreign one, which may be huge, is refused by its last bytes."""
    with failing_to(f"read {path}", ArtifactError), path.open("rb") as file:
        if file.seekable():
            file.seek(max(0, file.seek(0, os.SEEK_END) - len(_MAGIC)))
            _check_magic(file.read(len(_MAGIC)), str(path))
            file.seek(0)
        return file.read()


def write(path: Path, contents: bytes) -> None:
    with failing_to(f"write {path}", ArtifactError):
        replace_file(path, contents)
