"""The native entry point of every CPU program, which interprets the program's table of steps.

`run(record)` checks the sizes, lays out the arena, runs the steps on a team of threads and returns
the status. convgen's runtime calls it by address, with its own workers or an OpenMP runtime's.
Plain IREE reaches its two halves, `prepare` and `walk`, through exports. It is compiled once, for
an architecture's oldest CPU. `_program/table.py` has the format of a table.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from iree.compiler import ir

from convgen._codegen.cpu.emit import cpuid, threads
from convgen._codegen.cpu.emit.amx import ask_for_amx
from convgen._codegen.cpu.emit.executable import (
    CODE_SECTION,
    MEMORY,
    StepCode,
    call_address,
    function_address,
    list_in_code_section,
    run_alone,
)
from convgen._codegen.cpu.emit.interpreter import (
    TABLES_SYMBOL,
    TableReader,
    define_region,
    new_job,
    symbol_address,
)
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.ir import executable as host
from convgen._codegen.ir.build import create, integer_type, new_module, text
from convgen._codegen.ir.control import branch, when
from convgen._codegen.ir.functions import APART, call, declare, function
from convgen._codegen.ir.value import Value, equal, select, unequal
from convgen._codegen.mlir.schedule import add_schedule
from convgen._program.job import ARENA_TOO_SMALL, CallRecord, Job
from convgen._program.table import CODE_WORDS, REGION_CODE, Head, Register

EXECUTABLE = "entry"
# The export `open` writes these words: the addresses of `run` and of `serve`, and a bit
# for each of `cpuid.FEATURES` that this CPU lacks.
OPENED_RUN, OPENED_SERVE, OPENED_MISSING = range(3)

_ONCE = (1, 1, 1)
# It takes a constant that says whether the program uses AMX.
_OPEN = host.Export(EXECUTABLE, "open", 0, 1, _ONCE, dynamic=1)
# It writes the address of its second buffer to the word of the record that its constant names.
_NOTE_ADDRESS = host.Export(EXECUTABLE, "note_address", 0, 2, _ONCE, dynamic=1)
_HALVES = [host.Export(EXECUTABLE, f"dispatch_{half}", 0, 1, _ONCE) for half in ("prepare", "walk")]


def staged(architecture: str, more: Callable[[Any, StepCode], None] | None = None) -> str:
    """`more` may define further functions, and add those that must be kept to the code's."""
    with new_module() as module:
        with host.executable(_OPEN, _NOTE_ADDRESS, *_HALVES):
            inner = ir.InsertionPoint.current.block.owner
            for symbol in TABLES_SYMBOL, f"__start_{CODE_SECTION}":
                declare_symbol(symbol)
            define_region(code := StepCode())
            list_in_code_section(inner, code.functions)
            _define_prepare()
            _define_walk()
            _define_run(inner)
            threads.define_serve()
            if more:
                more(inner, code)
            _define_exports(inner, architecture, code)
            declare([MEMORY, f"dialects/{architecture}"])
        add_schedule("cpu", lambda _: None)
        return text(module, to_read=True)


@contextmanager
def _on_record(name: str, results: Any = ()) -> Iterator[TableReader]:
    """Open a function whose argument is the address of a call's record."""
    with function(name, ir.IndexType.get(), results=results, **APART) as (address,):
        yield TableReader.of(address)


def _define_prepare() -> None:
    """Define `prepare`, which runs the table's instructions and clears the threads' counters."""
    with _on_record("prepare") as machine:
        record, status = machine.record, machine.record + CallRecord.STATUS
        machine.register(Register.ZERO).set(0)
        machine.register(Register.RECORD).set(record.address)
        code = Word(symbol_address(f"__start_{CODE_SECTION}")) + CODE_WORDS * -REGION_CODE
        machine.register(Register.CODE).set(code.address)
        instructions = machine.table + machine.head(Head.INSTRUCTIONS)
        machine.execute(instructions, machine.head(Head.INSTRUCTION_COUNT))
        with when(equal(status.get(), ARENA_TOO_SMALL)):
            (record + CallRecord.ARENA_BYTES).set(machine.register(Register.NEEDED_BYTES).get())
        with when(equal(status.get(), 0)):
            Word(machine.register(Register.COUNTERS).get()).set(0)  # the threads that have arrived
            with when((team := machine.field(CallRecord.THREADS)) > 1):
                for step, counters in machine.steps():
                    threads.clear_counters(counters, team, (step + 2).get())


def _define_walk() -> None:
    """Define `walk`, in which a thread joins each step in turn. Any thread may come at any time."""
    with _on_record("walk") as machine, when(equal(machine.field(CallRecord.STATUS), 0)):
        team = machine.field(CallRecord.THREADS)
        me = Word(machine.register(Register.COUNTERS).get()).fetch_add(1)
        with when(me < team):
            (callers_mode,) = call("float_mode", results=[integer_type(64)])
            call("set_float_mode", *call("kernel_float_mode", results=[integer_type(64)]))
            stages, stride = (
                machine.register(r).get() for r in (Register.STAGES, Register.SCRATCH_BYTES)
            )
            job = new_job(team, stages + me * stride)
            for step, counters in machine.steps():
                (job + Job.COUNTERS).set(counters.address)
                _join(machine, step, job, me)
            call("set_float_mode", callers_mode)


def _join(machine: TableReader, step: Word, job: Word, me: Value) -> None:
    """Fill in this thread's job for a step, and run the thread's share of it."""
    code, first, end = machine.fill(job, step)
    branch(
        (job + Job.THREADS).get() > 1,
        lambda: threads.share_items(code, job, me),
        lambda: run_alone(code, job, (job + Job.SCRATCH).get(), first, end),
    )


def _define_run(module: Any) -> None:
    status: list[Value] = []
    with _on_record("run", status) as machine:
        record, walk = machine.record.address, function_address(module, "walk")
        (machine.record + CallRecord.STATUS).set(0)
        call("prepare", record)
        team, parallel = machine.field(CallRecord.THREADS), machine.field(CallRecord.PARALLEL)

        def on_openmp() -> None:
            call_address(parallel, walk, record, team)

        def on_own_team() -> None:
            mailboxes = machine.field(CallRecord.MAILBOXES)
            threads.launch(walk, record, mailboxes, select(unequal(mailboxes, 0), team, 1))

        with when(equal(machine.field(CallRecord.STATUS), 0)):
            branch(unequal(parallel, 0), on_openmp, on_own_team)
        status.append(machine.field(CallRecord.STATUS))


def _define_exports(module: Any, architecture: str, code: StepCode) -> None:
    with _OPEN.define():
        code.keep_alive(module)
        opened = Word(_binding_address(_OPEN, 0))
        (opened + OPENED_RUN).set(function_address(module, "run"))
        (opened + OPENED_SERVE).set(function_address(module, "serve"))
        (opened + OPENED_MISSING).set(cpuid.missing_features(architecture))
        if architecture == "x86_64":
            with when(unequal(_OPEN.extents()[0], 0)):
                ask_for_amx()
    with _NOTE_ADDRESS.define():
        word = _NOTE_ADDRESS.extents()[0].convert("index_castui", ir.IndexType.get())
        (Word(_binding_address(_NOTE_ADDRESS, 0)) + word).set(_binding_address(_NOTE_ADDRESS, 1))
    for export in _HALVES:
        with export.define():
            call(export.name.removeprefix("dispatch_"), _binding_address(export, 0))


def _binding_address(export: host.Export, ordinal: int) -> Value:
    return Buffer(export.binding(ordinal, ir.MemRefType.get([1], integer_type(8)), 1)).address


def declare_symbol(name: str) -> None:
    """Declare a symbol that the linker defines."""
    create(
        "llvm.mlir.global",
        regions=1,
        sym_name=name,
        global_type=integer_type(64),
        linkage=ir.Attribute.parse("#llvm.linkage<external>"),
        dso_local=True,
    )
