"""A network's loops on a GPU. Arithmetic is on scalars, and accesses are as wide as planned."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._codegen.ir import gpu
from convgen._codegen.ir.build import index_attribute, new_module, text
from convgen._codegen.ir.control import loop, when
from convgen._codegen.ir.executable import Export, executable
from convgen._codegen.ir.functions import declare
from convgen._codegen.ir.value import Index, Value, emit, equal, minimum
from convgen._codegen.loops.emit.arithmetic import Arithmetic, resized, stored_type, value_type
from convgen._codegen.loops.emit.elements import Elements, Steps
from convgen._codegen.loops.emit.reductions import (
    Extent,
    Reducer,
    Totals,
    inner_extents,
    row_statistics,
)
from convgen._codegen.loops.emit.sweeps import emit_sweep
from convgen._codegen.loops.gpu_plan import LOOP_THREADS, LOOP_WORKGROUPS, GpuLoop, total_dtypes
from convgen._codegen.loops.nest import LoopNest, axes_of
from convgen._codegen.mlir.extents import choosing, live, live_point
from convgen._codegen.mlir.schedule import add_schedule
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import upper_bound
from convgen._support.integers import ceil_div
from convgen._target import Target

# In one stage, so many members of a team add their totals up. Each stage takes a barrier.
_RADIX = 8


@dataclass(frozen=True)
class _Memory:
    """A loop's buffers, of which the wide ones hold vectors, and the type `word` of its indices."""

    plan: GpuLoop
    memrefs: Sequence[Value]
    arithmetic: Arithmetic
    word: Any


class _ThreadElement(Elements):
    """One of a thread's elements, which is `lane` places after the point `start`."""

    def __init__(self, memory: _Memory, start: Sequence[Index], lane: int = 0) -> None:
        self._memory, self._lane = memory, lane
        self._start = [at if at == 0 else resized(at, memory.word) for at in start]
        axis = len(memory.plan.outer) - 1
        point = [at + lane * (n == axis) for n, at in enumerate(self._start)]
        super().__init__(memory.arithmetic, point)

    def load(self, tensor: Any, steps: Steps = (), inside: Value | None = None) -> Value:
        """Load an element. Lanes that load the same vector share that load once it is optimised."""
        unit = gpu.load(*self._place(tensor, steps))
        return unit.extract(self._lane) if unit.shape else unit

    def store(self, tensor: Any, value: Value, steps: Steps = ()) -> None:
        gpu.store(value, *self._place(tensor, steps))

    def further(self, *positions: Index) -> "_ThreadElement":
        return _ThreadElement(self._memory, [*self._start, *positions], self._lane)

    def _place(self, tensor: Any, steps: Steps) -> tuple[Value, Any]:
        memory, number = self._memory, tensor.buffer.number
        is_wide = number in memory.plan.wide
        first = (_ThreadElement(memory, self._start) if is_wide else self).first(tensor)
        offset = sum((resized(at, memory.word) * stride for at, stride in steps), first)
        return memory.memrefs[number], offset // memory.plan.width if is_wide else offset


def staged(plans: Sequence[GpuLoop], target: Target) -> str:
    with new_module() as module:
        for number, plan in enumerate(plans):
            name, nest, grid = f"loop_{number}", plan.nest, (LOOP_WORKGROUPS, 1, 1)
            export = Export(name, name, 0, len(nest.parameters), grid, len(nest.variables))
            with executable(export):
                with export.define(f"workgroup_size = [{LOOP_THREADS}, 1, 1]"):
                    _emit(plan, export, Arithmetic(target))
                declare([])
        add_schedule("gpu", lambda _: None)
        return text(module, to_read=True)


def _emit(plan: GpuLoop, export: Export, arithmetic: Arithmetic) -> None:
    nest, word, memrefs = plan.nest, value_type(plan.nest.index_dtype), []
    for parameter in nest.parameters:
        width = plan.width if parameter.number in plan.wide else 1
        units = max(ceil_div(upper_bound(parameter.size), width), 1)
        memref = gpu.storage_type(gpu.unit(stored_type(parameter.dtype), width), units)
        alignment = width * itemsize(parameter.dtype) if width > 1 else 1
        memrefs.append(export.binding(parameter.number, memref, alignment))
    memory = _Memory(plan, memrefs, arithmetic, word)
    ids = (
        emit("hal.interface.workgroup.id", ir.IndexType.get(), dimension=index_attribute(0)),
        gpu.thread_id(),
    )
    workgroup, thread = (number.convert("index_castui", word) for number in ids)
    passed = (extent.convert("extui", word) for extent in export.extents())
    with choosing(dict(zip(nest.variables, passed, strict=True))):  # type: ignore[arg-type]
        if plan.team > 1:
            _Team(memory, thread).emit(workgroup)
            return
        first, count = workgroup * LOOP_THREADS + thread, live(math.prod(plan.outer))
        for number in loop(first, count, LOOP_THREADS * LOOP_WORKGROUPS):
            *others, last = live_point(axes_of(plan.outer), number).values()
            start = [*others, last * plan.width]
            _compute(nest, [_ThreadElement(memory, start, lane) for lane in range(plan.width)])


def _compute(nest: LoopNest, lanes: list[_ThreadElement]) -> None:
    if nest.statistics:
        here, (extent,) = lanes[0], inner_extents(nest, lanes[0])

        def reduce(reducer: Reducer) -> Value:
            return reducer.over(
                [extent], reducer.empty(), lambda at: reducer.terms([here.further(*at)])
            )[0]

        _normalise(
            nest, row_statistics(nest, here, reduce), map(here.further, loop(0, extent.terms))
        )
        return
    if nest.sweep:
        emit_sweep(nest, lambda position: [lanes[0].further(position)])
        return
    totals: list[Any] = [()] * len(lanes)
    if nest.reduction:
        reducer = Reducer(nest.reduction, lanes[0].arithmetic)
        reduced = reducer.over(
            inner_extents(nest, lanes[0]),
            reducer.empty() * len(lanes),
            lambda at: reducer.terms([here.further(*at) for here in lanes]),
        )
        totals = [total[-1:] for total in reducer.apart(reduced)]
    pairs = zip(lanes, totals, strict=True)
    values = [here.result(nest.out, nest.expression, total) for here, total in pairs]
    lanes[0].store(nest.out, gpu.joined(values))


def _normalise(nest: LoopNest, known: list[Value], elements: Iterable[_ThreadElement]) -> None:
    for element in elements:
        element.store(nest.out, element.result(nest.out, nest.expression, known))


class _Team:
    """The threads that share one result. Each member takes every `team`-th term."""

    def __init__(self, memory: _Memory, thread: Value) -> None:
        plan = self._plan = memory.plan
        self._memory, self._thread, self._teams = memory, thread, LOOP_THREADS // plan.team
        types = map(value_type, total_dtypes(plan.nest))
        self._shared = [gpu.shared_memory(LOOP_THREADS, element) for element in types]
        is_adjacent = plan.is_team_adjacent
        high, low = divmod(thread, plan.team if is_adjacent else self._teams)
        self._row: Value = high if is_adjacent else low
        self._member: Value = low if is_adjacent else high
        self._gap = 1 if is_adjacent else self._teams

    def emit(self, workgroup: Value) -> None:
        nest, teams = self._plan.nest, self._teams
        count = live(math.prod(nest.outer))
        # All threads must reach each barrier, so a team past the last result computes that again.
        for first in loop(workgroup * teams, count, teams * LOOP_WORKGROUPS):
            point = live_point(axes_of(nest.outer), minimum(first + self._row, count - 1))
            here, is_live = (
                _ThreadElement(self._memory, [*point.values()]),
                first + self._row < count,
            )
            if nest.reduction:
                total = self._reduced(here, Reducer(nest.reduction, here.arithmetic))
                with when(equal(self._member, 0) & is_live):
                    here.store(nest.out, here.result(nest.out, nest.expression, [total]))
            else:
                known = row_statistics(nest, here, functools.partial(self._reduced, here))
                with when(is_live):
                    turns = loop(0, self._extents(here)[-1].terms)
                    _normalise(nest, known, (self._term(here, turn) for turn in turns))

    def _extents(self, here: _ThreadElement) -> list[Extent]:
        """Return the extents of this member's terms."""
        *extents, (length, most) = inner_extents(self._plan.nest, here)
        team, place = self._plan.team, gpu.as_index(self._member)
        return [*extents, Extent((length + (team - 1) - place) // team, ceil_div(most, team))]

    def _term(self, here: _ThreadElement, *at: Index) -> _ThreadElement:
        return here.further(*at[:-1], at[-1] * self._plan.team + gpu.as_index(self._member))

    def _reduced(self, here: _ThreadElement, reducer: Reducer) -> Value:
        """Add the members' totals up in a fixed order, and give every member the result."""
        thread, members = self._thread, self._plan.team
        totals = reducer.over(
            self._extents(here), reducer.empty(), lambda at: reducer.terms([self._term(here, *at)])
        )
        shared = self._shared
        if self._plan.nest.statistics:
            shared = [memref for memref in shared if memref.type.element_type == totals[0].type]

        def share(totals: Totals) -> None:
            for memref, total in zip(shared, totals, strict=True):
                gpu.store(total, memref, thread)

        share(totals)
        while members > 1:
            radix = min(members, _RADIX)
            members //= radix
            gpu.barrier()
            with when(self._member < members):
                places = (thread + n * members * self._gap for n in range(radix))
                parts = ([gpu.load(memref, at) for memref in shared] for at in places)
                share(functools.reduce(reducer.add, parts))
        gpu.barrier()
        result = gpu.load(shared[-1], thread - self._member * self._gap)
        gpu.barrier()
        return result
