"""The worker threads that all CPU programs share.

A worker stays in native code for its whole life: it spins briefly after a job, then sleeps on a
semaphore. So a call reaches it in under a microsecond, and never waits for the GIL.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from convgen._program.job import MAILBOX_BYTES, MAX_THREADS, Mailbox, State
from convgen._support.cores import untie

# An OpenMP runtime's `GOMP_parallel(function, argument, threads, flags)`.
Parallel = Callable[[int, int, int, int], None]

_libc = ctypes.CDLL(None)


class Team:
    """The pool of worker threads. Hold `lock` while growing it or launching."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._memory = ctypes.create_string_buffer((MAX_THREADS + 1) * MAILBOX_BYTES)
        self.mailboxes = -(-ctypes.addressof(self._memory) // MAILBOX_BYTES) * MAILBOX_BYTES
        self._workers: list[threading.Thread] = []
        self._open = True

    def grow(self, wanted: int, serve: Callable[[int], None]) -> int:
        """Start workers on `serve` until there are `wanted`. Returns how many of them there are."""
        while self._open and len(self._workers) < wanted:
            mailbox = self._mailbox(len(self._workers))
            mailbox[Mailbox.WAIT] = function_address(_libc.sem_wait)
            mailbox[Mailbox.POST] = function_address(_libc.sem_post)
            _libc.sem_init(_semaphore(mailbox), 0, 0)
            address = ctypes.addressof(mailbox)
            worker = threading.Thread(target=serve, args=(address,), name="convgen", daemon=True)
            self._workers.append(worker)  # first, or Ctrl-C could put two on one mailbox
            try:
                worker.start()
                untie(worker.native_id or 0)
            except RuntimeError:  # the process may have no more threads; fewer will do
                self._workers.pop()
                break
        return min(wanted, len(self._workers))

    def shut_down(self) -> None:
        """End the workers before the interpreter unloads the code that they run."""
        with self.lock:
            self._open = False
            for number, worker in enumerate(self._workers):
                mailbox = self._mailbox(number)
                mailbox[Mailbox.STATE] = State.SHUT_DOWN
                _libc.sem_post(_semaphore(mailbox))
                if worker.is_alive():
                    worker.join()
            self._workers.clear()

    def _mailbox(self, number: int) -> "ctypes.Array[ctypes.c_int64]":
        return (ctypes.c_int64 * (MAILBOX_BYTES // 8)).from_address(
            self.mailboxes + number * MAILBOX_BYTES
        )


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _semaphore(mailbox: "ctypes.Array[ctypes.c_int64]") -> ctypes.c_void_p:
    return ctypes.c_void_p(ctypes.addressof(mailbox) + 8 * Mailbox.SEMAPHORE)


TEAM = Team()
atexit.register(TEAM.shut_down)
os.register_at_fork(after_in_child=lambda: Team.__init__(TEAM))  # threads do not survive a fork
