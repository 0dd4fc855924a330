"""Where a CPU step's finished sums go: through the epilogue, into the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from convgen._codegen.core.borders import BORDERS
from convgen._codegen.core.view import Axes, Axis, View, coalesce
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point
from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import when
from convgen._codegen.ir.value import Index, Value, concatenate, negate
from convgen._codegen.mlir.epilogue import apply_epilogue
from convgen._codegen.mlir.extents import live_at
from convgen._problem import Epilogue
from convgen._problem.dtypes import is_integer


@dataclass(frozen=True)
class Result:
    """The destination of finished sums, with the epilogue and the `buffers` of its operands."""

    out: KernelOperand
    epilogue: Epilogue
    broadcasts: tuple[View, ...]
    buffers: Mapping[str, Buffer]
    dtype: str
    # Whether the sums are integers that must stay exact, even if they come as floats.
    exact: bool = False
    # Where this split's part of the workspace for borders starts.
    borders_start: Index = 0
    # By name, the pitch of each tensor of the result's shape, if they are not all the same.
    pitches: Mapping[str, int] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.out.lanes

    @property
    def view(self) -> View:
        return self.out.view

    def coalesced(self, axes: Axes) -> tuple[Self, Axes]:
        (view, *broadcasts), axes = coalesce([self.view, *self.broadcasts], axes)
        return replace(self, out=replace(self.out, view=view), broadcasts=tuple(broadcasts)), axes

    @property
    def is_cheap(self) -> bool:
        """Say whether the epilogue is short enough to write out once per register."""
        return self.epilogue._is_cheap

    @property
    def vectors_per_store(self) -> int:
        """Count the vectors of sums that are best narrowed and stored as one."""
        return 4 if self.out.buffer.itemsize == 1 and is_integer(self.dtype) else 1

    def in_vectors_of(self, lanes: int) -> Self:
        return replace(self, out=replace(self.out, lanes=lanes))

    def beside(self, out: KernelOperand, name: str) -> KernelOperand:
        """Return the tensor `name`, which has the result's shape, indexed as `out` is."""
        view = out.view
        if self.pitches:
            channel = next(other.offset for other in self.broadcasts if other.tensor == "channel")
            view = view.repitched(channel, self.pitches[view.tensor], self.pitches[name])
        return replace(out, buffer=self.buffers[name], view=view)

    def store(self, sums: Value, point: Point, axis: Axis, count: Index) -> None:
        if bands := [view for view in self.broadcasts if view.tensor == BORDERS]:
            with when(negate(self.out.holds(point, axis, count))):
                for view in bands:
                    band = KernelOperand(
                        self.buffers[BORDERS], view, self.lanes, self.borders_start
                    )
                    with band.along(point, axis) as row:
                        row.store(sums, point, axis, count)
        if self.exact:
            sums = sums.convert("fptosi", integer_type(32))
        with self.out.along(point, axis) as out:
            read = partial(self._read, out, point, axis, count)
            out.store(apply_epilogue(self.epilogue, sums, read, self.dtype), point, axis, count)

    def store_together(self, sums: Sequence[Value], points: Sequence[Point], axis: Axis) -> None:
        """Store whole vectors that meet no bound, applying the epilogue to them as one vector.

        Their instructions then interleave, which hides the latency of a long dependency chain.
        """
        lanes = self.lanes

        def read(name: str) -> Value:
            parts = (self._read(self.out, point, axis, lanes, name) for point in points)
            return concatenate([part.broadcast(lanes) for part in parts])

        values = apply_epilogue(self.epilogue, concatenate(sums), read, self.dtype)
        for number, point in enumerate(points):
            vector = values.shuffle(range(number * lanes, (number + 1) * lanes))
            self.out.store(vector, point, axis, lanes)

    def _read(self, out: KernelOperand, point: Point, axis: Axis, count: Index, name: str) -> Value:
        buffer, kind = self.buffers[name], self.epilogue._operands[name]
        if kind == "result":
            return self.beside(out, name).load(point, axis, count)
        view = next(view for view in self.broadcasts if view.tensor == kind)
        if not view.stride(axis):
            return buffer.scalar(live_at(view.offset, point))
        return KernelOperand(buffer, view, self.lanes).load(point, axis, count)
