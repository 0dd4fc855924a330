"""The CPU payload: a function per step of the plan, and the two ways into them.

`main` is for plain IREE users: its workgroups each join one job as a thread. convgen's runtime
asks for the functions' addresses instead, and brings its own threads.
"""

from iree.compiler import ir

from convgen import _job
from convgen._core.methods import method_modules
from convgen._cpu.emit import threads
from convgen._cpu.emit.frame import Frame, buffer_names, emit_item
from convgen._cpu.emit.memory import Buffer, Word, pointer
from convgen._cpu.machine import CACHE_LINE
from convgen._cpu.planner import CpuPlan
from convgen._cpu.steps import Step
from convgen._ir import host
from convgen._ir.build import create, include, integer_type, new_module, run_passes, text
from convgen._ir.control import call, function
from convgen._ir.value import Value, constant, emit, index
from convgen._job import Job
from convgen._mlir.extents import choosing
from convgen._problem.dtypes import bits
from convgen._target.cpu import instruction_set

# The most cores that `main` uses. It sets scratch memory aside for each.
_MAX_WORKGROUPS = 64


def payload(plan: CpuPlan) -> str:
    header, problem = plan.header, plan.problem
    method_modules("_cpu", "emit")  # importing them registers their steps with `emit_item`
    inputs = [spec for spec in plan.problem.operands if spec.size]
    workgroups = min(_MAX_WORKGROUPS, header.launch["useful_threads"])
    sizes = {"scratch": max(CACHE_LINE, workgroups * plan.scratch_bytes), **plan.workspaces}
    outputs = ["counters", plan.problem.result.name, *sizes]
    dynamic = plan.problem._dynamic is not None
    main = host.Export("kernel", "main", len(inputs), len(outputs), (workgroups, 1, 1), dynamic)
    entry_points = host.Export("kernel", "entry_points", 0, 1, (1, 1, 1))
    with new_module() as module:
        with host.executable(main, entry_points):
            isa = instruction_set(plan.target.features)
            include(f"dialects/{isa.architecture}")
            if any(bits(spec.dtype) < 32 for spec in (*problem.operands[:2], problem.result)):
                include(f"dialects/{isa.dialect}")
            for number, step in enumerate(plan.steps):
                _define_step(plan, number, step)
            threads.define_work(plan)
            threads.define_launch()
            threads.define_serve()
            _define_workgroup(plan, main, [spec.name for spec in inputs] + outputs)
            _define_entry_points(entry_points)
        with host.host_function("main", plan.problem.operands, header.to_reflection()) as operands:
            result, shape = host.tensor_type(problem.result), operands.sizes(problem.result)
            if plan.steps:
                counters = _bytes(_job.counter_bytes(workgroups))
                zeros = emit("flow.tensor.splat", counters, constant(0, integer_type(8)))
                written = [zeros, result, *map(_bytes, sizes.values())]
                read = [operands[spec.name] for spec in inputs]
                shapes = [size for spec in inputs for size in operands.sizes(spec)] + shape
                host.give(main.dispatch(read, written, operands.extent, shapes)[1], *shape)
            else:
                host.give(emit("flow.tensor.empty", result, *shape), *shape)
        with host.host_function(_job.ENTRY_POINTS, []):
            addresses = ir.RankedTensorType.get([len(_job.FUNCTIONS)], integer_type(64))
            host.give(*entry_points.dispatch([], [addresses]))
        run_passes(module, "cse")
        return text(module)


def _define_step(plan: CpuPlan, number: int, step: Step) -> None:
    """Give a step a function of its own, so that no two steps compete for registers."""
    apart = {"sym_visibility": "private", "no_inline": True, "llvm.no_inline": True}
    with function(f"step_{number}", *[ir.IndexType.get()] * 3, **apart) as (job, scratch, item):
        frame = Frame.enter(plan, step, Word(job), scratch, item)
        with choosing((Word(job) + Job.EXTENT).get()):
            emit_item(step, frame, frame.item())


def _define_workgroup(plan: CpuPlan, export: host.Export, bindings: list[str]) -> None:
    with export.define():
        addresses = {name: _binding_address(export, i) for i, name in enumerate(bindings)}
        names = buffer_names(plan)
        job = Word(Buffer.on_stack(Job.BUFFERS + len(names), integer_type(64)).address)
        (job + Job.THREADS).set(export.grid[0])
        (job + Job.FIRST_ROUND).set(0)
        (job + Job.END_ROUND).set(len(plan.rounds))
        (job + Job.COUNTERS).set(addresses["counters"])
        (job + Job.SCRATCH).set(addresses["scratch"])
        extent = export.extent().convert("index_cast", ir.IndexType.get()) if export.dynamic else 0
        (job + Job.EXTENT).set(extent)
        for slot, name in enumerate(names):
            (job + Job.BUFFERS + slot).set(addresses.get(name, 0))
        call("work", pointer(job.address))


def _define_entry_points(export: host.Export) -> None:
    with export.define():
        words = ir.MemRefType.get([len(_job.FUNCTIONS)], integer_type(64))
        table = export.binding(0, words, alignment=8)
        for slot, name in enumerate(_job.FUNCTIONS):
            address = threads.function_address(name, pointers=2 if name == "launch" else 1)
            word = address.convert("index_cast", integer_type(64))
            create("memref.store", word, table, index(slot))


def _binding_address(export: host.Export, ordinal: int) -> Value:
    return Buffer(export.binding(ordinal, ir.MemRefType.get([1], integer_type(8)), 1)).address


def _bytes(count: int) -> ir.Type:
    return ir.RankedTensorType.get([count], integer_type(8))
