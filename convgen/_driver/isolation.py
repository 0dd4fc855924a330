"""Runs the compiler's steps in a worker, and keeps what is needed to repeat a failure."""

import contextlib
import functools
import hashlib
import importlib.util
import shutil
import tempfile
from pathlib import Path
from threading import Event
from typing import Any

from convgen._driver import cache
from convgen._driver.cache import folder
from convgen._driver.cache.build import Build
from convgen._driver.cache.key import Request, digest, generator
from convgen._driver.workers import WorkerError, pool, scratch_folder
from convgen._support.errors import RUNTIME_ONLY, CompileError

# Far above any honest compile, even on a loaded machine.
TIME_LIMIT_SECONDS = 300
_KEPT_FAILURES = 16

_SCRIPT = '''\
"""Repeats a failed compile in this process, with no cache and no time limit."""

from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm, Target
from convgen._driver import tasks
from convgen._driver.cache.key import Request
from convgen._problem.placement import Placement

tasks.build(None, {0!r}, is_linked=True)
'''


def build(request: Request, stop: Event | None, is_linked: bool) -> Build:
    made: Build = run("build", request, is_linked, script=_SCRIPT.format(request), stop=stop)
    return made


def dump(made: Build) -> dict[str, str]:
    """Return the text of the stages after `scheduled`."""
    code, texts = run("dump", made.texts["scheduled"], made.info.target)
    if code != made.code:
        raise CompileError("Compiling again to dump the later stages gave different code.")
    return dict(texts)


def remembered(task: str, *arguments: object, stop: Event | None = None) -> bytes:
    """Run a task that returns bytes, unless the cache has its result for these arguments."""
    hashed = hashlib.sha256(repr(arguments).encode(errors="backslashreplace")).hexdigest()
    make = functools.partial(run, task, *arguments, stop=stop)
    return cache.remembered(digest(generator(), task, hashed), make, stop)


def run(
    task: str, *arguments: object, script: str = "", stop: Event | None = None, compiles: float = 1
) -> Any:
    """Call a function of `tasks` in a worker.

    Its first argument is a folder for its trail. It may take as long as so many `compiles`.
    """
    if not importlib.util.find_spec("iree.compiler"):
        raise CompileError(RUNTIME_ONLY)
    try:
        with scratch_folder() as name, pool.borrowed() as worker:
            scratch, function = Path(name), f"convgen._driver.tasks:{task}"
            (trail := scratch / "trail").mkdir()
            seconds = TIME_LIMIT_SECONDS * compiles
            try:
                return worker.call(
                    function, trail, *arguments, seconds=seconds, stop=stop, folder=scratch
                )
            except WorkerError as error:
                message, log = f"The compiler {error}.", error.log
            except CompileError as error:
                message = log = str(error)
            raise CompileError(f"{message}\n{_save(trail, script, log)}")
    except OSError as error:
        raise CompileError(f"The compiler cannot be started: {error}.") from error


def _save(trail: Path, script: str, log: str) -> str:
    """Save a reproducer, and return a sentence that says where it is."""
    try:
        try:
            saved = Path(tempfile.mkdtemp(dir=folder.make(folder.root() / "failures")))
            _drop_old(saved.parent)
        except OSError:
            saved = Path(tempfile.mkdtemp(prefix="convgen-failure-"))
        for path in trail.iterdir():
            shutil.copy(path, saved)
        (saved / "log.txt").write_text(log, encoding="utf-8")
        if script:
            (saved / "reproduce.py").write_text(script, encoding="utf-8")
    except OSError as error:
        return f"No reproducer could be saved: {error.strerror}."
    return f"A reproducer is saved in {saved}"


def _drop_old(failures: Path) -> None:
    with contextlib.suppress(OSError):
        logs = sorted(failures.glob("tmp*/log.txt"), key=lambda path: -path.stat().st_mtime)
        for log in logs[_KEPT_FAILURES - 1 :]:
            shutil.rmtree(log.parent)
