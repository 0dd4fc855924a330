"""The parts of an IREE module around a kernel: executables, and host functions that call them.

Modules are written as IREE's flow phase would leave them and compiled from there on, so that
IREE neither forms dispatches of its own nor rewrites ours.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._ir.build import block, create, element_type, index_attribute, segments
from convgen._ir.control import function
from convgen._ir.value import Value, emit, index
from convgen._problem import TensorSpec


@dataclass(frozen=True)
class Export:
    """An entry point of an executable. It binds `inputs` read-only buffers, then `outputs`."""

    executable: str
    name: str
    inputs: int
    outputs: int
    grid: tuple[int, int, int]

    @property
    def layout(self) -> ir.Attribute:
        access = [", ReadOnly"] * self.inputs + [""] * self.outputs
        bindings = ", ".join(f"#hal.pipeline.binding<storage_buffer{each}>" for each in access)
        return ir.Attribute.parse(f"#hal.pipeline.layout<bindings = [{bindings}]>")

    @contextmanager
    def define(self, launch: str = "") -> Iterator[None]:
        """Its function, which IREE must not schedule. A GPU's `launch` gives the workgroup size."""
        info = f"#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline {launch}>"
        with function(self.name, translation_info=ir.Attribute.parse(info)):
            yield

    def binding(self, ordinal: int, memref: ir.Type, alignment: int) -> Value:
        read_only = ir.Attribute.parse("1 : i32") if ordinal < self.inputs else None
        return emit(
            "hal.interface.binding.subspan",
            memref,
            index(0),
            layout=self.layout,
            binding=index_attribute(ordinal),
            alignment=index_attribute(alignment),
            descriptor_flags=read_only,
            **segments(1, 0),
        )

    def dispatch(self, inputs: Sequence[Value], outputs: Sequence[Value | ir.Type]) -> list[Value]:
        """Call it from the host. An output given as a value is updated in place, and comes first.

        IREE drops a dispatch that has an empty tensor among its operands: do not bind one.
        """
        updated = [output for output in outputs if isinstance(output, Value)]
        tied = [len(inputs) + i if i < len(updated) else -1 for i in range(len(outputs))]
        op = create(
            "flow.dispatch",
            *inputs,
            *updated,
            results=[each.type if isinstance(each, Value) else each for each in outputs],
            entry_points=[ir.SymbolRefAttr.get([self.executable, self.name])],
            tied_operands=[index_attribute(each) for each in tied],
            **segments(0, len(inputs) + len(updated), 0, 0),
        )
        return [Value(result) for result in op.results]


@contextmanager
def executable(*exports: Export) -> Iterator[None]:
    """The executable that has these exports, with its inner module as the insertion point."""
    name = exports[0].executable
    with block(create("hal.executable.source", regions=1, sym_name=name, sym_visibility="private")):
        for ordinal, export in enumerate(exports):
            op = create(
                "hal.executable.export",
                regions=2,
                sym_name=export.name,
                layout=export.layout,
                ordinal=index_attribute(ordinal),
            )
            with block(op, ir.Type.parse("!hal.device")):
                create("hal.return", *map(index, export.grid))
        with block(create("builtin.module", regions=1)):
            yield
        create("hal.executable.source_end")


@contextmanager
def host_function(
    name: str, operands: Sequence[TensorSpec], reflection: Mapping[str, str] | None = None
) -> Iterator[dict[str, Value]]:
    """A function of the vmfb. Yields its operands as tensors by name, and ends with `give`."""
    buffers = [_buffer_view()] * len(operands)
    attributes: dict[str, Any] = {"iree.reflection": reflection and dict(reflection)}
    signature = ir.FunctionType.get(buffers, [_buffer_view()])
    op = create("util.func", regions=1, sym_name=name, function_type=signature, **attributes)
    with block(op, *buffers) as arguments:
        yield {
            spec.name: emit(
                "hal.tensor.import",
                tensor_type(spec),
                argument,
                name=spec.name,
                target_encoding=tensor_type(spec),
                **segments(1, 0, 0, 0),
            )
            for spec, argument in zip(operands, arguments, strict=True)
        }


def give(result: Value) -> None:
    """Return a tensor from a host function."""
    view = emit("hal.tensor.export", _buffer_view(), result, source_encoding=result.type)
    create("util.return", view)


def tensor_type(spec: TensorSpec) -> ir.Type:
    if spec.flat:
        return ir.RankedTensorType.get([spec.nbytes], element_type("i8"))
    return ir.RankedTensorType.get(list(spec.storage_shape), element_type(spec.dtype))


def workgroup_id(dimension: int) -> Value:
    index_type = ir.IndexType.get()
    return emit("hal.interface.workgroup.id", index_type, dimension=index_attribute(dimension))


def _buffer_view() -> ir.Type:
    return ir.Type.parse("!hal.buffer_view")
