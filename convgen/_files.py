"""Reads files within a limit, and writes them so that nobody ever finds one half-written."""

import contextlib
import errno
import fcntl
import json
import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# A draft is left behind only by a process that is killed just before it renames it.
DRAFT_PREFIX = ".convgen-"


def read_file(path: Path, limit: int) -> bytes:
    """A file of over `limit` bytes is an `OSError`, so that a wrong path cannot fill the memory."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= limit:  # a pipe or a device says 0
            contents = file.read(limit + 1)
            if len(contents) <= limit:
                return contents
    raise OSError(errno.EFBIG, f"It has over {limit:,} bytes")


def parse_json(text: str | bytes) -> Any:
    """As an editor may have saved it. A key that is given twice is a `ValueError`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"{key!r} is given twice")
        return values

    text = text.removeprefix("\ufeff") if isinstance(text, str) else text
    return json.loads(text, object_pairs_hook=unique)


def replace_file(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """Replace `path` in one step. A failure, or a kill, leaves what was there."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
        path.write_bytes(contents)
        return
    final = Path(os.path.realpath(path))
    draft = final.parent / f"{DRAFT_PREFIX}{os.urandom(8).hex()}"
    try:
        try:
            _write_then_name(draft, contents, mode)
        except OSError:  # not every file system has files without a name
            _write(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), contents)
        with contextlib.suppress(OSError):
            draft.chmod(stat.S_IMODE(final.stat().st_mode) & mode)
        draft.replace(final)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Wait for whoever else, of any user, has asked for `folder`. It leaves no lock file."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # not every file system can lock a folder
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A forked child may have the descriptor too, so closing it is not enough.
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _write_then_name(path: Path, contents: bytes, mode: int) -> None:
    descriptor = os.open(path.parent, os.O_WRONLY | os.O_TMPFILE, mode)
    try:
        _write(os.dup(descriptor), contents)
        # Any `src_dir_fd` selects `linkat`, which unlike `link` follows the link in /proc.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
    finally:
        os.close(descriptor)


def _write(descriptor: int, contents: bytes) -> None:
    with open(descriptor, "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(descriptor)
