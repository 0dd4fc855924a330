"""A workgroup's sums, and the totals that a long reduction is carried into."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from convgen._core.view import unflatten
from convgen._gpu.access import points
from convgen._gpu.emit import linalg
from convgen._gpu.emit.compensated_sum import added, carry
from convgen._gpu.emit.thread import Position, Thread
from convgen._gpu.methods.implicit_gemm.emit.pipeline import wait_for_mma
from convgen._gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.structured import allocate
from convgen._ir.value import Condition, Index, Value, minimum


class Accumulators(ABC):
    """These hold a workgroup's sums, which start at zero."""

    def __init__(self, kernel: GemmKernel, thread: Thread, workgroup: Index) -> None:
        self._kernel, self._thread, self._workgroup = kernel, thread, workgroup
        self.axes = kernel.staging.sum_axes
        self.memory = self._zeros()
        self._totals = self._zeros() if kernel.chain and not kernel.launch.totals else None

    @abstractmethod
    def over(self, steps: Index) -> Iterator[Index]:
        """Emit the loop along K. Once it has ended, `finished` holds the whole sums."""

    @property
    def finished(self) -> Value:
        return self.memory

    def _zeros(self) -> Value:
        shape = [axis.extent for axis in self.axes]
        memory = allocate("alloca", shape, self._thread.element, role="sums")
        self._clear(memory)
        return memory

    def _clear(self, memory: Value) -> None:
        linalg.clear(self.axes, (memory, self.axes), self._thread.zero())


class WarpAccumulators(Accumulators):
    """These add a tensor core's sums to plain totals: it rounds too coarsely to compensate."""

    def over(self, steps: Index) -> Iterator[Index]:
        thread, chain = self._thread, self._kernel.chain
        if self._totals is None:
            yield from thread.loop(0, steps)
            wait_for_mma(self._kernel.staging)
            return
        for start in thread.loop(0, steps, chain):
            yield from thread.loop(start, minimum(start + chain, steps)) if chain > 1 else [start]
            wait_for_mma(self._kernel.staging)
            linalg.add(self.axes, (self.memory, self.axes), (self._totals, self.axes))
            self._clear(self.memory)

    @property
    def finished(self) -> Value:
        return self.memory if self._totals is None else self._totals


class ThreadAccumulators(Accumulators):
    """These carry a thread's sums into totals with compensation, as Kahan's summation does."""

    def over(self, steps: Index) -> Iterator[Index]:
        thread, chain = self._thread, self._kernel.chain
        if not chain:
            yield from thread.loop(0, steps)
            return
        for start in thread.loop(0, steps, chain):
            yield from thread.loop(start, minimum(start + chain, steps))
            with when(start + chain < steps):
                self._carry(start > 0)
        sums = added(self._read_totals(steps > chain), self._read(self.memory))
        self._write(self.memory, sums)

    def _carry(self, begun: Condition) -> None:
        totals, rests = carry(self._read_totals(begun), self._read(self.memory))
        self._write(self.memory, rests)
        if self._totals is not None:
            self._write(self._totals, totals)
        elif access := self._kernel.launch.totals:
            self._thread.write(access, self._place(), totals)

    def _read_totals(self, begun: Condition) -> list[Value]:
        if access := self._kernel.launch.totals:
            return self._thread.read(access, self._place().where(begun))
        assert self._totals is not None
        return self._read(self._totals)

    def _place(self) -> Position:
        """Return where this thread's totals are in global memory."""
        staging, thread = self._kernel.staging, self._thread
        point = dict(zip(self._kernel.total_axes, (self._workgroup, thread.id), strict=True))
        return Position(point, not staging.fillers or thread.id < staging.consumers)

    def _own(self) -> list[tuple[Index, ...]]:
        owner = unflatten(self.axes[:2], self._thread.id).values()
        held = points({axis: axis.extent for axis in self.axes[2:]})
        return [(*owner, *point.values()) for point in held]

    def _read(self, memory: Value) -> list[Value]:
        return [gpu.load(memory, *at) for at in self._own()]

    def _write(self, memory: Value, values: list[Value]) -> None:
        for at, value in zip(self._own(), values, strict=True):
            gpu.store(value, memory, *at)
