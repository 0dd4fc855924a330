"""Runs a CPU artifact.

IREE loads the code. Calls then go straight to its native functions, by address, which costs no
buffer import and lets the work be shared out to threads of our choosing.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from dataclasses import dataclass, field, replace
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
    return CpuRunner(_Program(module, header, int(threads)))


class _Memory:
    """Bytes that start on a cache line."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._array = np.empty(size + CACHE_LINE, np.uint8)
        start = -self._array.ctypes.data % CACHE_LINE
        self.address = self._array.ctypes.data + start
        self.bytes = self._array[start:].data


class _Workspace(threading.local):
    """Each calling thread keeps the largest workspace that it has needed, for all kernels."""

    memory = _Memory(0)

    def reserve(self, size: int) -> _Memory:
        if self.memory.size < size:
            self.memory = _Memory(size)
        return self.memory


_WORKSPACE = _Workspace()


class _Program:
    """An artifact's native functions, and where a call's pieces lie in the workspace."""

    def __init__(self, module: Any, header: Header, threads: int) -> None:
        launch = header.launch
        self.threads: int = min(threads, launch["useful_threads"])
        self.rounds: int = launch["rounds"]
        self.packed_operand: str | None = launch["packed_operand"]
        self.workspaces: dict[str, int] = launch["workspaces"]
        self._names = [*(spec.name for spec in header.problem.operands), "result", *self.workspaces]
        self._job = struct.Struct(f"{_job.Job.BUFFERS + len(self._names)}q")
        self._scratch = _job.RECORD_BYTES + _job.counter_bytes(self.threads)
        self._fixed_bytes: int = self._scratch + self.threads * launch["scratch_bytes"]

        self._device = rt.get_device("local-sync")
        hal = rt.create_hal_module(vm_instance(), self._device)
        self._context = rt.VmContext(vm_instance(), [hal, module])
        function = module.lookup_function(_job.ENTRY_POINTS)
        addresses = rt.FunctionInvoker(self._context, self._device, function)().to_host()
        entry = dict(zip(_job.FUNCTIONS, addresses.tolist(), strict=True))
        self._launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(entry["launch"])
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry["serve"])

    def serve(self, seat: int) -> None:
        """A worker's life. It holds `self`, so the code stays loaded while it runs."""
        self._serve(seat)

    def run(self, first: int, end: int, addresses: dict[str, int], needs: dict[str, int]) -> None:
        """Run rounds on buffers at `addresses`, with workspaces of the sizes in `needs`."""
        memory = _WORKSPACE.reserve(self._fixed_bytes + sum(needs.values()))
        free = memory.address + self._fixed_bytes
        for name, size in needs.items():
            addresses[name] = free
            free += size
        pointers = [addresses.get(name, 0) for name in self._names]
        places = memory.address + _job.RECORD_BYTES, memory.address + self._scratch
        # When another thread has the team, the cores are busy anyway: this call works alone.
        if self.threads > 1 and TEAM.lock.acquire(blocking=False):
            try:
                threads = 1 + TEAM.hire(self.threads - 1, self.serve)
                self._job.pack_into(memory.bytes, 0, threads, first, end, *places, *pointers)
                self._launch(memory.address, TEAM.seats)
            finally:
                TEAM.lock.release()
        else:
            self._job.pack_into(memory.bytes, 0, 1, first, end, *places, *pointers)
            self._launch(memory.address, None)


@dataclass(frozen=True)
class CpuRunner:
    program: _Program
    # Bound operands and packed weights: their addresses, and what keeps them alive.
    addresses: dict[str, int] = field(default_factory=dict)
    owners: tuple[object, ...] = ()

    def bind(self, operands: dict[str, Array]) -> CpuRunner:
        copies = {name: dense_copy(array) for name, array in operands.items()}
        addresses = self.addresses | {name: copy.ctypes.data for name, copy in copies.items()}
        owners = (*self.owners, *copies.values())
        if self.program.packed_operand in operands:
            packed = _Memory(self.program.workspaces["packed"])
            addresses["packed"] = packed.address
            self.program.run(0, 1, addresses, {})
            owners += (packed,)
        return replace(self, addresses=addresses, owners=owners)

    def run(self, operands: dict[str, Array], result: Array) -> None:
        program = self.program
        addresses = {name: array.ctypes.data for name, array in operands.items()}
        addresses.update(self.addresses, result=result.ctypes.data)
        first = 1 if "packed" in addresses else 0
        needs = {name: size for name, size in program.workspaces.items() if name not in addresses}
        program.run(first, program.rounds, addresses, needs)
