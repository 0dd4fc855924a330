"""The parts of an IREE module around a kernel: executables, and host functions that call them.

Modules are written as IREE's flow phase would leave them and compiled from there on, so that
IREE neither forms dispatches of its own nor rewrites ours.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from convgen._ir.build import block, create, element_type, index_attribute, integer_type, segments
from convgen._ir.functions import function
from convgen._ir.value import Index, Value, constant, emit, index, select
from convgen._problem import TensorSpec
from convgen._problem.signature import Signature

_INVALID_ARGUMENT = 3  # IREE's status code


@dataclass(frozen=True)
class Export:
    """An export is an entry point that binds `inputs` read-only buffers, then `outputs`.

    A `dynamic` one is passed the problem's extent, from which `live_grid` may shrink the grid.
    """

    executable: str
    name: str
    inputs: int
    outputs: int
    grid: tuple[int, int, int]
    dynamic: bool = False
    live_grid: Callable[[Value], Sequence[Index]] | None = None

    @property
    def layout(self) -> ir.Attribute:
        access = [", ReadOnly"] * self.inputs + [""] * self.outputs
        bindings = ", ".join(f"#hal.pipeline.binding<storage_buffer{each}>" for each in access)
        constants = "constants = 1, " * self.dynamic
        return ir.Attribute.parse(f"#hal.pipeline.layout<{constants}bindings = [{bindings}]>")

    def extent(self) -> Value:
        """Within its function, load the extent that it was passed, as an i32."""
        where = {"layout": self.layout, "ordinal": index_attribute(0)}
        return emit("hal.interface.constant.load", integer_type(32), **where)

    @contextmanager
    def define(self, launch: str = "", routines: dict[str, Any] | None = None) -> Iterator[None]:
        """Open its function, which IREE must not schedule. `launch` sizes a GPU's workgroups."""
        info = f"#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline {launch}>"
        with function(self.name, routines=routines, translation_info=ir.Attribute.parse(info)):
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

    def dispatch(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value | ir.Type],
        extent: Value | None = None,
        sizes: Sequence[Value] = (),
    ) -> list[Value]:
        """Call it from the host. An output given as a value is updated in place, and comes first.

        IREE drops a dispatch that has an empty tensor among its operands: do not bind one.
        `sizes` are the dynamic dimensions of the inputs and updated values, then of the outputs.
        """
        updated = [output for output in outputs if isinstance(output, Value)]
        tied = [len(inputs) + i if i < len(updated) else -1 for i in range(len(outputs))]
        workload = [] if extent is None else [extent]
        constants = [each.convert("index_cast", integer_type(32)) for each in workload]
        of_inputs = sum(not each.type.has_static_shape for each in (*inputs, *updated))
        op = create(
            "flow.dispatch",
            *workload,
            *inputs,
            *updated,
            *constants,
            *sizes,
            results=[each.type if isinstance(each, Value) else each for each in outputs],
            entry_points=[ir.SymbolRefAttr.get([self.executable, self.name])],
            tied_operands=[index_attribute(each) for each in tied],
            **segments(
                len(workload),
                len(inputs) + len(updated) + len(constants),
                of_inputs,
                len(sizes) - of_inputs,
            ),
        )
        return [Value(result) for result in op.results]


@contextmanager
def executable(*exports: Export) -> Iterator[None]:
    """Open the executable that has these exports, with its module as the insertion point."""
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
            workload = [ir.IndexType.get()] * export.dynamic
            with block(op, ir.Type.parse("!hal.device"), *workload) as (_, *extent):
                grid = export.live_grid(Value(*extent)) if export.live_grid else export.grid
                create("hal.return", *map(index, grid))
        with block(create("builtin.module", regions=1)):
            yield
        create("hal.executable.source_end")


class HostOperands(dict[str, Value]):
    """These are a host function's tensors by name, and the `extent` of a dynamic problem."""

    extent: Value | None = None

    def sizes(self, spec: TensorSpec) -> list[Value]:
        """Return the dynamic dimensions of `tensor_type(spec)`."""
        if spec.dynamic_axis is None or self.extent is None:
            return []
        return [(self.extent * spec.size_per_extent + 1) // 2 if spec.flat else self.extent]


@contextmanager
def host_function(
    name: str,
    operands: Sequence[TensorSpec] = (),
    interface: Signature | None = None,
    reflection: Mapping[str, str] | None = None,
) -> Iterator[HostOperands]:
    """Open a function of the vmfb, to end with `give`. It refuses arguments of the wrong shape."""
    arguments = interface.arguments if interface else operands
    sources = interface.sources if interface else range(len(operands))
    buffers = [_buffer_view()] * len(arguments)
    attributes: dict[str, Any] = {"iree.reflection": reflection and dict(reflection)}
    signature = ir.FunctionType.get(buffers, [_buffer_view()])
    op = create("util.func", regions=1, sym_name=name, function_type=signature, **attributes)
    with block(op, *buffers) as views:
        tensors = HostOperands()
        for spec, place in zip(operands, sources, strict=True):
            if spec.dynamic_axis is not None and tensors.extent is None:
                tensors.extent = _checked_extent(arguments[place], views[place])
            sizes = tensors.sizes(spec)
            tensors[spec.name] = emit(
                "hal.tensor.import",
                tensor_type(spec),
                views[place],
                *sizes,
                name=spec.name,
                target_encoding=tensor_type(arguments[place]),
                **segments(1, len(sizes), 0, 0),
            )
        yield tensors


def _checked_extent(spec: TensorSpec, view: Any) -> Value:
    assert spec.dynamic_axis is not None
    axis = tensor_type(spec).shape.index(ir.ShapedType.get_dynamic_size())
    extent = emit("hal.buffer_view.dim", ir.IndexType.get(), view, index=index_attribute(axis))
    if spec.flat:
        extent = extent * 2 // spec.size_per_extent
    most, i32 = spec.shape[spec.dynamic_axis], integer_type(32)
    status = select(extent > most, constant(_INVALID_ARGUMENT, i32), 0)
    create("util.status.check_ok", status, message=f"{spec.name} is larger than max={most}")
    return extent


def give(result: Value, *sizes: Value, like: TensorSpec | None = None) -> None:
    """Return a tensor that has these dynamic dimensions, in its own shape or in that of `like`."""
    shown = tensor_type(like) if like else result.type
    create(
        "util.return",
        emit("hal.tensor.export", _buffer_view(), result, *sizes, source_encoding=shown),
    )


def tensor_type(spec: TensorSpec) -> Any:
    shape, dynamic = list(spec.shape), spec.dynamic_axis is not None
    if spec.flat:
        size = ir.ShapedType.get_dynamic_size() if dynamic else spec.nbytes
        return ir.RankedTensorType.get([size], element_type("i8"))
    if spec.dynamic_axis is not None:
        shape[spec.dynamic_axis] = ir.ShapedType.get_dynamic_size()
    stored = replace(spec, shape=tuple(shape)).storage_shape
    return ir.RankedTensorType.get(list(stored), element_type(spec.dtype))


def _buffer_view() -> ir.Type:
    return ir.Type.parse("!hal.buffer_view")
