"""The host function that runs a range of a program's steps through IREE's HAL."""

from collections.abc import Sequence
from typing import Any

from convgen._codegen.cpu.emit.entry import EXECUTABLE
from convgen._link.hal import BUFFER, NOT_INLINED, VIEW, Commands, HostIndex, HostWriter, Range
from convgen._problem.formula import Size, size_at
from convgen._program.dispatch import MAP_BYTES, TENSOR_MAPS, Dispatch, Place
from convgen._program.header import STATUS_BYTES
from convgen._program.job import CallRecord
from convgen._program.steps import Program
from convgen._program.table import WORD_BYTES

# IREE may hand a worker several workgroups, so there are so many for each. The first to come walk.
_WORKGROUPS_PER_THREAD = 2


def executable_name(module: int | None, function: str) -> str:
    return f"module{module}_{function}"


def write_run(w: HostWriter, program: Program, prefix: str, symbol: str, table: int) -> None:
    """Write the function that `header.RUN` describes, which on a CPU runs this table.

    `prefix` starts the symbols of the program's executables and weights.
    """
    header = program.header
    numbers = ["%first", "%end", "%threads", *(f"%size{n}" for n in range(len(header.variables)))]
    views = ["%workspace", *(f"%port{n}" for n in range(len(header.ports)))]
    views += ["%tensor_maps"] * bool(header.maps_of_main)
    arguments = [f"{name}: index" for name in numbers] + [f"{name}: {VIEW}" for name in views]
    kind = "private" if symbol.startswith("__") else "public"
    with w.block(f"util.func {kind} @{symbol}({', '.join(arguments)}) -> index {NOT_INLINED}"):
        _StepWriter(w, program, prefix, [HostIndex(w, n) for n in numbers], views).write(table)


class _StepWriter:
    """The body of that function."""

    def __init__(
        self,
        w: HostWriter,
        program: Program,
        prefix: str,
        numbers: Sequence[HostIndex],
        views: Sequence[str],
    ) -> None:
        self._w, self._calls, self._header, self._prefix = w, program.calls, program.header, prefix
        self._first, self._end, self._threads, *self._values = numbers
        self._layout = self._header.arena(self._values, self._threads, w.maximum)
        self._workspace, *buffers = map(w.buffer_of, views)
        # No device binds an empty buffer. Nothing reads what stands in for one.
        self._ports = [
            w.call("__unless_empty", [(b, BUFFER), (self._workspace, BUFFER)], BUFFER)
            for b in buffers
        ]

    def write(self, table: int) -> None:
        w, header = self._w, self._header
        if header.target.kind == "cpu":
            self._walk(table)
        else:
            self._dispatches()
        status = w.index(0)
        if header.faults:
            word = w.call("__first_word", [(self._workspace, BUFFER)], "i32")
            status = w.pure(f"arith.index_castui {word} : i32 to index")
        w.add(f"util.return {status} : index")

    def _size(self, size: Size) -> Any:
        return size_at(size, self._values)

    def _range(self, place: Place) -> Range:
        offset, length = self._size(place.offset), self._size(place.nbytes)
        if place.area == "slot":
            start = self._header.call_bytes + self._layout.slots[place.number]
            return Range(self._workspace, start + offset, length)
        if place.area == "port":
            return Range(self._ports[place.number], offset, length)
        if place.area == TENSOR_MAPS:  # A function finds its own maps among all of them.
            return Range(self._ports[-1], 0, len(self._header.maps_of_main) * MAP_BYTES)
        if place.area == "status":
            return Range(self._workspace, offset, length)
        return Range(self._w.load(self._prefix + place.area, BUFFER), offset, length)

    def _walk(self, table: int) -> None:
        """Fill in the call's record, and dispatch the two halves of the native entry point."""
        w, header, executable = self._w, self._header, self._prefix + EXECUTABLE
        record = Range(self._workspace, 0, header.call_bytes)
        numbers = {
            CallRecord.TABLE: table,
            CallRecord.FIRST_STEP: self._first,
            CallRecord.END_STEP: self._end,
            CallRecord.THREADS: self._threads,
            CallRecord.ARENA_BYTES: self._layout.end,
        } | dict(enumerate(self._values, CallRecord.VARIABLES))
        first_port = CallRecord.VARIABLES + len(self._values)
        buffers = {word: Range(port, 0, 1) for word, port in enumerate(self._ports, first_port)}
        buffers[CallRecord.ARENA] = Range(self._workspace, header.call_bytes, 1)
        if header.weights_bytes:
            buffers[CallRecord.WEIGHTS] = self._range(Place("weights", nbytes=1))
        if header.packed_bytes:
            buffers[CallRecord.PACKED] = self._range(Place("packed", nbytes=1))
        words = w.words([numbers.get(word, 0) for word in range(first_port)])
        with w.commands() as commands:
            commands.update(words, Range(self._workspace, 0, first_port * WORD_BYTES))
            for word, buffer in buffers.items():
                arguments = (1, 1, 1), [int(word)], [record, buffer]
                commands.dispatch(executable, "note_address", *arguments, waits=False)
            commands.barrier()
            commands.dispatch(executable, "dispatch_prepare", (1, 1, 1), (), [record])
            grid = self._threads * _WORKGROUPS_PER_THREAD, 1, 1
            commands.dispatch(executable, "dispatch_walk", grid, (), [record])

    def _dispatches(self) -> None:
        w = self._w
        if self._header.faults:
            with w.commands() as commands:
                commands.clear(self._range(Place("status", nbytes=STATUS_BYTES)))
        with w.commands() as commands:
            for number, launches in enumerate(self._calls):
                ends = w.test("sle", self._first, number), w.test("sgt", self._end, number)
                with w.block(f"scf.if {w.pure(f'arith.andi {ends[0]}, {ends[1]} : i1')}"):
                    self._launches(commands, launches)

    def _launches(self, commands: Commands, launches: Any) -> None:
        w = self._w
        for launch in launches:
            if isinstance(launch, Dispatch):
                self._dispatch(commands, launch)
                continue
            first, end, step = map(w.index, (0, self._size(launch.rounds), 1))
            self._values[launch.variable] = round_ = HostIndex(w, f"%round{launch.variable}")
            with w.block(f"scf.for {round_} = {first} to {end} step {step}"):
                self._launches(commands, launch.body)

    def _dispatch(self, commands: Commands, dispatch: Dispatch) -> None:
        w, (function, places, extents, sides, *_) = self._w, dispatch
        grid = [w.minimum(w.maximum(self._size(side), 1), most) for side, most in sides]
        bindings = [r._replace(length=w.maximum(r.length, 1)) for r in map(self._range, places)]
        executable = self._prefix + executable_name(dispatch.kernel, function)
        commands.dispatch(executable, function, grid, list(map(self._size, extents)), bindings)
