"""Runs a CPU artifact.

IREE loads the code. Calls then go straight to its native functions, by address, which costs no
buffer import and lets the work be shared out to threads of our choosing.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from typing import Any

import iree.runtime as rt
import numpy as np

from convgen import _job
from convgen._checks import Checks
from convgen._errors import TargetError
from convgen._header import Header
from convgen._runtime.arrays import CACHE_LINE, Array, dense_copy
from convgen._runtime.module import vm_instance
from convgen._runtime.team import MAX_THREADS, TEAM
from convgen._target.cpu import host_features


def start(module: Any, header: Header, device: str | None, threads: int | None) -> CpuRunner:
    if missing := sorted(set(header.target.features) - host_features()):
        raise TargetError(
            f"The artifact was compiled for {header.target}, and this CPU lacks "
            f"{', '.join(missing)}. Compile it here, or for a target that this CPU has."
        )
    if device not in (None, "cpu"):
        raise TargetError(f"device={device!r} cannot run an artifact for {header.target}.")
    if threads is None:
        threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    if Checks(TargetError).integer("threads", threads, least=1) > MAX_THREADS:
        raise TargetError(f"threads={threads} must be at most {MAX_THREADS}.")
    return CpuRunner(_Code(module), header, min(int(threads), header.launch["useful_threads"]), {})


def _address(array: Array) -> int:
    """`array.ctypes.data`, at a tenth of the cost. numpy's ABI puts it first after the header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _aligned_bytes(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-_address(memory) % CACHE_LINE :][:size]


class _Workspace(threading.local):
    """Each calling thread keeps the largest workspace that it has needed, for all kernels."""

    memory = _aligned_bytes(0)

    def reserve(self, size: int) -> Array:
        if self.memory.size < size:
            self.memory = _aligned_bytes(size)
        return self.memory


_WORKSPACE = _Workspace()


class _Code:
    """An artifact's native functions, loaded."""

    def __init__(self, module: Any) -> None:
        self._device = rt.get_device("local-sync")
        hal = rt.create_hal_module(vm_instance(), self._device)
        self._context = rt.VmContext(vm_instance(), [hal, module])
        function = module.lookup_function(_job.ENTRY_POINTS)
        addresses = rt.FunctionInvoker(self._context, self._device, function)().to_host()
        entry = dict(zip(_job.FUNCTIONS, addresses.tolist(), strict=True))
        self.launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(entry["launch"])
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry["serve"])

    def serve(self, seat: int) -> None:
        """A worker's life. It holds `self`, so the code stays loaded while it runs."""
        self._serve(seat)


class CpuRunner:
    """`bound` holds the operands and packed weights that `bind` fixed, by buffer name."""

    def __init__(self, code: _Code, header: Header, threads: int, bound: dict[str, Array]) -> None:
        launch, operands = header.launch, [spec.name for spec in header.problem.operands]
        self._code, self._header, self._threads, self._bound = code, header, threads, bound
        self._rounds = (1 if "packed" in bound else 0), launch["rounds"]
        self._names = [*operands, "result", *launch["workspaces"]]
        self._job = struct.Struct(f"{_job.Job.BUFFERS + len(self._names)}q")
        # The workspace holds the job, its counters, each thread's stages, then shared buffers.
        self._scratch = _job.RECORD_BYTES + _job.counter_bytes(threads)
        self.workspace_bytes: int = self._scratch + threads * launch["scratch_bytes"]
        self._offsets = {}
        for name, size in launch["workspaces"].items():
            if name not in bound:
                self._offsets[name] = self.workspace_bytes
                self.workspace_bytes += size

    def bind(self, operands: dict[str, Array]) -> CpuRunner:
        launch = self._header.launch
        bound = self._bound | {name: dense_copy(array) for name, array in operands.items()}
        packs = launch["packed_operand"] in operands
        if packs:
            bound["packed"] = _aligned_bytes(launch["workspaces"]["packed"])
        runner = CpuRunner(self._code, self._header, self._threads, bound)
        if packs:
            runner._launch(bound, (0, 1), 0, self._threads)
        return runner

    def run(self, operands: dict[str, Array], result: Array, extent: int) -> None:
        threads = self._threads
        if extent:
            threads = min(threads, 1 + int(extent * self._header.launch["threads_per_extent"]))
        self._launch({**operands, **self._bound, "result": result}, self._rounds, extent, threads)

    def _launch(
        self, buffers: dict[str, Array], rounds: tuple[int, int], extent: int, wanted: int
    ) -> None:
        memory = _WORKSPACE.reserve(self.workspace_bytes)
        start = _address(memory)
        fields = [
            _address(buffers[name]) if name in buffers else start + self._offsets.get(name, 0)
            for name in self._names
        ]
        places = start + _job.RECORD_BYTES, start + self._scratch, extent
        # When another thread has the team, the cores are busy anyway: this call works alone.
        if wanted > 1 and TEAM.lock.acquire(blocking=False):
            try:
                threads = 1 + TEAM.hire(wanted - 1, self._code.serve)
                self._job.pack_into(memory.data, 0, threads, *rounds, *places, *fields)
                self._code.launch(start, TEAM.seats)
            finally:
                TEAM.lock.release()
        else:
            self._job.pack_into(memory.data, 0, 1, *rounds, *places, *fields)
            self._code.launch(start, None)
