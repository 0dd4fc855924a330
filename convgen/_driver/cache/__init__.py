"""Keeps builds in memory and on disk. Each is bounded, and drops the longest unused first."""

import contextlib
import os
import re
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from threading import Event

from convgen._driver.cache import folder
from convgen._driver.cache.build import Build
from convgen._runtime.container import seal, unseal
from convgen._support.errors import ArtifactError
from convgen._support.files import DRAFT_PREFIX

MEMORY_BYTES = 64 * 2**20
_DISK_BYTES = 2**30
# How often a process lists the folder while it writes as many bytes as the limit.
_LISTINGS_PER_FILL = 256
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
# A draft or a lock this old has outlived any compile.
_ABANDONED_SECONDS = 24 * 3600


class _MemoryCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._builds: OrderedDict[Path, Build] = OrderedDict()

    def get(self, path: Path) -> Build | None:
        with self._lock:
            if build := self._builds.get(path):
                self._builds.move_to_end(path)
            return build

    def put(self, path: Path, build: Build) -> None:
        with self._lock:
            self._builds[path] = build
            excess = sum(kept.nbytes for kept in self._builds.values()) - MEMORY_BYTES
            while excess > 0:
                excess -= self._builds.popitem(last=False)[1].nbytes


_MEMORY = _MemoryCache()
# The bytes that this process may still write to a folder with a limit, before it lists it again.
_ROOM: dict[tuple[Path, int], int] = {}


def get(key: str) -> Build | None:
    path = _artifacts() / key
    if not (build := _MEMORY.get(path)):
        contents = folder.read(path)
        if not (build := Build.from_bytes(contents, key) if contents else None):
            return None
        _MEMORY.put(path, build)
    with contextlib.suppress(OSError):
        os.utime(path)
    return build


def put(key: str, build: Build) -> None:
    """Keep a build under `key`, and on disk under the key of the generator that made it."""
    _MEMORY.put(_artifacts() / key, build)
    _write(build.key, build.to_bytes())


def remembered(key: str, make: Callable[[], bytes], stop: Event | None = None) -> bytes:
    """Return the bytes that the disk has under `key`, or else make and keep them."""
    with folder.lock(key, stop):
        if (kept := recall(key)) is None:
            keep(key, kept := make())
        return kept


def recall(key: str) -> bytes | None:
    with contextlib.suppress(ArtifactError, OSError):
        kept = unseal(folder.read(_artifacts() / key) or b"", key)
        os.utime(_artifacts() / key)
        return kept
    return None


def keep(key: str, contents: bytes) -> None:
    _write(key, seal(contents))


def _write(key: str, contents: bytes) -> None:
    path, limit = _artifacts() / key, disk_limit()
    with folder.or_warn("Other processes will compile their kernels again."):
        if len(contents) <= limit:
            folder.write(path, contents)
        # Listing a full cache takes as long as a compile, so each listing leaves room for more.
        room = _ROOM.pop((path.parent, limit), 0) - len(contents)
        if room < 0:
            room = limit // _LISTINGS_PER_FILL
            _trim(limit - room)
        _ROOM[path.parent, limit] = room


def entries() -> dict[Path, os.stat_result]:
    """List the builds on disk, the longest unused first."""
    files = _listing(_artifacts()).items()
    whole = [entry for entry in files if not entry[0].name.startswith(DRAFT_PREFIX)]
    return dict(sorted(whole, key=lambda entry: entry[1].st_mtime_ns))


def clear() -> None:
    forget()
    _trim(0)


def forget() -> None:
    """Empty the memory, and leave the disk."""
    _MemoryCache.__init__(_MEMORY)


def disk_limit() -> int:
    text = os.environ.get("CONVGEN_CACHE_SIZE", "").strip()
    if size := re.fullmatch(r"(\d{1,18}) ?([KMGT]?)(?:I?B)?", text.upper()):
        return int(size[1]) * _UNITS[size[2]]
    if text:
        message = f"CONVGEN_CACHE_SIZE={text!r} must be a size such as 500M or 2G. Using 1G."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return _DISK_BYTES


def _artifacts() -> Path:
    return folder.root() / "artifacts"


def _trim(limit: int) -> None:
    kept = entries()
    excess = sum(status.st_size for status in kept.values()) - limit
    for path, status in kept.items():
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size
    debris = _listing(_artifacts(), DRAFT_PREFIX) | _listing(folder.root() / "locks")
    for path, status in debris.items():
        if status.st_mtime < time.time() - _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)


def _listing(parent: Path, prefix: str = "") -> dict[Path, os.stat_result]:
    """List only files that are named as convgen names them: the folder may hold others."""
    files = {}
    with contextlib.suppress(OSError), os.scandir(parent) as found:
        for entry in found:
            if entry.name.startswith(prefix) and _OURS.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # another process removed it
                    files[Path(entry)] = entry.stat()
    return files


_OURS = re.compile(rf"[0-9a-f]{{40}}|{re.escape(DRAFT_PREFIX)}[0-9a-f]+")
os.register_at_fork(after_in_child=lambda: setattr(_MEMORY, "_lock", threading.Lock()))
