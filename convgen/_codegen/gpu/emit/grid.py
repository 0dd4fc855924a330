"""The workgroups of a launch, and which of them have work."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from convgen._codegen.gpu.emit.thread import Thread
from convgen._codegen.gpu.launch import Launch, Setting
from convgen._codegen.ir import gpu, nvvm
from convgen._codegen.ir.control import when
from convgen._codegen.ir.executable import Export
from convgen._codegen.ir.value import Index, Value, maximum, minimum
from convgen._codegen.mlir.extents import choosing, live
from convgen._problem.formula import Size, size_at
from convgen._target.gpu import cooperative_shape


def live_grid(sides: list[tuple[Size, int]], extents: list[Value]) -> list[Index]:
    # Return the grid of a call that has these extents. Each side is at least 1.
    return [minimum(maximum(size_at(needed, extents), 1), most) for needed, most in sides]


def shares(launch: Launch, thread: Thread, workgroup: Index) -> Iterator[Index]:
    """Loop over the shares of work that a workgroup takes: one, unless it is persistent.

    On CUDA a persistent grid uses only as many workgroups as the device's cores hold.
    """
    if not launch.resident:
        yield workgroup
        return
    count: Index = launch.workgroups
    if thread.target.kind == "cuda":
        cores, launched = (nvvm.get(n).convert("extui", thread.id.type) for n in ("cores", "grid"))
        count = minimum(cores * launch.resident, launched)
    with when(workgroup < count):
        yield from thread.loop(workgroup, live(launch.live_shares), count)


@contextmanager
def workgroup(launch: Launch, export: Export, setting: Setting) -> Iterator[tuple[Thread, Index]]:
    """Open a kernel's body, and yield the thread and the number of its workgroup."""
    shape = f"workgroup_size = [{launch.threads}, 1, 1]"
    if cooperative_shape(setting.target.features):
        shape += f" subgroup_size = {setting.target.subgroup_size}"
    with export.define(shape):
        thread = Thread(launch, export, setting)
        along_x, along_y, _ = export.grid
        with choosing(thread.extents), gpu.grid(export.grid) as ids:
            x, y, z = map(thread.integer, ids)
            number = (z * along_y + y) * along_x + x
            exact = math.prod(export.grid) == launch.workgroups and not export.dynamic
            has_work = exact or number < live(launch.live_shares)
            for size in setting.problem.result._sizes:
                has_work &= True if isinstance(size, int) else live(size) > 0
            with when(has_work):
                yield thread, number
