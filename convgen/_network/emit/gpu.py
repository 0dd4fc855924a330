"""A network's loops on a GPU, where a thread computes one element at a time."""

from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from convgen._core.integers import ceil_div
from convgen._ir import gpu
from convgen._ir.build import index_attribute, integer_type, new_module, text
from convgen._ir.control import fold, loop
from convgen._ir.functions import declare
from convgen._ir.host import Export, executable
from convgen._ir.value import Index, Value, emit, minimum
from convgen._mlir.extents import choosing, live, live_point
from convgen._mlir.schedule import add_schedule
from convgen._network.emit.elements import IDENTITIES, Elements, combine, stored_type
from convgen._network.emit.exports import keep_alive
from convgen._network.loop_nest import LoopNest, axes_of
from convgen._network.program import LOOP_THREADS, LOOP_WORKGROUPS, Program
from convgen._network.tensor import Strided, Tensor
from convgen._problem.formula import Size, upper_bound

# A long sum is cut into blocks of so many terms, which keeps its error as small as a layer's.
_BLOCK_TERMS = 256


class _Scalar(Elements):
    shape = ()

    def __init__(self, memrefs: Sequence[Value], point: Sequence[Index], native_f16: bool) -> None:
        super().__init__(point)
        self._memrefs, self.native_f16 = memrefs, native_f16

    def index(self, strided: Strided) -> Any:
        return self.first(strided)

    def load(self, tensor: Any, moved: Any, inside: Value | None) -> Value:
        return gpu.load(self._memrefs[tensor.buffer.number], self.first(tensor) + moved)

    def store(self, tensor: Tensor, value: Value) -> None:
        gpu.store(value, self._memrefs[0], self.first(tensor))

    def further(self, position: Index) -> "_Scalar":
        return _Scalar(self._memrefs, [*self.point, position], self.native_f16)


def staged(program: Program) -> str:
    variables, exports = len(program.header.variables), []
    with new_module() as module:
        for number, nest in enumerate(program.loops):
            name, grid = f"loop_{number}", (LOOP_WORKGROUPS, 1, 1)
            exports.append(Export(name, name, 0, len(nest.parameters), grid, variables))
            with executable(exports[-1]):
                with exports[-1].define(f"workgroup_size = [{LOOP_THREADS}, 1, 1]"):
                    _emit(nest, exports[-1], program.header.target.kind == "cuda")
                declare([])
        keep_alive(exports)
        add_schedule("gpu", lambda _: None)
        return text(module, to_read=True)


def _emit(nest: LoopNest, export: Export, cuda: bool) -> None:
    word, memrefs = integer_type(32), []
    for each in nest.parameters:
        memref = gpu.storage_type(stored_type(each.dtype), upper_bound(each.size))
        memrefs.append(export.binding(each.number, memref, alignment=1))
    workgroup = emit("hal.interface.workgroup.id", ir.IndexType.get(), dimension=index_attribute(0))
    first = (workgroup * LOOP_THREADS + gpu.thread_id()).convert("index_castui", word)
    axes = axes_of(nest.out.shape)
    with choosing(export.extents()):
        for number in loop(first, live(nest.out.size), LOOP_THREADS * LOOP_WORKGROUPS):
            here = _Scalar(memrefs, list(live_point(axes, number).values()), cuda)
            total = _reduced(nest, here, nest.reduction.extents) if nest.reduction else None
            here.store(nest.out, here.result(nest, total))


def _reduced(nest: LoopNest, here: _Scalar, extents: Sequence[Size]) -> Value:
    reduction = nest.reduction
    assert reduction
    if not extents:
        return here.computed(reduction.body)
    count, empty = live(extents[0]), [here.number(IDENTITIES[reduction.op])]

    def add_term(position: Value, total: Value) -> list[Value]:
        inner = here.further(position.convert("index_castui", integer_type(32)))
        return [combine(reduction.op, total, _reduced(nest, inner, extents[1:]))]

    def add_block(number: Value, total: Value) -> list[Value]:
        start = number * _BLOCK_TERMS
        stop = minimum(start + _BLOCK_TERMS, gpu.as_index(count))
        return [combine(reduction.op, total, *fold(start, stop, empty, add_term))]

    return fold(0, gpu.as_index(live(ceil_div(extents[0], _BLOCK_TERMS))), empty, add_block)[0]
