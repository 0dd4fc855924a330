"""The worker threads that all CPU kernels share.

A worker stays in native code for its whole life: it spins briefly after a job, then sleeps on a
semaphore. So a call reaches it in under a microsecond, and never waits for the GIL.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from convgen._job import SEAT_BYTES, Seat, State

# More than any machine gains from, and it keeps the seats at one address.
MAX_THREADS = 1024

# An OpenMP runtime's `GOMP_parallel(function, argument, threads, flags)`.
Parallel = Callable[[int, int, int, int], None]

_libc = ctypes.CDLL(None)


class Team:
    """Hold `lock` while hiring or launching."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._memory = ctypes.create_string_buffer((MAX_THREADS + 1) * SEAT_BYTES)
        self.seats = -(-ctypes.addressof(self._memory) // SEAT_BYTES) * SEAT_BYTES
        self._workers: list[threading.Thread] = []
        self._open = True

    def hire(self, wanted: int, serve: Callable[[int], None]) -> int:
        """Start workers on `serve` until there are `wanted`. Returns how many of them there are."""
        while self._open and len(self._workers) < wanted:
            seat = self._seat(len(self._workers))
            seat[Seat.WAIT], seat[Seat.POST] = _address(_libc.sem_wait), _address(_libc.sem_post)
            _libc.sem_init(_semaphore(seat), 0, 0)
            address = ctypes.addressof(seat)
            worker = threading.Thread(target=serve, args=(address,), name="convgen", daemon=True)
            self._workers.append(worker)  # first, or Ctrl-C could leave two workers on one seat
            try:
                worker.start()
            except RuntimeError:  # the process may have no more threads; fewer will do
                self._workers.pop()
                break
        return min(wanted, len(self._workers))

    def dismiss(self) -> None:
        """End the workers before the interpreter unloads the code that they run."""
        with self.lock:
            self._open = False
            for number, worker in enumerate(self._workers):
                seat = self._seat(number)
                seat[Seat.STATE] = State.DISMISSED
                _libc.sem_post(_semaphore(seat))
                if worker.is_alive():
                    worker.join()
            self._workers.clear()

    def _seat(self, number: int) -> "ctypes.Array[ctypes.c_int64]":
        return (ctypes.c_int64 * (SEAT_BYTES // 8)).from_address(self.seats + number * SEAT_BYTES)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _semaphore(seat: "ctypes.Array[ctypes.c_int64]") -> ctypes.c_void_p:
    return ctypes.c_void_p(ctypes.addressof(seat) + 8 * Seat.SEMAPHORE)


TEAM = Team()
atexit.register(TEAM.dismiss)
os.register_at_fork(after_in_child=lambda: Team.__init__(TEAM))  # threads do not survive a fork
