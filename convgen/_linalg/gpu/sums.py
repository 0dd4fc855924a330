"""A workgroup's sums, and the totals that a long reduction is carried into."""

from collections.abc import Iterator

from convgen._ir import gpu
from convgen._ir.control import when
from convgen._ir.value import Condition, Index, Value, minimum
from convgen._linalg.gpu import structured
from convgen._linalg.gpu.carry import added, carry
from convgen._linalg.gpu.thread import Place, Thread
from convgen._plan.gpu import ImplicitGemm
from convgen._plan.gpu.access import points
from convgen._plan.view import unflatten


class Sums:
    def __init__(self, kernel: ImplicitGemm, thread: Thread, workgroup: Index) -> None:
        self._kernel, self._thread, self._workgroup = kernel, thread, workgroup
        self.axes = axes = kernel.staging.sum_axes
        self.memory = self._registers()
        self._totals = self._registers() if kernel.chain and not kernel.launch.totals else None
        owner = unflatten(axes[:2], thread.id).values()
        held = points({axis: axis.extent for axis in axes[2:]})
        self._own = [(*owner, *point.values()) for point in held]

    def clear(self) -> None:
        for memory in (self.memory, self._totals):
            if memory is not None:
                structured.clear(self.axes, (memory, self.axes), self._thread.zero())

    def over(self, steps: Index) -> Iterator[Index]:
        """The loop along K. Once it has ended, the sums are whole."""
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

    def _place(self) -> Place:
        """Where this thread's totals are in global memory."""
        staging, thread = self._kernel.staging, self._thread
        point = dict(zip(self._kernel.keepers, (self._workgroup, thread.id), strict=True))
        return Place(point, not staging.fillers or thread.id < staging.computers)

    def _registers(self) -> Value:
        shape = [axis.extent for axis in self.axes]
        return gpu.private_memory(shape, self._thread.element, role="sums")

    def _read(self, memory: Value) -> list[Value]:
        return [gpu.load(memory, *at) for at in self._own]

    def _write(self, memory: Value, values: list[Value]) -> None:
        for at, value in zip(self._own, values, strict=True):
            gpu.store(value, memory, *at)
