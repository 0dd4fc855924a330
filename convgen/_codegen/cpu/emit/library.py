"""The C functions of a shared library: `open`, `run`, `error` and `close`, around the entry point.

`_program/c_interface.py` says what callers see of them.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from iree.compiler import ir

from convgen._codegen.cpu.emit import cpuid, entry
from convgen._codegen.cpu.emit.amx import ask_for_amx
from convgen._codegen.cpu.emit.executable import StepCode, function_address
from convgen._codegen.cpu.emit.interpreter import symbol_address
from convgen._codegen.cpu.emit.libc import (
    ADDRESSES,
    SHARED,
    SYMBOLS,
    WEIGHTS_SYMBOL,
    address_of,
    libc,
    usable_cores,
)
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.ir.build import attribute
from convgen._codegen.ir.control import branch, loop, when
from convgen._codegen.ir.functions import APART, call, function
from convgen._codegen.ir.value import (
    Condition,
    Index,
    Value,
    equal,
    index,
    maximum,
    minimum,
    select,
    unequal,
)
from convgen._problem import TensorSpec
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Formula, size_at
from convgen._program.c_interface import FUNCTIONS, TENSOR_WORDS, Status, messages, own_messages
from convgen._program.header import ALIGNMENT, Header, stored_bytes, stored_shape
from convgen._program.job import (
    ARENA_TOO_SMALL,
    MAILBOX_BYTES,
    MAX_THREADS,
    CallRecord,
    Mailbox,
    State,
    Table,
)
from convgen._program.table import WORD_BYTES
from convgen._support.integers import round_up

# The bits of a word that hold a C `int`. The others may hold anything.
_INT = 2**32 - 1


class _Shared(IntEnum):
    """The words that all handles of a process share. They start as zeros."""

    HANDLES = 0
    PACKED = 1  # a block: its address and its size
    MUTEX = 3
    END = 16


class _Handle(IntEnum):
    """A handle's words. After them come its outputs' blocks, its record, and its workers'."""

    VARIANT = 0
    THREADS = 1
    CALLS = 2
    RANDOM_KEY = 3  # three u32s, in two words
    ARENA = 5  # a block
    OUTPUTS = 7  # two blocks for each, in turns, so that a run may read the last one's outputs


def staged(architecture: str, headers: Sequence[Header], name: str) -> str:
    """Return the entry point with a library's functions. There is a header for each kind of CPU."""
    return entry.staged(architecture, _Library(architecture, headers, name).define)


def _call(name: str, *arguments: Index) -> Value:
    return call(name, *map(index, arguments), results=[ir.IndexType.get()])[0]


class _Outcome:
    """A function's status, which the first failure sets."""

    def __init__(self) -> None:
        self.word = Word(Buffer.on_stack(1, ir.IndexType.get()).address)
        self.word.set(0)

    def note(self, status: Index) -> None:
        self.word.set(select(equal(self.word.get(), 0), index(status), self.word.get()))

    def require(self, holds: Condition, otherwise: Status) -> None:
        self.note(select(holds, 0, otherwise.value))

    def if_ok(self) -> Any:
        return when(equal(self.word.get(), 0))


@contextmanager
def _defining(name: str, count: int) -> Iterator[tuple[_Outcome, list[Value]]]:
    """Open a function of so many words, which returns its outcome's word."""
    result: list[Value] = []
    with function(name, *[ir.IndexType.get()] * count, results=result, **APART) as arguments:
        yield (outcome := _Outcome()), arguments
        result.append(outcome.word.get())


class _Library:
    def __init__(self, architecture: str, headers: Sequence[Header], name: str) -> None:
        self._architecture, self._headers, self._name = architecture, headers, name
        self._blocks = range(_Handle.ARENA, _Handle.OUTPUTS + 4 * len(headers[0].outputs), 2)
        self._record_start = round_up(self._blocks.stop * WORD_BYTES, ALIGNMENT)
        self._mailboxes_start = self._record_start + headers[0].call_bytes

    def define(self, module: Any, code: StepCode) -> None:
        entry.declare_symbol(ADDRESSES)
        self._define_grow()
        self._define_leg()
        self._define_destroy()
        self._define_open(module)
        self._define_run()
        self._define_error()
        self._define_close()
        code.functions += [f"library_{name}" for name in FUNCTIONS]
        lines = [line.value for line in module.attributes["llvm.module_asm"]]
        module.attributes["llvm.module_asm"] = attribute([*lines, *self._assembly()])

    def _assembly(self) -> Iterator[str]:
        """Export the functions, and lay out the table of addresses and what it points at."""
        for name in FUNCTIONS:
            symbol = f"{self._name}_{name}"
            yield from (f".globl {symbol}", f".type {symbol}, STT_FUNC")
            yield f".set {symbol}, library_{name}"
        texts = messages(self._headers)
        yield from ('.pushsection .data.rel.ro,"aw"', ".balign 8", f"{ADDRESSES}:")
        yield from (f".quad {symbol}" for symbol in SYMBOLS)
        yield from (f".quad .Lmessage{number}" for number in range(len(texts)))
        for number, text in enumerate(texts):
            yield f".Lmessage{number}: .byte {', '.join(map(str, [*text.encode(), 0]))}"
        yield from (".popsection", f".local {SHARED}")
        yield f".comm {SHARED}, {_Shared.END * WORD_BYTES}, {WORD_BYTES}"

    def _record(self, handle: Word) -> Word:
        return Word(handle.address + self._record_start)

    def _mailbox(self, handle: Word, worker: Index) -> Word:
        """Return a worker's mailbox. Its thread's ID lies in the word before the semaphore."""
        return Word(handle.address + self._mailboxes_start + worker * MAILBOX_BYTES)

    def _variants(self, handle: Word) -> Iterator[tuple[int, Header]]:
        for number, header in enumerate(self._headers):
            with when(equal((handle + _Handle.VARIANT).get(), number)):
                yield number, header

    def _define_grow(self) -> None:
        """Define `grow(block, bytes, keeps)`, after which a block has at least so many bytes."""
        with _defining("grow", 3) as (outcome, (address, wanted, keeps)):
            block, nbytes = Word(address), (wanted // ALIGNMENT + 1) * ALIGNMENT
            with when((block + 1).get() < nbytes):
                new = libc("aligned_alloc", ALIGNMENT, nbytes)
                outcome.require(unequal(new, 0), Status.OUT_OF_MEMORY)
                with outcome.if_ok():
                    with when(unequal(keeps, 0)):
                        libc("bcopy", block.get(), new, (block + 1).get())
                    libc("free", block.get())
                    block.set(new)
                    (block + 1).set(nbytes)

    def _define_leg(self) -> None:
        """Define `leg(handle, table, first, end)`, which makes room for some steps and runs them.

        It returns the entry point's status, or `ARENA_TOO_SMALL` if there is no memory.
        """
        with _defining("leg", 4) as (outcome, (address, table, first, end)):
            record, arena = self._record(handle := Word(address)), handle + _Handle.ARENA

            def run() -> list[Value]:
                words = {
                    CallRecord.TABLE: table,
                    CallRecord.FIRST_STEP: first,
                    CallRecord.END_STEP: end,
                    CallRecord.THREADS: (handle + _Handle.THREADS).get(),
                    CallRecord.MAILBOXES: self._mailbox(handle, 0).address,
                    CallRecord.WEIGHTS: address_of(WEIGHTS_SYMBOL),
                    CallRecord.PACKED: (Word(address_of(SHARED)) + _Shared.PACKED).get(),
                    CallRecord.ARENA: arena.get(),
                    CallRecord.ARENA_BYTES: (arena + 1).get(),
                }
                for word, value in words.items():
                    (record + word).set(value)
                return [_call("run", record.address)]

            def with_more_room() -> list[Value]:
                grown = _call("grow", arena.address, (record + CallRecord.ARENA_BYTES).get(), first)
                return branch(equal(grown, 0), run, lambda: [index(ARENA_TOO_SMALL)])

            (status,) = run()
            outcome.note(*branch(equal(status, ARENA_TOO_SMALL), with_more_room, lambda: [status]))

    def _define_destroy(self) -> None:
        with _defining("destroy", 1) as (_, (address,)):
            handle = Word(address)
            for worker in loop(0, (handle + _Handle.THREADS).get() - 1):
                mailbox = self._mailbox(handle, worker)
                (mailbox + Mailbox.STATE).exchange(State.SHUT_DOWN)
                libc("sem_post", (mailbox + Mailbox.SEMAPHORE).address)
                libc("pthread_join", (mailbox + (Mailbox.SEMAPHORE - 1)).get(), 0)
                libc("sem_destroy", (mailbox + Mailbox.SEMAPHORE).address)
            for block in self._blocks:
                libc("free", (handle + block).get())
            libc("free", address)

    def _define_open(self, module: Any) -> None:
        with _defining("library_open", 2) as (outcome, (result, asked)):
            outcome.require(unequal(result, 0), Status.BAD_ARGUMENT)
            with outcome.if_ok():
                Word(result).set(0)
            outcome.require((asked & _INT) <= MAX_THREADS, Status.BAD_ARGUMENT)
            variant: Any = index(-1)
            missing = cpuid.missing_features(self._architecture)
            for number, header in reversed(list(enumerate(self._headers))):
                variant = select(equal(missing & cpuid.needed_by(header), 0), number, variant)
            outcome.require(variant >= 0, Status.WRONG_CPU)
            (wanted,) = branch(equal(asked & _INT, 0), usable_cores, lambda: [asked & _INT])
            threads = minimum(wanted, max(h.useful_threads or MAX_THREADS for h in self._headers))
            nbytes = (self._mailboxes_start + threads * MAILBOX_BYTES) // ALIGNMENT * ALIGNMENT
            with outcome.if_ok():
                handle = Word(libc("aligned_alloc", ALIGNMENT, nbytes + ALIGNMENT))
                outcome.require(unequal(handle.address, 0), Status.OUT_OF_MEMORY)
                with outcome.if_ok():
                    libc("bzero", handle.address, nbytes + ALIGNMENT)
                    (handle + _Handle.VARIANT).set(variant)
                    self._start_workers(handle, threads, function_address(module, "serve"))
                    self._share_weights(handle, outcome)
                    is_open = equal(outcome.word.get(), 0)
                    Word(result).set(select(is_open, handle.address, 0))
                    with when(unequal(outcome.word.get(), 0)):
                        _call("destroy", handle.address)

    def _start_workers(self, handle: Word, threads: Index, serve: Value) -> None:
        """Start as many as the process may have, up to one less than `threads`."""
        (count := handle + _Handle.THREADS).set(1)
        for worker in loop(0, threads - 1):
            with when(equal(count.get(), worker + 1)):
                mailbox = self._mailbox(handle, worker)
                (mailbox + Mailbox.WAIT).set(address_of("sem_wait"))
                (mailbox + Mailbox.POST).set(address_of("sem_post"))
                libc("sem_init", (mailbox + Mailbox.SEMAPHORE).address, 0, 0)
                thread = (mailbox + (Mailbox.SEMAPHORE - 1)).address
                refused = libc("pthread_create", thread, 0, serve, mailbox.address) & _INT
                count.set(select(equal(refused, 0), worker + 2, worker + 1))

    def _share_weights(self, handle: Word, outcome: _Outcome) -> None:
        """Count the handle. The first one packs the weights for all."""
        with _locked() as shared:
            for number, header in self._variants(handle):
                if header.uses_amx:
                    ask_for_amx()
                with when(header.packing_steps > 0 and equal((shared + _Shared.HANDLES).get(), 0)):
                    packed = (shared + _Shared.PACKED).address
                    outcome.note(_call("grow", packed, header.packed_bytes, 0))
                    with outcome.if_ok():
                        table = number * len(Table) + Table.PACK
                        status = _call("leg", handle.address, table, 0, header.packing_steps)
                        outcome.require(equal(status, 0), Status.OUT_OF_MEMORY)
            with outcome.if_ok():
                (shared + _Shared.HANDLES).fetch_add(1)

    def _define_close(self) -> None:
        with _defining("library_close", 1) as (_, (address,)), when(unequal(address, 0)):
            _call("destroy", address)
            with _locked() as shared, when(equal((shared + _Shared.HANDLES).fetch_add(-1), 1)):
                libc("free", (shared + _Shared.PACKED).get())
                libc("bzero", (shared + _Shared.PACKED).address, 2 * WORD_BYTES)

    def _define_error(self) -> None:
        with _defining("library_error", 1) as (outcome, (status,)):
            number = minimum(status & _INT, len(messages(self._headers)) - 1)
            outcome.note((Word(symbol_address(ADDRESSES)) + len(SYMBOLS) + number).get())

    def _define_run(self) -> None:
        with _defining("library_run", 3) as (outcome, (address, inputs, outputs)):
            header, handle = self._headers[0], Word(address)
            for pointer in address, outputs, *[inputs] * bool(header.users_inputs):
                outcome.require(unequal(pointer, 0), Status.BAD_ARGUMENT)
            with outcome.if_ok():
                self._take_inputs(handle, Word(inputs), outcome)
                for number, _ in self._variants(handle):
                    self._run_steps(handle, number, Word(outputs), outcome)
                with outcome.if_ok():
                    (handle + _Handle.CALLS).fetch_add(1)

    def _take_inputs(self, handle: Word, inputs: Word, outcome: _Outcome) -> None:
        """Read the size variables from the shapes, and check each tensor against them."""
        header, values = self._headers[0], list[Index]()
        for variable in header.variables:
            if variable.input is None or not isinstance(variable.value, Formula):
                values.append(size_at(variable.value, ()))
                continue
            length = (inputs + variable.input * TENSOR_WORDS + 2 + variable.axis).get()
            longest = header.inputs[variable.input].nbytes
            values.append(variable.value.at([minimum(maximum(length, 0), longest)]))
            outcome.require(values[-1] <= variable.most, Status.BAD_SHAPE)
        words: list[Index] = list(values)
        for number, spec in enumerate(header.users_inputs):
            tensor, shape = inputs + number * TENSOR_WORDS, stored_shape(spec)
            outcome.require(equal((tensor + 1).get() & _INT, len(shape)), Status.BAD_SHAPE)
            for axis, size in enumerate(shape):
                is_right = equal((tensor + 2 + axis).get(), size_at(size, values))
                outcome.require(is_right, Status.BAD_SHAPE)
            is_there = unequal(tensor.get(), 0) | equal(
                index(size_at(stored_bytes(spec), values)), 0
            )
            outcome.require(is_there & equal(tensor.get() % _width(spec), 0), Status.BAD_ARGUMENT)
            words.append(tensor.get())
        if header.is_random:
            libc("getrandom", (handle + _Handle.RANDOM_KEY).address, 2 * WORD_BYTES, 0)
            words.append((handle + _Handle.RANDOM_KEY).address)
        for number, word in enumerate(words, CallRecord.VARIABLES):
            (self._record(handle) + number).set(word)

    def _run_steps(self, handle: Word, variant: int, outputs: Word, outcome: _Outcome) -> None:
        """Run up to each step that sets a size. An output gets memory once its size is known."""
        header, variables = self._headers[variant], self._record(handle) + CallRecord.VARIABLES
        cuts = [0, *(step + 1 for step in sorted(header.data_sizes)), len(header.steps)]
        before = len(Status) + sum(len(own_messages(h)) for h in self._headers[:variant])

        def leg(first: int, end: int) -> None:
            with outcome.if_ok():
                status = _call("leg", handle.address, variant * len(Table), first, end)
                outcome.require(unequal(status, ARENA_TOO_SMALL), Status.OUT_OF_MEMORY)
                outcome.require(status <= len(own_messages(header)), Status.BAD_SHAPE)
                outcome.note(select(equal(status, 0), 0, before + status - 1))

        for first, end in itertools.pairwise(cuts):
            for number, variable in enumerate(header.variables):
                if variable.input is None and variable.step is None:  # It counts a region's rounds.
                    (variables + number).set(size_at(variable.value, ()))
            leg(first, first)  # which only checks the sizes
            values = [(variables + number).get() for number in range(len(header.variables))]
            for number, spec in enumerate(header.outputs):
                if header.known_from(*spec._sizes) == first:
                    block = handle + _Handle.OUTPUTS + 4 * number
                    block += (handle + _Handle.CALLS).get() % 2 * 2
                    with outcome.if_ok():
                        nbytes = size_at(stored_bytes(spec), values)
                        outcome.note(_call("grow", block.address, nbytes, 0))
                        (variables + len(values) + len(header.inputs) + number).set(block.get())
                        shape = [size_at(size, values) for size in stored_shape(spec)]
                        for place, word in enumerate([block.get(), len(shape), *shape]):
                            (outputs + number * TENSOR_WORDS + place).set(word)
            leg(first, end)


@contextmanager
def _locked() -> Iterator[Word]:
    shared = Word(address_of(SHARED))
    libc("pthread_mutex_lock", (shared + _Shared.MUTEX).address)
    yield shared
    libc("pthread_mutex_unlock", (shared + _Shared.MUTEX).address)


def _width(spec: TensorSpec) -> int:
    return 1 if spec.flat else itemsize(spec.dtype)
