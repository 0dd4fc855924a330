"""Times a layer's artifacts and PyTorch's ways in turns, in one worker, with the device alone."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import report
from .manifest import PASSED, Contender, Group
from .supervisor import LostError, Supervisor, record

_ROUNDS = 3


@dataclass
class Timer:
    supervisor: Supervisor
    folder: Path
    patience: float
    profiled: bool

    def run(self, group: Group, seconds: float) -> None:
        """One round, and more while they fit in `seconds`."""
        end, ours = time.monotonic() + seconds, _right(group.candidates)
        try:
            group.peers = [Contender(way) for way in self.supervisor.step(group, "ways")]
        except LostError as lost:
            group.peers = [Contender("PyTorch", None, *lost.args)]
            report.print_fault(group, group.peers[0])
            return
        for each in ours:  # the times of an earlier visit had other neighbours
            each.call_seconds, each.kernel_seconds = [], []
        running, loaded = [*group.peers, *ours], set[str]()
        for _ in range(_ROUNDS):
            for each in running:
                if not record(each, partial(self._turn, group, each, loaded)):
                    loaded.clear()
                report.print_fault(group, each)
            running = _right(running)[::-1]
            if time.monotonic() > end:
                break

    def _turn(self, group: Group, contender: Contender, loaded: set[str]) -> dict[str, Any]:
        name, found = contender.name, {}
        if name not in loaded:
            if contender.blueprint:
                self.supervisor.step(group, "load", self.folder / name)
            else:
                found = self.supervisor.step(group, "load_peer", name)
            loaded.add(name)
        call, kernels = self.supervisor.step(
            group, "time", name, self.profiled and not group.kind, seconds=self.patience
        )
        contender.call_seconds.append(call)
        if kernels:
            seconds, contender.kernels = kernels
            contender.kernel_seconds.append(seconds)
        return found


def is_due(group: Group) -> bool:
    return bool(group.suite) and not all(each.call_seconds for each in _right(group.candidates))


def _right(contenders: list[Contender]) -> list[Contender]:
    return [each for each in contenders if each.verdict == PASSED]
