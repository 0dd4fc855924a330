"""A whole run: checks and timings, and then those of both that were put off, all by a deadline."""

import contextlib
import ctypes
import ctypes.util
import os
import re
import sys
import time
from argparse import Namespace
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from fnmatch import fnmatchcase
from pathlib import Path

from convgen._tuning.trials import Deadline

from . import report
from .checking import Checks
from .manifest import PASSED, SKIPPED, Manifest
from .supervisor import LostError, Supervisor
from .timing import Timer, is_due

# The part of the time after which checks give way to timings.
_CHECKING = 0.5
# For killing the workers. The run ends then even if the driver does not let them go.
_GRACE_SECONDS = 15


def run(manifest: Manifest, scratch: Path, options: Namespace, start: float) -> int:
    """Returns the exit status. `scratch` holds the artifacts."""
    manifest.groups = [
        g for g in manifest.groups if any(fnmatchcase(g.name, p) for p in options.only)
    ]
    if not manifest.groups:
        sys.exit(f"error: no name in bundle.json matches {' or '.join(options.only)}.")
    manifest.save(options.json)
    if manifest.target.startswith("cuda"):
        _prepare_driver(scratch)
    if not ctypes.util.find_library("vulkan"):
        _add_libraries(Path(__file__).parents[1] / "spare")
    session = _Session(manifest, scratch, options, start)
    running = ThreadPoolExecutor(1).submit(session.run)
    with contextlib.suppress(KeyboardInterrupt):
        wait([running], session.left() + _GRACE_SECONDS)
    session.stop()
    if running.done() and isinstance(lost := running.exception(), LostError):
        sys.exit(f"error: {lost.args[1]}")
    manifest.seconds = time.monotonic() - start
    manifest.save(options.json)
    report.print_summary(manifest)
    if running.done():
        running.result()
    return int(not manifest.verdicts.keys() <= {PASSED, SKIPPED})


class _Session:
    def __init__(self, manifest: Manifest, folder: Path, options: Namespace, start: float) -> None:
        self._manifest, self._folder, self._options = manifest, folder, options
        self._end: float = start + options.seconds
        self._early, self._late = Deadline(start + _CHECKING * options.seconds), Deadline(self._end)
        device = manifest.target.partition(":")[0]
        self._supervisors = [Supervisor(device, self._late) for _ in range(options.workers)]

    def left(self) -> float:
        return self._end - time.monotonic()

    def stop(self) -> None:
        self._early.set()
        self._late.set()

    def run(self) -> None:
        manifest, supervisors = self._manifest, self._supervisors
        checks = Checks(
            self._folder, self._options.patience, lambda: manifest.save(self._options.json)
        )
        try:
            with contextlib.suppress(CancelledError):
                manifest.machine = supervisors[0].ask("describe", supervisors[0].device)
                self._skip_what_the_machine_lacks(supervisors[0])
                for deadline in self._early, self._late:
                    self._stop_at(deadline)
                    checks.run(manifest.groups, supervisors, suspects=deadline is self._late)
                    self._dismiss()
                    self._stop_at(self._late)
                    self._time(supervisors[0])
        finally:
            self._dismiss()

    def _skip_what_the_machine_lacks(self, supervisor: Supervisor) -> None:
        machine, groups = self._manifest.machine, self._manifest.groups
        if any(group.kind == "vulkan" for group in groups):
            with contextlib.suppress(LostError):
                machine["vulkan"] = supervisor.ask("vulkan_device")
            print(f"Vulkan's device is {machine.get('vulkan') or 'missing, so it is skipped'}.")
        for group in groups:
            has_no_device = group.kind == "vulkan" and not machine.get("vulkan")
            if has_no_device or (group.threads or 1) > machine["cores"]:
                for each in group.candidates:
                    each.verdict, each.detail = SKIPPED, "The machine lacks its device or cores."

    def _dismiss(self) -> None:
        """An idle worker holds the GPU's memory, and leaves by itself, which looks like a crash."""
        for supervisor in self._supervisors:
            supervisor.close()

    def _stop_at(self, deadline: Deadline) -> None:
        for supervisor in self._supervisors:
            supervisor.stop = deadline

    def _time(self, supervisor: Supervisor) -> None:
        layers, profiled = list(filter(is_due, self._manifest.groups)), False
        if not layers:
            return
        if supervisor.device == "cuda":
            with contextlib.suppress(LostError):
                profiled = supervisor.ask("can_profile")
            if not profiled:
                print("PyTorch's profiler sees no kernels here, so only whole calls are timed.")
        timer = Timer(supervisor, self._folder, self._options.patience, profiled)
        report.print_heading()
        for number, group in enumerate(layers):
            # Half of an even share, since a round overruns it and a later layer may be slow.
            timer.run(group, self.left() / (len(layers) - number) / 2)
            report.print_layer(group)
            self._manifest.save(self._options.json)


def _prepare_driver(scratch: Path) -> None:
    """For the workers: a cache with room for every kernel, and the name that IREE looks for."""
    os.environ.pop("CUDA_CACHE_DISABLE", None)
    os.environ.update(CUDA_CACHE_PATH=str(scratch / "compiled"), CUDA_CACHE_MAXSIZE=str(2**32 - 1))
    with contextlib.suppress(OSError):  # a worker reports that there is no driver
        ctypes.CDLL("libcuda.so.1")
        if found := re.search(r"/.*/libcuda\.so\S*$", Path("/proc/self/maps").read_text(), re.M):
            (scratch / "libcuda.so").symlink_to(found[0])
            _add_libraries(scratch)


def _add_libraries(folder: Path) -> None:
    folders = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
