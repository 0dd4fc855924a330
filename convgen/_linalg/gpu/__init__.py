"""The payload for a GPU: an executable for each kernel, and a `main` that runs them in turn."""

from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from convgen._ir.build import element_type, new_module, text
from convgen._ir.host import Export, executable, give, host_function, tensor_type
from convgen._ir.value import Index, Value, emit
from convgen._linalg.gpu import depthwise, finish, gemm
from convgen._linalg.gpu.thread import Thread, workgroup
from convgen._plan.gpu import Depthwise, Finish, ImplicitGemm, Plan
from convgen._plan.gpu.launch import PARTIALS

__all__ = ["payload"]

_BUILDERS: dict[type, Callable[[Any, Thread, Index], None]] = {
    ImplicitGemm: gemm.build,
    Depthwise: depthwise.build,
    Finish: finish.build,
}


def payload(plan: Plan) -> str:
    header, exports = plan.header, {}
    with new_module() as module:
        for name, kernel in plan.kernels.items():
            launch = kernel.launch
            # One export each, because IREE adds up the shared memory of an executable's exports.
            export = exports[name] = Export(
                name, name, len(launch.inputs), 1, launch.grid(header.target)
            )
            with executable(export), workgroup(launch, export, header.problem) as (thread, number):
                _BUILDERS[type(kernel)](kernel, thread, number)
        _main(plan, exports)
        return text(module)


def _main(plan: Plan, exports: dict[str, Export]) -> None:
    problem = plan.header.problem
    with host_function("main", problem.operands, plan.header.to_reflection()) as tensors:
        result: Value | ir.Type = tensor_type(problem.result)
        for name, kernel in plan.kernels.items():
            inputs, out = [tensors[each] for each in kernel.launch.inputs], kernel.launch.sink.out
            if out.view.tensor == PARTIALS:
                partials = ir.RankedTensorType.get([out.size], element_type(problem.accumulator))
                (tensors[PARTIALS],) = exports[name].dispatch(inputs, [partials])
            else:
                (result,) = exports[name].dispatch(inputs, [result])
        give(result if isinstance(result, Value) else emit("flow.tensor.empty", result))
