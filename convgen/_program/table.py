"""Assembles a CPU program into the table that its native entry point interprets.

The entry point is compiled once for each architecture, so a network's steps cost no code of their
own. It uses the call's record as a file of registers: first the `CallRecord`, the size variables
and the ports' addresses, then the `Register`s, then one for each instruction. An operand is two
words, a register and a number, and stands for their sum. A table is a row of 64-bit words:

- the head, whose words `Head` names
- the tasks of regions: the words that `TaskHead` names, each round's instructions, and its steps
- the instructions, which check the sizes and lay out the arena: an `Op`, a target and two operands
- for each step, its offset in the table
- the steps: the code's index, the first and the end round, a count, and that many job operands
"""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from convgen._problem.formula import Size, size_at
from convgen._program.dispatch import Place
from convgen._program.header import ALIGNMENT
from convgen._program.job import ARENA_TOO_SMALL, JOB_WORDS, CallRecord, Job, Table
from convgen._program.steps import NativeCall, NativeRegion, NativeTask, Program
from convgen._support.integers import round_up

WORD_BYTES = 8
# The words of one instruction, and those before a step's operands.
INSTRUCTION_WORDS, STEP_WORDS = 6, 4
# An entry in the linker's table of code: the addresses of `count_items` and of `run_item`.
CODE_WORDS = 2
# The index in that table of the entry point's own code for a region, which comes before all others.
REGION_CODE = -1


class Head(IntEnum):
    FIRST_REGISTER = 0  # the index in the record of the first `Register`
    INSTRUCTIONS = 1  # their offset
    INSTRUCTION_COUNT = 2
    STEP_INDEX = 3  # its offset


class TaskHead(IntEnum):
    VARIABLE = 0  # the register that counts the rounds
    ROUNDS = 1  # an operand
    CONDITION = 3  # an operand: the address of a word that must not be 0 for a round to start
    INSTRUCTION_COUNT = 5
    STEP_COUNT = 6
    INSTRUCTIONS = 7


class RegionJob(IntEnum):
    """The words of a region's job, after those that every job has."""

    RECORD = Job.EXTENT  # the address of the call's record
    TASK_COUNT = Job.BUFFERS
    TASKS = Job.BUFFERS + 1  # the offset of each in the table


class Op(IntEnum):
    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2  # of numbers that are not negative
    MAXIMUM = 3
    REQUIRE = 4  # if the first operand is negative, the second is the status, unless one is set


class Register(IntEnum):
    """The registers after the ports. The entry point sets the first three, a table the others."""

    ZERO = 0
    RECORD = 1  # the address of the record itself
    CODE = 2  # the address of the linker's table of code
    NEEDED_BYTES = 3
    COUNTERS = 4
    STAGES = 5
    SCRATCH_BYTES = 6


def assemble(programs: Sequence[Program]) -> tuple[bytes, int]:
    """Return the tables of the programs for some CPUs, and the size of a call's record in bytes.

    The tables come after an index of their offsets, in words, which has every `Table` for each
    program. The table of code must have the programs' entries in the same order.
    """
    bases = itertools.accumulate((program.code_count for program in programs), initial=0)
    assemblers = [
        _Assembler(variant, base)
        for program, base in zip(programs, bases, strict=False)
        for variant in (program, *program.variants, *[replace(program, calls=())] * 2)[: len(Table)]
    ]
    tables = [assembler.table() for assembler in assemblers]
    offsets = itertools.accumulate(map(len, tables[:-1]), initial=len(tables))
    registers = max(assembler.registers for assembler in assemblers)
    words = array("q", itertools.chain(offsets, *tables))
    return words.tobytes(), round_up(registers * WORD_BYTES, ALIGNMENT)


@dataclass(frozen=True)
class _Operand:
    """A register plus a number. Arithmetic on it adds instructions to the table."""

    assembler: _Assembler
    register: int
    number: int = 0

    def __add__(self, other: _Number) -> _Number:
        if isinstance(other, int):
            return replace(self, number=self.number + other)
        bases = replace(self, number=0), replace(other, number=0)
        return self.assembler.compute(Op.ADD, *bases) + (self.number + other.number)

    def __mul__(self, other: _Number) -> _Number:
        if other in (0, 1):
            return self if other else 0
        return self.assembler.compute(Op.MULTIPLY, self, other)

    def __floordiv__(self, other: _Number) -> _Number:
        return self.assembler.compute(Op.DIVIDE, self, other)

    __radd__, __rmul__ = __add__, __mul__


_Number = _Operand | int


class _Assembler:
    """The writer of one program's table."""

    def __init__(self, program: Program, first_code: int) -> None:
        self._program, self._first_code, header = program, first_code, program.header
        self._first_port = CallRecord.VARIABLES + len(header.variables)
        self._first_register = self._first_port + len(header.ports)
        self.registers = self._first_register + len(Register)
        self._values = [_Operand(self, n) for n in range(CallRecord.VARIABLES, self._first_port)]
        self._instructions: list[int] = []
        self._tasks: list[int] = []
        self._known: dict[tuple[Op, _Number, _Number], _Operand] = {}
        self._layout = header.arena(self._values, _Operand(self, CallRecord.THREADS), self._maximum)

    def table(self) -> list[int]:
        header, layout = self._program.header, self._layout
        # A status above the faults' says which of these conditions on the sizes has failed.
        conditions = [self._condition(size) for size, _ in header.requirements]
        for value, variable in zip(self._values, header.variables, strict=True):
            conditions += [value, value * -1 + variable.most]
        for status, condition in enumerate(conditions, len(header.faults) + 1):
            self._emit(Op.REQUIRE, 0, condition, status)
        spare = _Operand(self, CallRecord.ARENA_BYTES) + layout.end * -1
        self._emit(Op.REQUIRE, 0, spare, ARENA_TOO_SMALL)
        arena = _Operand(self, CallRecord.ARENA)
        for register, value in {
            Register.NEEDED_BYTES: layout.end,
            Register.COUNTERS: arena + layout.counters,
            Register.STAGES: arena + layout.stages,
            Register.SCRATCH_BYTES: header.scratch_bytes,
        }.items():
            self._emit(Op.ADD, self._first_register + register, value, 0)
        steps = list(map(self._step, self._program.calls))
        start = len(Head) + len(self._tasks)
        index = start + len(self._instructions)
        offsets = list(itertools.accumulate(map(len, steps), initial=index + len(steps)))[:-1]
        head = self._first_register, start, len(self._instructions) // INSTRUCTION_WORDS, index
        return list(itertools.chain(head, self._tasks, self._instructions, offsets, *steps))

    def _condition(self, size: Size) -> _Number:
        """Return a required size, or a number that is not negative while it is still unknown."""
        value: _Number = size_at(size, self._values)
        if known_from := self._program.header.known_from(size):
            return self._maximum(
                value, _Operand(self, CallRecord.FIRST_STEP) * -1 + known_from + -1
            )
        return value

    def compute(self, op: Op, first: _Number, second: _Number) -> _Operand:
        """Return the register that holds the result, which is computed once however often asked."""
        if (key := (op, first, second)) not in self._known:
            self._emit(op, self.registers, first, second)
            self._known[key] = _Operand(self, self.registers)
            self.registers += 1
        return self._known[key]

    def _maximum(self, first: _Number, second: _Number) -> _Number:
        if isinstance(first, int) and isinstance(second, int):
            return max(first, second)
        return self.compute(Op.MAXIMUM, first, second)

    def _emit(self, op: Op, target: int, *operands: _Number) -> None:
        self._instructions += [op, target, *self._words(operands)]

    def _words(self, operands: Sequence[_Number]) -> list[int]:
        zero = self._first_register + Register.ZERO
        pairs = ((zero, x) if isinstance(x, int) else (x.register, x.number) for x in operands)
        return list(itertools.chain(*pairs))

    def _step(self, call: Any) -> list[int]:
        if isinstance(call, NativeRegion):
            tasks = list(map(self._task, call.tasks))
            call = NativeCall(REGION_CODE, (0, 1), (Place("record"), len(tasks), *tasks))
        assert Job.EXTENT + len(call.words) <= JOB_WORDS
        operands = list(map(self._operand, call.words))
        return [
            call.code + self._first_code * (call.code != REGION_CODE),
            *call.rounds,
            len(operands),
            *self._words(operands),
        ]

    def _task(self, task: NativeTask) -> int:
        """Add a task, and return its offset. What its operands need is computed in each round."""
        rounds, outer = self._operand(task.rounds), (self._instructions, self._known)
        # The outer registers that depend on this task's variable hold what its first value gave.
        self._instructions, self._known = [], {}
        always = Place("record", offset=CallRecord.THREADS * WORD_BYTES)
        operands = self._words([rounds, self._operand(task.condition or always)])
        steps = list(map(self._step, task.calls))
        counts = len(self._instructions) // INSTRUCTION_WORDS, len(steps)
        words = CallRecord.VARIABLES + task.variable, *operands, *counts, *self._instructions
        self._instructions, self._known = outer
        offset = len(Head) + len(self._tasks)
        self._tasks += itertools.chain(words, *steps)
        return offset

    def _operand(self, word: Place | Size | None) -> _Number:
        if isinstance(word, Place):
            address: _Number = self._start(word) + size_at(word.offset, self._values)
            return address
        value: _Number = size_at(word or 0, self._values)
        return value

    def _start(self, place: Place) -> _Number:
        """Return the address that a place's offset counts from."""
        record = _Operand(self, self._first_register + Register.RECORD)
        match place.area:
            case "port":
                return _Operand(self, self._first_port + place.number)
            case "slot":
                slot: _Number = self._layout.slots[place.number]
                return _Operand(self, CallRecord.ARENA) + slot
            case "weights":
                return _Operand(self, CallRecord.WEIGHTS)
            case "packed":
                return _Operand(self, CallRecord.PACKED)
            case "record":
                return record + 0
            case "status":
                return record + CallRecord.STATUS * WORD_BYTES
            case "variables":
                return record + CallRecord.VARIABLES * WORD_BYTES
        code = _Operand(self, self._first_register + Register.CODE)
        return code + (self._first_code + place.number) * CODE_WORDS * WORD_BYTES
