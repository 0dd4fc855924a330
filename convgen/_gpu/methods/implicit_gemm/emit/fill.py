"""Brings a block of an operand from global memory into a slot of its ring, through registers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from iree.compiler import ir

from convgen._gpu.emit.buffer import to_words
from convgen._gpu.emit.matrix import BlockRange, positions_of
from convgen._gpu.emit.thread import Patch, Thread
from convgen._gpu.matrix import Dim
from convgen._gpu.methods.implicit_gemm.emit.thread_map import Iteration, iterations
from convgen._gpu.methods.implicit_gemm.kernel import OperandRing
from convgen._gpu.methods.implicit_gemm.stage import Staging
from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.value import Condition, Index, Value
from convgen._problem import dtypes

Fetched = list[tuple[Iteration, list[Patch]]]

# The loads that a thread issues before it stores any. Fewer expose latency, and more spill.
_IN_FLIGHT = 8


@dataclass(frozen=True)
class Slot:
    """A slot is one buffer of the ring. `lap` counts the turns of the ring, for its mbarriers."""

    number: Index
    lap: Index = 0
    # The addresses of its mbarriers, where it has them.
    full: Index = 0
    empty: Index = 0

    def offset(self, staging: Staging, ring: OperandRing) -> Index:
        """Return where an operand's part of it starts in shared memory."""
        return ring.offset + (self.number if ring.slots > 1 else 0) * staging.pitch(ring.stage)

    def view(self, thread: Thread, staging: Staging, ring: OperandRing, element: ir.Type) -> Value:
        """Return an operand's part of it, as the multiply sees it."""
        shape = [axis.extent for axis in staging.read_axes(ring.stage)]
        offset = self.offset(staging, ring)
        return thread.shared(ring.name, offset, *shape, element=element, panel=ring.stage.panel)


@dataclass
class Fill(ABC):
    """A fill brings one operand's block from global memory into a slot."""

    thread: Thread
    staging: Staging
    ring: OperandRing
    batch: Index
    block: Callable[[Index], dict[Dim, BlockRange]]  # where a step of the walk is

    @abstractmethod
    def __call__(self, step: Index, slot: Slot) -> None:
        """Fill a slot for one step of the walk. Each step is filled once, in order."""

    def iterations(self, numbers: Iterable[Index] = ()) -> list[Iteration]:
        """Return these iterations of this thread, or all of them."""
        loader = self.thread.id - (self.staging.threads - self.staging.producers)
        return list(
            iterations(self.ring.stage, loader, numbers or range(self.ring.stage.iterations))
        )


class SyncFill(Fill):
    def fetch(self, step: Index, live: Condition, numbers: Iterable[Index] = ()) -> Fetched:
        """Load these iterations, or all of them, into registers."""
        source, fetched = self.ring.source, []
        rows, columns = (self.block(step)[dim] for dim in self.ring.stage.order)
        for iteration in self.iterations(numbers):
            where = positions_of(
                source, self.batch, (rows, iteration.major), (columns, iteration.minor)
            )
            loads = (
                self.thread.load(source.accesses[0], p.where(live & iteration.live)) for p in where
            )
            fetched.append((iteration, list(loads)))
        return fetched

    def commit(self, slot: Slot, fetched: Fetched) -> None:
        stage, offset = self.ring.stage, slot.offset(self.staging, self.ring)
        words = stage.width * stage.dtype_bytes // self.staging.itemsize
        rows = self.thread.shared(self.ring.name, offset, stage.size // stage.width, words)
        for iteration, patches in fetched:
            with when(iteration.live):
                gpu.store_row(self._staged(patches), rows, iteration.vector)

    def __call__(self, step: Index, slot: Slot) -> None:
        """Fetch and commit. A long fill is a loop, so that its addresses hold no registers."""
        count, most = self.ring.stage.iterations, _IN_FLIGHT
        if self.ring.stage.width > self.staging.widest and not self.ring.source.whole:
            most = _IN_FLIGHT * self.staging.widest // self.ring.stage.width
        group = count if count <= most else math.gcd(count, most)
        for first in self.thread.loop(0, count, group):
            self.commit(slot, self.fetch(step, True, [first + each for each in range(group)]))

    def _staged(self, patches: list[Patch]) -> list[Value]:
        """Convert a vector to the stage's dtype, in lanes of the sums' type as memory has them."""
        dtype, buffer = self.ring.dtype, patches[0].buffer
        if dtype == self.staging.accumulator:
            return [each for patch in patches for each in patch.values()]
        if dtype != buffer.dtype:
            words = buffer.encode(dtype, [each for patch in patches for each in patch.values()])
        elif self.ring.source.whole:
            words = buffer.words(patches[0].vectors[0][1])
        else:
            fields = [field for patch in patches for _, field in patch.fields()]
            words = to_words(fields, dtypes.bits(dtype))
        return [each.convert("bitcast", self.thread.element) for each in words]
