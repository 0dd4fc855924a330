"""Runs a CPU artifact.

IREE loads the code. Calls then go straight to its native functions, by address, which costs no
buffer import and lets the work be shared out to threads of our choosing.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import iree.runtime as rt
import numpy as np

from convgen import _job
from convgen._checks import Checks
from convgen._errors import TargetError
from convgen._header import Header
from convgen._problem.dynamic import Extents
from convgen._problem.formula import Size, from_json, size_at
from convgen._runtime.arrays import Array, address_of, aligned_bytes, dense_copy
from convgen._runtime.module import vm_instance
from convgen._runtime.team import MAX_THREADS, TEAM, Parallel
from convgen._target import Target
from convgen._target.cpu import missing_features

# A daemon thread, or PyTorch's op registry, may hold a kernel to the end. That is no leak to print.
rt._binding.disable_leak_checker()

# Makes a call that has been worked out ahead, on the thread that worked it out.
Start = Callable[[], None]
# Room for the words of a job that has every operand there can be.
_JOB_BYTES = 512
_REMEMBERED_LAYOUTS = 256


def start(module: Any, header: Header, device: str | None, threads: int | None) -> CpuRunner:
    threads = min(checked_threads(header.target, device, threads), header.launch["useful_threads"])
    return CpuRunner(_Code(module), header, threads, {})


def checked_threads(target: Target, device: str | None, threads: int | None) -> int:
    """Check that this CPU can run an artifact, and return the most threads that it may use."""
    if missing := missing_features(target.features):
        raise TargetError(
            f"The artifact was compiled for {target}, and this CPU lacks "
            f"{missing}. Compile it here, or for a target that this CPU has."
        )
    if device not in (None, "cpu"):
        raise TargetError(f"device={device!r} cannot run an artifact for {target}.")
    if threads is None:
        threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    if Checks(TargetError).integer("threads", threads, least=1) > MAX_THREADS:
        raise TargetError(f"threads={threads} must be at most {MAX_THREADS}.")
    return int(threads)


class _Memory(NamedTuple):
    """A workspace comes with its address, as asking numpy costs microseconds in a cold cache."""

    bytes: memoryview
    address: int


class _Workspace(threading.local):
    """Each calling thread keeps the largest workspace that it has needed, for all kernels.

    A call takes it out, so that a signal handler that calls a kernel meanwhile gets another.
    """

    memory: _Memory | None = None

    def at_least(self, size: int) -> _Memory:
        memory = self.memory
        if memory is None or len(memory.bytes) < size:
            memory = self.memory = None  # before its successor is made
            array = aligned_bytes(size)
            memory = self.memory = _Memory(array.data, address_of(array))
        return memory


_WORKSPACE = _Workspace()


@contextlib.contextmanager
def workspace(size: int) -> Iterator[Array]:
    """Take the calling thread's workspace out, with at least so many bytes."""
    memory, _WORKSPACE.memory = _WORKSPACE.at_least(size), None
    try:
        yield np.frombuffer(memory.bytes, np.uint8, size)
    finally:
        _WORKSPACE.memory = memory


class _Code:
    """This holds an artifact's native functions, and keeps them loaded."""

    def __init__(self, module: Any) -> None:
        self._device = rt.get_device("local-sync")
        hal = rt.create_hal_module(vm_instance(), self._device)
        self._context = rt.VmContext(vm_instance(), [hal, module])
        function = module.lookup_function(_job.ENTRY_POINTS)
        addresses = rt.FunctionInvoker(self._context, self._device, function)().to_host()
        entry = dict(zip(_job.FUNCTIONS, addresses.tolist(), strict=True))
        self.work: int = entry["work"]
        self.launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(entry["launch"])
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry["serve"])

    def serve(self, mailbox: int) -> None:
        """Run a worker until it is shut down. It holds `self`, so the code stays loaded."""
        self._serve(mailbox)


def _laid_out(
    buffers: list[tuple[int, Size]], extents: Extents
) -> tuple[list[tuple[int, int]], int]:
    """Return the offset of each slot's buffer in a call's workspace, and where they end.

    The workspace holds the job, the shared buffers, the counters, then each thread's stages.
    """
    placed, end = [], _JOB_BYTES
    for slot, size in buffers:
        placed.append((slot, end))
        end += size_at(size, extents)
    return placed, end


class CpuRunner:
    """This runs a CPU kernel. `bound` holds what `bind` fixed or packed, by buffer name."""

    def __init__(self, code: _Code, header: Header, threads: int, bound: dict[str, Array]) -> None:
        self._code, self._header, self._threads, self._bound = code, header, threads, bound
        self._facts = facts = header.launch
        self._rounds = (1 if "packed" in bound else 0), facts["rounds"]
        passed = [*(spec.name for spec in header.problem.operands), "result"]
        names = [*passed, *facts["workspaces"]]
        self._open = [name for name in passed if name not in bound]
        self._slots = [names.index(name) for name in self._open]
        self._buffers = [address_of(bound[name]) if name in bound else 0 for name in names]
        sizes = len(header.problem._extents[1:])
        self._job = struct.Struct(f"{_job.Job.BUFFERS + len(names) + sizes}q")
        live = {name: from_json(each) for name, each in facts.get("live_workspaces", {}).items()}
        shared = (facts["workspaces"] | live).items()
        unbound = [(names.index(name), size) for name, size in shared if name not in bound]
        self._layout = functools.lru_cache(_REMEMBERED_LAYOUTS)(
            functools.partial(_laid_out, unbound)
        )

    def bind(self, operands: dict[str, Array]) -> CpuRunner:
        facts, packed = self._facts, self._facts["packed_operand"]
        bound = self._bound | {
            name: array if name == packed else dense_copy(array) for name, array in operands.items()
        }
        if packed in operands:
            bound["packed"] = aligned_bytes(facts["workspaces"]["packed"])
            self.pack(operands[packed], bound["packed"])
            # Only Winograd goes back to the weights, for tiles that hold a NaN or an infinity.
            reread = self._header.blueprint.method == "winograd"
            bound[packed] = dense_copy(bound[packed]) if reread else aligned_bytes(0)
        return CpuRunner(self._code, self._header, self._threads, bound)

    def pack(self, weights: Array, into: Array) -> None:
        """Run the round that packs the weights."""
        bound = {self._facts["packed_operand"]: weights, "packed": into}
        packer = CpuRunner(self._code, self._header, self._threads, bound)
        nothing = (0,) * len(self._header.problem._extents)
        packer._ready([0] * len(packer._open), (0, 1), nothing, self._threads)()

    def run(self, operands: dict[str, Array], result: Array, extents: Extents) -> None:
        addresses = [address_of(operands.get(name, result)) for name in self._open]
        self.ready(addresses, extents, self._threads)()

    def ready(
        self,
        addresses: Sequence[int],
        extents: Extents,
        threads: int,
        parallel: Parallel | None = None,
    ) -> Start:
        """Prepare a call on the unchecked addresses of the open operands and the result.

        With `parallel` it runs on that OpenMP runtime's team of `threads`: on all of it or on the
        caller alone, as asking for a part would make the runtime end its other workers.
        """
        useful = self._facts["useful_threads"]
        if extents:
            useful = min(useful, 1 + int(math.prod(extents) * self._facts["threads_per_extent"]))
        if not parallel or useful == 1 or threads == 1:
            threads, parallel = min(threads, useful), None
        return self._ready(addresses, self._rounds, extents, threads, parallel)

    def _ready(
        self,
        addresses: Sequence[int],
        rounds: tuple[int, int],
        extents: Extents,
        threads: int,
        parallel: Parallel | None = None,
    ) -> Start:
        shared, counters = self._layout(extents)
        stages = counters + _job.counter_bytes(threads)
        memory, job = _WORKSPACE.at_least(stages + threads * self._facts["scratch_bytes"])
        buffers = self._buffers.copy()
        for slot, address in zip(self._slots, addresses, strict=True):
            buffers[slot] = address
        for slot, offset in shared:
            buffers[slot] = job + offset
        fields = (
            *rounds,
            job + counters,
            job + stages,
            *(extents[:1] or (0,)),
            *buffers,
            *extents[1:],
        )

        def start() -> None:
            kept, _WORKSPACE.memory = _WORKSPACE.memory, None
            if parallel:
                self._job.pack_into(memory, 0, threads, *fields)
                memory[counters:stages] = bytes(stages - counters)
                parallel(self._code.work, job, threads, 0)
            elif threads > 1 and not TEAM.lock.locked():
                with TEAM.lock:
                    workers = TEAM.grow(threads - 1, self._code.serve)
                    self._job.pack_into(memory, 0, 1 + workers, *fields)
                    self._code.launch(job, TEAM.mailboxes)
            else:  # When another thread has the team, the cores are busy anyway.
                self._job.pack_into(memory, 0, 1, *fields)
                self._code.launch(job, None)
            _WORKSPACE.memory = kept

        return start
