"""Compiles and times the candidates of a search in worker processes, until a deadline."""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from threading import Event

from convgen._driver import kernels
from convgen._driver.cache.key import Request
from convgen._driver.workers import Worker, WorkerError, pool
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime.container import seal
from convgen._support.errors import ConvgenError, TargetError
from convgen._target import Target

# A race counts as hung once it has taken, for each kernel, both so many seconds and so many times
# as long as the first race.
_HANG_SECONDS, _HANG_FACTOR = 3, 20
_FOREVER = 10**6  # seconds


class RejectedError(Exception):
    """A candidate did not compile, gave wrong numbers, crashed or hung."""


class Deadline(Event):
    """An event that also counts as set from the monotonic time `end` on."""

    def __init__(self, end: float) -> None:
        super().__init__()
        self._end = end

    def is_set(self) -> bool:
        return super().is_set() or time.monotonic() >= self._end


@dataclass
class Trials:
    """The compiles and races of one search. They never overlap, so that timings are undisturbed.

    After the monotonic time `end`, a race raises `CancelledError`.
    """

    problem: Problem
    target: Target
    device: str | None
    threads: int | None
    end: float
    _vmfbs: dict[Blueprint, bytes] = field(default_factory=dict)
    _failures: dict[Blueprint, ConvgenError] = field(default_factory=dict)
    _worker: Worker | None = None
    _patience: float = _FOREVER
    _stop: Event = field(default_factory=Event)

    def left(self) -> float:
        return self.end - time.monotonic()

    def build(self, blueprints: Sequence[Blueprint], seconds: float) -> list[Blueprint]:
        """Compile blueprints, and return those that finished or failed within `seconds`."""

        def work(blueprint: Blueprint | None, stop: Event | None) -> None:
            try:
                if blueprint is None:
                    self._prepared()
                elif not deadline.is_set():
                    build = kernels.cached(Request(self.problem, blueprint, self.target), stop)
                    self._vmfbs[blueprint] = seal(build.vmfb)
            except ConvgenError as error:
                if blueprint is None:
                    raise
                self._failures[blueprint] = error
            except CancelledError:
                pass

        deadline = self._stop = Deadline(min(self.end, time.monotonic() + seconds))
        first = [] if self._worker else [None]  # None stands for computing the reference.
        pool.spread(work, [*first, *blueprints], None, lambda *_: None, deadline)
        self._stop = Deadline(self.end)
        return [b for b in blueprints if b in self._vmfbs or b in self._failures]

    def race(self, blueprints: Sequence[Blueprint], rounds: int) -> list[list[float]]:
        """Return each blueprint's seconds in each round."""
        for blueprint in blueprints:
            if error := self._failures.get(blueprint):
                raise RejectedError(str(error)) from error
        arguments = [self._vmfbs[b] for b in blueprints], rounds, self.device, self.threads
        try:
            worker, start = self._prepared(), time.monotonic()
            seconds: list[list[float]] = worker.call(
                "convgen._driver.stopwatch:race",
                *arguments,
                seconds=self._patience * len(blueprints),
                stop=self._stop,
            )
        except ConvgenError as error:
            raise RejectedError(str(error)) from error
        except WorkerError as error:
            raise RejectedError(f"It {error}.") from error
        if self._patience == _FOREVER:
            self._patience = max(_HANG_SECONDS, _HANG_FACTOR * (time.monotonic() - start))
        return seconds

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _prepared(self) -> Worker:
        if not (self._worker and self._worker.alive):
            self._worker = Worker()
            prepare = "convgen._driver.stopwatch:prepare"
            try:
                self._worker.call(prepare, self.problem, seconds=_FOREVER, stop=self._stop)
            except WorkerError as error:
                raise TargetError(f"The check of {self.problem} {error}.") from error
        return self._worker
