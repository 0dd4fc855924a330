"""A CPU executable of some of a network's steps that are not layers. Each has one round."""

import functools
from collections.abc import Sequence

from convgen._codegen.cpu.emit.executable import steps_executable
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.ir.build import new_module, text
from convgen._codegen.ir.value import Value
from convgen._codegen.loops.attention import CpuAttention
from convgen._codegen.loops.calls import LoopJob
from convgen._codegen.loops.emit import cpu_attention, cpu_loops
from convgen._codegen.loops.emit.arithmetic import Arithmetic, stored_type
from convgen._codegen.loops.emit.cpu_chains import emit_band
from convgen._codegen.loops.emit.cpu_elements import LoopBuffers
from convgen._codegen.loops.plan import CpuLoop
from convgen._codegen.mlir.extents import choosing
from convgen._codegen.mlir.schedule import add_schedule
from convgen._graph.bands import CpuChain
from convgen._target import Target
from convgen._target.cpu import instruction_set


def staged(plans: Sequence[CpuLoop | CpuChain | CpuAttention], target: Target) -> str:
    with new_module() as module:
        with steps_executable(
            target, f"dialects/{instruction_set(target.features).dialect}"
        ) as code:
            for number, plan in enumerate(plans):
                code.define(_count_items, functools.partial(_run_item, plan, target), f"_{number}")
        add_schedule("cpu", lambda _: None)
        return text(module, to_read=True)


def _count_items(job: Value, _: Value) -> Value:
    return (Word(job) + LoopJob.ITEMS).get()


def _run_item(
    plan: CpuLoop | CpuChain | CpuAttention,
    target: Target,
    address: Value,
    scratch: Value,
    _: Value,
    item: Value,
) -> None:
    job = Word(address)
    code, first = plan.nest if isinstance(plan, CpuLoop) else plan, (job + LoopJob.VARIABLES).get()
    with choosing({number: (Word(first) + number).get() for number in code.variables}):  # type: ignore[arg-type]
        if isinstance(code, CpuChain):
            emit_band(code, job + LoopJob.PLACES, job + LoopJob.EXPECTED_ITEM, scratch, item)
            return
        buffers = [
            Buffer.at((job + LoopJob.PLACES + parameter.number).get(), stored_type(parameter.dtype))
            for parameter in code.parameters
        ]
        memory = LoopBuffers(buffers, Arithmetic(target))
        if isinstance(plan, CpuLoop):
            cpu_loops.emit_item(plan, memory, item)
        elif isinstance(plan, CpuAttention):
            cpu_attention.emit_item(plan, memory, scratch, item)
