"""The native functions that share a kernel's items out between threads. `_job` has the layouts."""

import functools
from collections.abc import Callable, Iterable

from iree.compiler import ir

from convgen._cpu.emit.memory import Word, address_of, pointer, pointer_type, reinterpret
from convgen._cpu.planner import CpuPlan
from convgen._ir.build import create, integer_type
from convgen._ir.control import branch, call, fold, function, loop, repeat, when
from convgen._ir.value import (
    Condition,
    Index,
    Value,
    equal,
    index,
    maximum,
    negate,
    select,
    unequal,
)
from convgen._job import MAILBOX_BYTES, RECORD_BYTES, Job, Mailbox, State
from convgen._mlir.extents import choosing, live_extent

# How often an idle worker looks for a job before it sleeps: some hundred microseconds, which
# bridges the Python between two layers but does not hold a core that another library wants.
_SPINS = 10_000
_RECORD = RECORD_BYTES // 8


def function_address(name: str, pointers: int) -> Value:
    signature = ir.FunctionType.get([pointer_type()] * pointers, [])
    op = create("func.constant", results=[signature], value=ir.FlatSymbolRefAttr.get(name))
    return address_of(reinterpret(Value(op.result), pointer_type()))


def define_work(plan: CpuPlan) -> None:
    """Define `work(job)`, in which a thread runs its own range of items, then helps others.

    A thread waits only for items that another has taken, so any number of threads may turn up, at
    any time. Which thread runs an item does not change its result.
    """
    with function("work", pointer_type(), sym_visibility="private") as (argument,):
        job = Word(address_of(argument))
        threads, arrivals = (job + Job.THREADS).get(), Word((job + Job.COUNTERS).get())
        finished, taken = arrivals + _RECORD, arrivals + 2 * _RECORD
        with choosing((job + Job.EXTENT).get()):
            counts = [live_extent(*step.grid) for step in plan.steps]
        # Each item of a round runs its share of the items of every step.
        totals = [functools.reduce(maximum, (counts[s] for s in steps)) for steps in plan.rounds]
        me = arrivals.fetch_add(1)
        scratch = (job + Job.SCRATCH).get() + me * plan.scratch_bytes
        (callers_mode,) = call("float_mode", results=[integer_type(64)])
        call("set_float_mode", *call("kernel_float_mode", results=[integer_type(64)]))

        def run_round(number: Value, earlier_items: Value) -> list[Value]:
            items: Index = 0
            for each, total in enumerate(totals):
                items = select(equal(number, each), total, items)

            def run_range(offset: Value, done: Value) -> list[Value]:
                owner = (me + offset) % threads
                first, end = items * owner // threads, items * (owner + 1) // threads

                def take_item(done: Value) -> tuple[Condition, list[Value]]:
                    item = first + (taken + owner * _RECORD + number).fetch_add(1)
                    for each, steps in enumerate(plan.rounds):
                        with when((item < end) & equal(number, each)):
                            for step in steps:
                                for own in _share(item, totals[each], counts[step]):
                                    call(f"step_{step}", job.address, scratch, index(own))
                    return item < end, [select(item < end, done + 1, done)]

                return repeat([done], take_item)

            _spin_until(lambda: finished.observe() >= earlier_items)
            finished.fetch_add(*fold(0, threads, [index(0)], run_range))
            return [earlier_items + items]

        if plan.rounds:
            rounds = (job + Job.FIRST_ROUND).get(), (job + Job.END_ROUND).get()
            fold(*rounds, [index(0)], run_round)
        call("set_float_mode", callers_mode)


def _share(item: Value, total: Index, count: Index) -> Iterable[Index]:
    """Return which of a step's `count` items go with one of the round's `total`."""
    if count == total:
        return [item]
    return loop(item * count // total, (item + 1) * count // total)


def define_launch() -> None:
    """Define `launch(job, mailboxes)`, which offers a job to the workers and helps to finish it."""
    with function("launch", pointer_type(), pointer_type(), sym_visibility="private") as arguments:
        job, mailboxes = (Word(address_of(argument)) for argument in arguments)
        threads, counters = (job + Job.THREADS).get(), Word((job + Job.COUNTERS).get())
        for record in loop(0, threads + 2):
            for word in loop(0, (job + Job.END_ROUND).get() + 1):
                (counters + record * _RECORD + word).set(0)
        for worker in loop(0, threads - 1):
            mailbox = Word(mailboxes.address + worker * MAILBOX_BYTES)
            (mailbox + Mailbox.FUNCTION).set(function_address("work", 1))
            (mailbox + Mailbox.JOB).set(job.address)
            with when(equal((mailbox + Mailbox.STATE).exchange(State.OFFERED), State.ASLEEP)):
                _call_address((mailbox + Mailbox.POST).get(), (mailbox + Mailbox.SEMAPHORE).address)
        call("work", arguments[0])
        for worker in loop(0, threads - 1):
            _release(Word(mailboxes.address + worker * MAILBOX_BYTES) + Mailbox.STATE)


def _release(state: Word) -> None:
    """Take the offer back from a worker that has not woken yet, or wait until it leaves the job."""
    state.replace(State.OFFERED, State.IDLE)
    _spin_until(lambda: unequal(state.observe(), State.BUSY))


def define_serve() -> None:
    """Define `serve(mailbox)`, which runs the jobs offered there until it is shut down."""
    with function("serve", pointer_type(), sym_visibility="private") as (argument,):
        mailbox = Word(address_of(argument))
        state = mailbox + Mailbox.STATE

        def take_job() -> list[Value]:
            with when(state.replace(State.OFFERED, State.BUSY)):
                _call_address((mailbox + Mailbox.FUNCTION).get(), (mailbox + Mailbox.JOB).get())
                state.replace(State.BUSY, State.IDLE)
            return [index(0)]

        def idle(spins: Value) -> list[Value]:
            call("relax")
            with when(spins >= _SPINS):
                # A signal can end the wait early, and then the mailbox still says that we sleep.
                asleep = equal(state.observe(), State.ASLEEP)
                with when(asleep | state.replace(State.IDLE, State.ASLEEP)):
                    _call_address(
                        (mailbox + Mailbox.WAIT).get(), (mailbox + Mailbox.SEMAPHORE).address
                    )
            return [select(spins >= _SPINS, 0, spins + 1)]

        def look(spins: Value) -> tuple[Condition, list[Value]]:
            seen = state.observe()
            spun = branch(equal(seen, State.OFFERED), take_job, lambda: idle(spins))
            return unequal(seen, State.SHUT_DOWN), spun

        repeat([index(0)], look)


def _spin_until(condition: Callable[[], Condition]) -> None:
    def look() -> tuple[Condition, list[Value]]:
        waiting = negate(condition())
        with when(waiting):
            call("relax")
        return waiting, []

    repeat([], look)


def _call_address(target: Value, argument: Value) -> None:
    call("call_address", pointer(target), pointer(argument))
