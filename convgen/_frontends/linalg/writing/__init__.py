"""Writes a problem as linalg on tensors, with no schedule. `reading` is the inverse.

It is written as text, since MLIR's printer would replace the values' names by numbers.
"""

import json
import math
from dataclasses import replace
from typing import Any

from convgen._frontends.linalg.writing import contraction, convolution, helpers
from convgen._frontends.linalg.writing.epilogue import write_epilogue
from convgen._frontends.linalg.writing.function import Function, TensorValue, element_of, wrapped
from convgen._problem import Conv, Dynamic, Gemm, Problem, TensorSpec, to_record
from convgen._problem.dtypes import is_integer, packing
from convgen._problem.dynamic import as_size
from convgen._problem.formula import Formula


def write_payload(problem: Problem) -> str:
    """Return a function that takes the operands and returns the result, in their storage shapes."""
    write = convolution.write if isinstance(problem, Conv) else _matmul
    return wrapped(_function(problem, write, is_stated(problem)))


def write_contraction(problem: Problem) -> str:
    """Return the same function with its sums as matrix products, whose operands are gathers."""

    def write(main: Function, _: Problem, a: TensorValue, b: TensorValue, like: TensorValue) -> Any:
        return contraction.write(main, problem, a, b, _row_major(problem, like))

    return wrapped(_function(problem, write, states_problem=True), math.inf)


def _function(problem: Problem, write: Any, states_problem: bool) -> str:
    """Write a payload, whose sums `write` makes of the two factors."""
    main, specs = Function("main"), problem.operands
    tensors = [main.argument(_stored(spec), _marks(problem, spec)) for spec in specs]
    _define_extents(main, problem, dict(zip(specs, tensors, strict=True)))
    result = _stored(problem.result)
    if is_empty(problem):  # No linalg op can express an empty product.
        sums = replace(result, name="%zeros", element=problem.accumulator)
        product = main.zeros(_row_major(problem, sums))
    else:
        factors = [_decoded(main, problem, specs[side], tensors[side]) for side in (0, 1)]
        product = write(main, problem, *factors, result)
    added = dict(zip(specs[2:], tensors[2:], strict=True))
    result = write_epilogue(main, problem, product, added, result)
    marks = {"problem": json.dumps(to_record(problem))} if states_problem else _settings(problem)
    return main.text(result.name, result.type, marks, _marks(problem, problem.result))


def is_empty(problem: Problem) -> bool:
    return not all(spec.size for spec in (*problem.operands[:2], problem.result))


def is_stated(problem: Problem) -> bool:
    """Say whether the payload must state its problem in an attribute, for the reader's sake.

    The reader cannot infer such a problem from the ops alone.
    """
    has_mode = isinstance(problem, Conv) and problem.padding_mode != "zeros"
    has_choices = problem._dynamic and problem._dynamic != Dynamic(problem._dynamic.max)
    is_mixed = is_integer(problem.operands[0].dtype) != is_integer(problem.accumulator)
    return bool(is_empty(problem) or is_mixed or has_mode or has_choices or problem._extents[1:])


def _define_extents(
    main: Function, problem: Problem, tensors: dict[TensorSpec, TensorValue]
) -> None:
    """Read each dynamic extent from an argument's shape, or else add an argument for it."""
    for extent in problem._extents:
        if not isinstance(size := as_size(extent.number, extent.allowed), Formula):
            continue
        name = f"%size.{extent.number - 1}" if "[" in extent.name else f"%{extent.name}.size"
        if not (witness := extent.witness(problem.operands)):
            given = main.parameter(f"{name}.i32", "i32")
            main.name_extent(size, main.define(name, f"arith.index_cast {given} : i32 to index"))
            continue
        tensor, length = tensors[witness.spec], witness.spec._sizes[witness.axis]
        axis = main.constant(tensor.shape.index(length), "index")
        value = main.define(
            name if length == size else "%length",
            f"tensor.dim {tensor.name}, {axis} : {tensor.type}",
        )
        if length != size:
            derived = main.affine_map("n", [f"n * {witness.stride} + {extent.told(witness, 0)}"])
            value = main.define(name, f"affine.apply {derived}({value})")
        main.name_extent(size, value)


def _settings(problem: Problem) -> dict[str, object]:
    """Return the function's attributes: what the ops do not say about a problem."""
    settings = {
        "max_extent": problem._dynamic and problem._dynamic.max,
        "precision": problem.precision != "full" and problem.precision,
        "strict": problem.strict,
        # Several paddings can give the same data gradient.
        "padding": isinstance(problem, Conv) and problem.op == "backward_data" and problem.padding,
    }
    return {name: value for name, value in settings.items() if value}


def _row_major(problem: Problem, result: TensorValue) -> TensorValue:
    """Return the result's tensor in row-major shape, which the sums have in any layout."""
    *outer, rows, columns = result.shape
    return replace(result, shape=(*outer, columns, rows)) if problem.result.column_major else result


def _stored(spec: TensorSpec) -> TensorValue:
    if packing(spec.dtype):
        return TensorValue(f"%{spec.name}", (spec.nbytes,), "i8")
    shape = list(spec._sizes)
    if spec.column_major:
        shape[-2:] = shape[-1], shape[-2]
    return TensorValue(f"%{spec.name}", tuple(shape), element_of(spec.dtype))


def _marks(problem: Problem, spec: TensorSpec) -> dict[str, object]:
    """Return a tensor's attributes: what its type does not say about it."""
    if isinstance(problem, Conv):
        is_weight = spec is problem.operands[1] or spec is problem.result
        marked = is_weight and spec.name.endswith("weight") and problem.weight_layout
        return {"layout": marked} if marked else {}
    # A packed b is always column-major, so mark what `b_layout` says.
    if spec.name == "b" and packing(spec.dtype):
        return {"column_major": True} if problem.b_layout == "col" else {}
    return {"column_major": True} if spec.column_major else {}


def _decoded(
    main: Function, problem: Problem, spec: TensorSpec, tensor: TensorValue
) -> TensorValue:
    """Unpack or widen a factor where needed, as linalg's named ops read integers as signed."""
    if packing(spec.dtype):
        unpacked = TensorValue(f"{tensor.name}.unpacked", spec.storage_shape, "f32")
        main.call(helpers.unpack(spec), unpacked.name, [tensor.name])
        return unpacked
    zero_point = problem.input_zero_point if spec is problem.operands[0] else 0
    element = problem.accumulator
    if not is_integer(spec.dtype) or (spec.dtype != "u8" and not zero_point and element == "i32"):
        return tensor
    extend = "arith.extui" if spec.dtype == "u8" else "arith.extsi"
    wide = main.empty(TensorValue(f"{tensor.name}.wide", tensor.shape, element))
    with main.block(
        f"linalg.map ins({tensor.typed}) outs({wide.typed}) (%x.i8: i8, %x.{element}: {element})",
        f"{tensor.name}.{element}",
    ) as name:
        value = main.define("%wide", f"{extend} %x.i8 : i8 to i32")
        if zero_point:
            value = main.define(
                "%centred", f"arith.subi {value}, {main.constant(zero_point, 'i32')} : i32"
            )
        if element != "i32":
            value = main.define("%float", f"arith.sitofp {value} : i32 to {element}")
        main.add(f"linalg.yield {value} : {element}")
    return TensorValue(name, tensor.shape, element)


def _matmul(
    main: Function, gemm: Gemm, a: TensorValue, b: TensorValue, result: TensorValue
) -> TensorValue:
    batch, maps = "b" * (gemm.batch is not None), ""
    turned = [spec.column_major for spec in gemm.operands[:2]]
    if any(turned):
        indices = "km" if turned[0] else "mk", "nk" if turned[1] else "kn", "mn"
        listed = (main.affine_map(f"{batch}mnk", batch + axes) for axes in indices)
        maps = f" indexing_maps = [{', '.join(listed)}]"
    zeros = main.zeros(_row_major(gemm, TensorValue("%zeros", result.shape, gemm.accumulator)))
    return main.structured(f"linalg.{'batch_' * bool(batch)}matmul{maps}", [a, b], zeros)
