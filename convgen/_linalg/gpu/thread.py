"""A kernel as one of its threads sees it: who it is, and the memory that it can reach."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from convgen._ir import gpu
from convgen._ir.build import element_type, integer_type
from convgen._ir.control import branch, loop, when
from convgen._ir.host import Export
from convgen._ir.value import Condition, Index, Value, within
from convgen._plan.gpu.access import Access, Run
from convgen._plan.gpu.launch import Launch
from convgen._plan.view import Axis, ceil_div
from convgen._problem import Problem


@dataclass(frozen=True)
class Place:
    """Where a patch starts. One that is not `live` reads as zero and takes no stores."""

    point: Mapping[Axis, Index]
    live: Condition = True

    def where(self, condition: Condition) -> "Place":
        return Place(self.point, self.live & condition)


class Thread:
    """Its indices are as wide as the launch says, which is narrower than CUDA's `index`."""

    def __init__(self, launch: Launch, export: Export, problem: Problem) -> None:
        self.element = element_type(problem.accumulator)
        dtypes = {spec.name: spec.dtype for spec in (*problem.operands, problem.result)}
        self._integer = integer_type(launch.index_bits)
        self._result = launch.sink.out
        self._buffers = {}
        bound = (*launch.inputs.items(), (self._result.view.tensor, self._result))
        for ordinal, (name, access) in enumerate(bound):
            unit = gpu.unit(element_type(dtypes.get(name, problem.accumulator)), access.width)
            memref = gpu.storage_type(unit, ceil_div(access.size, access.width))
            self._buffers[name] = export.binding(ordinal, memref, alignment=16)
        self._shared = gpu.shared_memory(launch.shared_bytes) if launch.shared_bytes else None
        self.id = self.integer(gpu.thread_id())

    def integer(self, index: Index) -> Index:
        return index.convert("index_castui", self._integer) if isinstance(index, Value) else index

    def loop(self, start: int, stop: Index, step: int = 1) -> Iterator[Index]:
        return map(self.integer, loop(start, gpu.as_index(stop), step))

    def zero(self) -> Value:
        return gpu.zeros(self.element)

    def shared(self, name: str, offset: Index, *shape: int) -> Value:
        """Shared memory from a byte offset on. The script finds it by `name`."""
        assert self._shared is not None
        return gpu.view(self._shared, offset, shape, self.element, stage=name)

    def read(self, access: Access, place: Place, tensor: str | None = None) -> list[Value]:
        """The elements of a patch, from `tensor` if it is not the view's own."""
        buffer = self._buffers[tensor or access.view.tensor]
        elements: dict[int, Value] = {}
        nothing = gpu.zeros(buffer.type.element_type)
        for run, offset, inside in self._runs(access, place):
            load = functools.partial(_load, buffer, offset)
            lanes = gpu.lanes(branch(inside, load, lambda: [nothing])[0])
            elements |= {number: lanes[lane] for number, lane in run.lanes.items()}
        return [elements[number] for number in sorted(elements)]

    def write(self, place: Place, elements: Sequence[Value]) -> None:
        """Store a patch of the kernel's result."""
        for run, offset, inside in self._runs(self._result, place):
            with when(inside):
                numbers = sorted(run.lanes, key=run.lanes.__getitem__)
                vector = gpu.joined([elements[number] for number in numbers])
                gpu.store(vector, self._buffers[self._result.view.tensor], offset)

    def _runs(self, access: Access, place: Place) -> Iterator[tuple[Run, Index, Condition]]:
        """Each run with its offset, in vectors, and whether it is in bounds."""
        view = access.view
        start = (view.offset - view.offset.constant).at(place.point)
        indices = [
            (bound, (bound.index - bound.index.constant).at(place.point)) for bound in view.bounds
        ]
        for run in access.runs:
            inside = place.live
            for bound, index in indices:
                inside &= within(index + bound.index.at(run.first), bound.size)
            yield run, (start + view.offset.at(run.first)) // access.width, inside


def _load(buffer: Value, offset: Index) -> list[Value]:
    return [gpu.load(buffer, offset)]


@contextmanager
def workgroup(launch: Launch, export: Export, problem: Problem) -> Iterator[tuple[Thread, Index]]:
    """The body of a kernel, for one thread of the workgroup whose number is yielded with it."""
    with export.define():
        thread = Thread(launch, export, problem)
        along_x, along_y, along_z = export.grid
        with gpu.grid(export.grid) as ids:
            x, y, z = map(thread.integer, ids)
            number = (z * along_y + y) * along_x + x
            with when(
                along_x * along_y * along_z == launch.workgroups or number < launch.workgroups
            ):
                yield thread, number
