"""The payload for a GPU: an executable for each kernel, and functions that run them in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from convgen._gpu.emit import split_k_reduce
from convgen._gpu.emit.grid import live_grid, workgroup
from convgen._gpu.emit.host import define_functions
from convgen._gpu.emit.thread import Thread
from convgen._gpu.launch import Launch, Setting
from convgen._gpu.methods.depthwise import emit
from convgen._gpu.methods.depthwise.kernel import DepthwiseKernel
from convgen._gpu.methods.implicit_gemm.emit import mainloop
from convgen._gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._gpu.planner import GpuPlan
from convgen._gpu.split_k_reduce import SplitKReduceKernel
from convgen._ir.build import include, new_module, text
from convgen._ir.host import Export, executable
from convgen._ir.value import Index

__all__ = ["payload"]

_BUILDERS: dict[type, Callable[[Any, Thread, Index], None]] = {
    GemmKernel: mainloop.build,
    DepthwiseKernel: emit.build,
    SplitKReduceKernel: split_k_reduce.build,
}


def payload(plan: GpuPlan) -> str:
    header, exports = plan.header, {}
    setting = Setting(header.problem, header.target)
    with new_module() as module:
        for name, kernel in plan.kernels.items():
            # One export each, because IREE adds up the shared memory of an executable's exports.
            export = exports[name] = _export(name, kernel.launch, setting)
            with executable(export):
                with workgroup(kernel.launch, export, setting) as (thread, number):
                    _BUILDERS[type(kernel)](kernel, thread, number)
                if header.target.kind == "cuda":
                    include("dialects/nvvm")
        define_functions(plan, exports)
        return text(module)


def _export(name: str, launch: Launch, setting: Setting) -> Export:
    grid = launch.grid(setting.target)
    export = Export(name, name, len(launch.inputs), len(launch.outputs), grid)
    if setting.problem._dynamic:
        return replace(export, dynamic=True, live_grid=partial(live_grid, launch, grid))
    return export
