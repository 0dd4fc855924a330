"""The artifact file: a vmfb, then a trailer that IREE ignores and convgen checks.

The trailer is the format version (4 bytes, little-endian), the SHA-256 of everything before
the digest, and a magic word.
"""

import hashlib
from pathlib import Path

from convgen._errors import ArtifactError
from convgen._files import replace_file

FORMAT_VERSION = 1

_MAGIC = b"convgen\0"
_VERSION_BYTES = 4
_DIGEST_BYTES = 32


def seal(vmfb: bytes) -> bytes:
    body = vmfb + FORMAT_VERSION.to_bytes(_VERSION_BYTES, "little")
    return body + hashlib.sha256(body).digest() + _MAGIC


def unseal(contents: bytes, source: str) -> bytes:
    """The vmfb within `contents`, once the trailer has vouched for it."""
    if not contents.endswith(_MAGIC):
        raise ArtifactError(f"{source} is not a convgen artifact, or it was cut short.")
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


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ArtifactError(f"Cannot read {path}: {error.strerror}.") from error


def write(path: Path, contents: bytes) -> None:
    try:
        replace_file(path, contents)
    except OSError as error:
        raise ArtifactError(f"Cannot write {path}: {error.strerror}.") from error
