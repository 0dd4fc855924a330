"""Keeps daemon threads out of IREE while the interpreter exits.

Python ends such a thread when it next asks for the GIL. Within IREE's bindings that unwinds a C++
destructor, which aborts the process. So exiting waits for the calls that are under way.
"""

import atexit
import os
import threading
import time

# How often the exiting thread looks whether the calls have ended.
_POLL_SECONDS = 0.001


class Gate:
    """A context manager around each call into IREE's runtime."""

    def __init__(self) -> None:
        self._callers: list[int] = []
        self._exiting: int | None = None

    def __enter__(self) -> None:
        self._callers.append(me := threading.get_ident())
        if self._exiting not in (None, me):
            self._callers.remove(me)
            raise SystemExit  # which ends a thread silently

    def __exit__(self, *_: object) -> None:
        self._callers.remove(threading.get_ident())

    def close(self) -> None:
        """Let only this thread call from now on, as the later exit handlers may."""
        self._exiting = me = threading.get_ident()
        while set(self._callers) - {me}:
            time.sleep(_POLL_SECONDS)


GATE = Gate()
atexit.register(GATE.close)
os.register_at_fork(after_in_child=lambda: Gate.__init__(GATE))  # threads do not survive a fork
