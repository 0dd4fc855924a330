"""Calls a CPU program's native entry point.

IREE only loads the code. Calls go straight to it by address, which costs no import of buffers, and
lets the steps run on threads of our choosing.
"""

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt

from convgen._program.header import OPEN
from convgen._program.job import ARENA_TOO_SMALL, CallRecord, Table
from convgen._runtime.arrays import address_of, aligned_bytes
from convgen._runtime.call import Legs, check_status
from convgen._runtime.exiting import GATE
from convgen._runtime.module import ProgramFile, vm_instance
from convgen._runtime.team import TEAM, Parallel, function_address
from convgen._runtime.workspaces import WORD, WORKSPACES, Workspace
from convgen._support.errors import TargetError

# Makes a call on the unchecked addresses of the ports. An OpenMP runtime and `Legs` may follow.
Starter = Callable[..., None]
# Runs one leg. It takes the workspace, the ports' addresses, the first step and the end, the
# threads, and the addresses of the team's mailboxes and of `GOMP_parallel`, of which either is 0.
RunLeg = Callable[[Workspace, Sequence[int], int, int, int, int, int], None]

# A call that needs more shares its workspace with all other programs.
_TINY_WORKSPACE_BYTES = 16 * 1024


class HostFunctions:
    """A CPU program's module with IREE's own device, for calls of the functions in its vmfb."""

    def __init__(self, file: ProgramFile) -> None:
        self.device, self._file = rt.get_device("local-sync"), file
        self._hal = rt.create_hal_module(vm_instance(), self.device)
        try:  # A context serves one thread at a time.
            self._idle = [self._context()]
        except RuntimeError as error:
            if (start := str(error).find("this CPU lacks")) < 0:
                raise
            lacking = str(error)[start:].split(";")[0].strip()
            targets = ", ".join(str(header.target) for header in (file.header, *file.alternatives))
            message = f"The artifact was compiled for {targets}, and {lacking}."
            raise TargetError(message) from None

    def call(self, name: str, numbers: Sequence[int] = (), views: Sequence[Any] = ()) -> Any:
        """Call a function on some numbers and buffer views, and return IREE's list of results."""
        arguments, results = rt.VmVariantList(len(numbers) + len(views)), rt.VmVariantList(4)
        for number in numbers:
            arguments.push_int(number)
        for view in views:
            arguments.push_ref(view)
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._context()
        with GATE:
            context.invoke(self._file.module.lookup_function(name), arguments, results)
        self._idle.append(context)
        return results

    def _context(self) -> Any:
        return rt.VmContext(vm_instance(), [self._hal, self._file.module])


class Server:
    """The native function in which the team's workers wait, with what keeps its code loaded."""

    def __init__(self, address: int, *kept: Any) -> None:
        self._serve, self._kept = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), kept

    def __call__(self, mailbox: int) -> None:
        self._serve(mailbox)


class Entry(ABC):
    """A way into a CPU program's code. Files of earlier releases have ways of their own."""

    server: Server
    # Whether IREE is given the ports, which must then start on a cache line.
    aligns_ports = False

    @abstractmethod
    def prepare(
        self, table: Table, weights: int, values: Sequence[int], threads: int, ports: int
    ) -> tuple[int, RunLeg]:
        """Return the bytes of workspace that such calls need, and how to run a leg of one."""

    def starter(
        self,
        table: Table,
        weights: int,
        values: Sequence[int],
        threads: int,
        ports: int,
        steps: int,
    ) -> Starter:
        """Work out all of a call but its addresses. `weights` is the address of their block."""
        return self._starter(*self.prepare(table, weights, values, threads, ports), threads, steps)

    def _starter(self, nbytes: int, run_leg: RunLeg, threads: int, steps: int) -> Starter:
        """Make calls in the workspaces that all programs share."""
        take, give_back, whole = WORKSPACES.take, WORKSPACES.give_back, ((0, steps),)

        def start(
            addresses: Sequence[int], parallel: Parallel | None = None, legs: Legs = whole
        ) -> None:
            workspace = take(nbytes)
            self.run(run_leg, workspace, addresses, legs, threads, parallel)
            give_back(workspace)

        return start

    def run(
        self,
        run_leg: RunLeg,
        workspace: Workspace,
        addresses: Sequence[int],
        legs: Legs,
        threads: int,
        parallel: Parallel | None = None,
    ) -> None:
        """Run some legs on an OpenMP runtime's team, on convgen's, or on this thread alone."""
        if threads > 1 and parallel:
            for first, end in legs:
                run_leg(workspace, addresses, first, end, threads, 0, function_address(parallel))
        elif threads > 1 and not TEAM.lock.locked():
            with TEAM.lock:
                team = 1 + TEAM.grow(threads - 1, self.server)
                for first, end in legs:
                    run_leg(workspace, addresses, first, end, team, TEAM.mailboxes, 0)
        else:  # When another thread has the team, the cores are busy anyway.
            for first, end in legs:
                run_leg(workspace, addresses, first, end, 1, 0, 0)


class NativeEntry(Entry):
    """The entry point `run`. A workspace holds the call's record, and then the arena."""

    def __init__(self, file: ProgramFile) -> None:
        opened = (host := HostFunctions(file)).call(OPEN)
        self._variant = opened.get_variant(3)
        self.header = (file.header, *file.alternatives)[self._variant]
        self._packed = aligned_bytes(self.header.packed_bytes)
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(opened.get_variant(0))
        self.server = Server(opened.get_variant(1), host.device, opened)

    def prepare(
        self, table: Table, weights: int, values: Sequence[int], threads: int, ports: int
    ) -> tuple[int, RunLeg]:
        header, run = self.header, self._run
        call_bytes, number = header.call_bytes, self._variant * len(Table) + table
        write = struct.Struct(f"{CallRecord.VARIABLES + len(values) + ports}q").pack_into
        # Given no arena, the entry point answers with the size that it needs.
        probe = Workspace(call_bytes)
        write(probe.bytes, 0, 0, number, 0, 0, threads, *[0] * 6, *values, *[0] * ports)
        if (status := run(probe.address)) != ARENA_TOO_SMALL:
            check_status(header, status)
        arena_bytes = probe.word(CallRecord.ARENA_BYTES)
        sizes = arena_bytes, address_of(self._packed), *values

        def run_leg(
            workspace: Workspace,
            addresses: Sequence[int],
            first: int,
            end: int,
            threads: int,
            mailboxes: int,
            parallel: int,
        ) -> None:
            record = workspace.address
            # fmt: off
            write(
                workspace.bytes, 0, 0, number, first, end, threads, mailboxes, parallel,
                weights, record + call_bytes, *sizes, *addresses,
            )
            # fmt: on
            if status := run(record):
                check_status(header, status)

        return call_bytes + arena_bytes, run_leg

    def starter(
        self,
        table: Table,
        weights: int,
        values: Sequence[int],
        threads: int,
        ports: int,
        steps: int,
    ) -> Starter:
        """A tiny call keeps workspaces of its own, whose records need only the new addresses."""
        nbytes, run_leg = self.prepare(table, weights, values, threads, ports)
        general = self._starter(nbytes, run_leg, threads, steps)
        if threads > 1 or nbytes > _TINY_WORKSPACE_BYTES:
            return general
        header, run, whole = self.header, self._run, [(0, steps)]
        write, offset = struct.Struct(f"{ports}q").pack_into, CallRecord.VARIABLES + len(values)
        offset *= WORD.size
        idle: list[Workspace] = []

        def start(addresses: Sequence[int], _: object = None, legs: Legs = whole) -> None:
            if legs is not whole and legs != whole:
                general(addresses, None, legs)
                return
            try:
                workspace = idle.pop()
            except IndexError:
                run_leg(workspace := Workspace(nbytes), addresses, 0, steps, 1, 0, 0)
            else:
                write(workspace.bytes, offset, *addresses)
                if status := run(workspace.address):
                    check_status(header, status)
            idle.append(workspace)

        return start
