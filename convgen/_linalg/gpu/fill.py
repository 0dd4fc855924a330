"""Brings a block of an operand from global memory into a slot of its ring."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.value import Condition, Index, Value
from convgen._linalg.gpu.matrix import Span, places
from convgen._linalg.gpu.thread import Patch, Thread
from convgen._linalg.gpu.turns import Turn, turns
from convgen._plan.gpu.gemm import Ring
from convgen._plan.gpu.matrix import Dim
from convgen._plan.gpu.stage import Staging

Fetched = list[tuple[Turn, list[Patch]]]

# The loads that a thread issues before it stores any. Fewer expose latency, and more spill.
_IN_FLIGHT = 8


@dataclass(frozen=True)
class Fill:
    thread: Thread
    staging: Staging
    ring: Ring
    batch: Index
    block: Callable[[Index], dict[Dim, Span]]  # where a step of the walk is

    def slot(self, step: Index, *shape: int) -> Value:
        ring = self.ring
        offset = ring.offset + step % ring.slots * (ring.stage.size * self.staging.itemsize)
        return self.thread.shared(ring.name, offset, *shape)

    def fetch(self, step: Index, live: Condition, numbers: Iterable[Index] = ()) -> Fetched:
        """Load these turns, or all of them, into registers."""
        stage, source, fetched = self.ring.stage, self.ring.source, []
        rows, columns = (self.block(step)[dim] for dim in stage.order)
        loader = self.thread.id - (self.staging.threads - self.staging.loaders)
        for turn in turns(self.staging, stage, loader, numbers or range(stage.turns)):
            where = places(source, self.batch, (rows, turn.major), (columns, turn.minor))
            loads = (self.thread.load(source.accesses[0], p.where(live & turn.live)) for p in where)
            fetched.append((turn, list(loads)))
        return fetched

    def commit(self, step: Index, fetched: Fetched) -> None:
        stage = self.ring.stage
        slot = self.slot(step, stage.size // stage.width, stage.width)
        for turn, patches in fetched:
            with when(turn.live):
                gpu.store_row([x for patch in patches for x in patch.values()], slot, turn.vector)

    def __call__(self, step: Index) -> None:
        """Fetch and commit. A long fill is a loop, so that its addresses hold no registers."""
        count = self.ring.stage.turns
        group = count if count <= _IN_FLIGHT else math.gcd(count, _IN_FLIGHT)
        for first in self.thread.loop(0, count, group):
            self.commit(step, self.fetch(step, True, [first + each for each in range(group)]))
