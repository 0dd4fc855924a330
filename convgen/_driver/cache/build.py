"""All that one compile makes, as data, and as the bytes of a cache entry."""

import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from convgen._program.layer import LayerInfo
from convgen._runtime.container import seal, unseal
from convgen._support.errors import ArtifactError

_FORMAT_VERSION = 2

# A layer's stages up to the text that IREE gets, and for each kind of target those that IREE makes.
EARLY_STAGES = "linalg", "contraction", "transform", "tiled", "staged", "scheduled"
LATER_STAGES = {"cpu": ("llvm", "asm"), "cuda": ("llvm", "ptx"), "vulkan": ("spirv",)}


def join_code(code: Mapping[str, bytes]) -> bytes:
    """Put named binaries into one string of bytes, after a line that lists their sizes."""
    sizes = json.dumps({name: len(binary) for name, binary in code.items()})
    return b"".join([sizes.encode(), b"\n", *code.values()])


def split_code(joined: bytes) -> dict[str, bytes]:
    stream = io.BytesIO(joined)
    return {name: stream.read(size) for name, size in json.loads(stream.readline()).items()}


@dataclass(frozen=True)
class Build:
    """What the cache keeps of one compiled layer."""

    # That of its request, as the process that compiled it saw the generator.
    key: str
    info: LayerInfo
    # Its bare executables by name, and the vmfb of it alone, which is empty until one is needed.
    code: dict[str, bytes]
    vmfb: bytes
    stages: tuple[str, ...]
    # The text of the stages up to `scheduled`, which is ten times the vmfb unless compressed.
    compressed: bytes
    # How long it took to make.
    seconds: float

    @staticmethod
    def compress(texts: dict[str, str]) -> bytes:
        return zlib.compress(json.dumps(texts).encode(), level=1)

    @property
    def texts(self) -> dict[str, str]:
        return dict(json.loads(zlib.decompress(self.compressed)))

    @property
    def nbytes(self) -> int:
        return sum(map(len, (self.vmfb, self.compressed, *self.code.values())))

    def to_bytes(self) -> bytes:
        index = _FORMAT_VERSION, self.key, self.info.to_json(), self.stages, self.seconds
        parts = {"index": json.dumps(index).encode(), "code": join_code(self.code)}
        return seal(join_code(parts | {"vmfb": self.vmfb, "texts": self.compressed}))

    @classmethod
    def from_bytes(cls, contents: bytes, key: str) -> Self | None:
        """Read a cache entry, or return None unless it is intact and is that of `key`."""
        try:
            parts = split_code(unseal(contents, key))
            version, stored_key, info, stages, seconds = json.loads(parts["index"])
            if (version, stored_key) != (_FORMAT_VERSION, key):
                return None
            layer = LayerInfo.from_json(info), split_code(parts["code"]), parts["vmfb"]
            return cls(key, *layer, tuple(stages), parts["texts"], seconds)
        except (ArtifactError, AttributeError, KeyError, TypeError, ValueError):
            return None
