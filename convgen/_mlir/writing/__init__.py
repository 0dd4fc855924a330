"""Writes a problem as linalg on tensors, with no schedule. `_mlir/reading` is the way back.

It is written as text, since MLIR's printer would replace the values' names by numbers.
"""

import json
from dataclasses import replace
from typing import Any

from convgen._mlir.writing import convolution, helpers
from convgen._mlir.writing.epilogue import write_epilogue
from convgen._mlir.writing.function import Function, Tensor, element_of, wrapped
from convgen._problem import Conv, Gemm, Problem, TensorSpec, to_record
from convgen._problem.dtypes import packing


def write_payload(problem: Problem) -> str:
    """Return a function that takes the operands and returns the result, in their storage shapes."""
    main, specs = Function("main"), problem.operands
    tensors = [main.argument(_stored(problem, spec), _marks(problem, spec)) for spec in specs]
    if sized := next((each for each in tensors if each.sizes), None):
        axis = main.constant(sized.shape.index(sized.sizes[0]), "index")
        main.define(sized.sizes[0], f"tensor.dim {sized.name}, {axis} : {sized.type}")
    result = _stored(problem, problem.result)
    marks: dict[str, object]
    if is_empty(problem):  # No op of linalg can say what it would multiply.
        sums = replace(result, name="%zeros", element=problem.accumulator)
        product, marks = (
            main.zeros(_row_major(problem, sums)),
            {"empty": json.dumps(to_record(problem))},
        )
    else:
        factors = [_decoded(main, problem, specs[side], tensors[side]) for side in (0, 1)]
        write: Any = convolution.write if isinstance(problem, Conv) else _matmul
        product, marks = write(main, problem, *factors, result), _settings(problem)
    added = dict(zip(specs[2:], tensors[2:], strict=True))
    result = write_epilogue(main, problem, product, added, result)
    return wrapped(main.text(result.name, result.type, marks, _marks(problem, problem.result)))


def is_empty(problem: Problem) -> bool:
    return not all(spec.size for spec in (*problem.operands[:2], problem.result))


def _settings(problem: Problem) -> dict[str, object]:
    """Return what the ops do not say about a problem."""
    settings = {
        "max_extent": problem._dynamic and problem._dynamic.max,
        "precision": problem.precision != "full" and problem.precision,
        "strict": problem.strict,
        # Several paddings can give the same data gradient.
        "padding": isinstance(problem, Conv) and problem.op == "backward_data" and problem.padding,
    }
    return {name: value for name, value in settings.items() if value}


def _row_major(problem: Problem, result: Tensor) -> Tensor:
    """Return the result's tensor as the sums have it, whatever the result's layout."""
    *outer, rows, columns = result.shape
    return replace(result, shape=(*outer, columns, rows)) if problem.result.column_major else result


def _stored(problem: Problem, spec: TensorSpec) -> Tensor:
    if packing(spec.dtype):
        return Tensor(f"%{spec.name}", (spec.nbytes,), "i8")
    shape: list[int | str] = list(spec.shape)
    if spec.dynamic_axis is not None:
        shape[spec.dynamic_axis] = f"%{problem._SIZED}.size"
    if spec.column_major:
        shape[-2:] = shape[-1], shape[-2]
    return Tensor(f"%{spec.name}", tuple(shape), element_of(spec.dtype))


def _marks(problem: Problem, spec: TensorSpec) -> dict[str, object]:
    """Return what a tensor's type does not say about it."""
    if isinstance(problem, Conv):
        is_weight = spec is problem.operands[1] or spec is problem.result
        marked = is_weight and spec.name.endswith("weight") and problem.weight_layout
        return {"layout": marked} if marked else {}
    if spec.name == "b" and packing(spec.dtype):  # which is column-major whatever `b_layout` says
        return {"column_major": True} if problem.b_layout == "col" else {}
    return {"column_major": True} if spec.column_major else {}


def _decoded(main: Function, problem: Problem, spec: TensorSpec, tensor: Tensor) -> Tensor:
    """Return a factor in a form that linalg's named ops multiply rightly, as signed numbers."""
    if packing(spec.dtype):
        unpacked = Tensor(f"{tensor.name}.unpacked", spec.storage_shape, "f32")
        main.call(helpers.unpack(spec), unpacked.name, [tensor.name])
        return unpacked
    zero_point = problem.input_zero_point if spec is problem.operands[0] else 0
    if spec.dtype != "u8" and not zero_point:
        return tensor
    extend = "arith.extui" if spec.dtype == "u8" else "arith.extsi"
    wide = main.empty(Tensor(f"{tensor.name}.wide", tensor.shape, "i32"))
    with main.block(
        f"linalg.map ins({tensor.typed}) outs({wide.typed}) (%x.i8: i8, %x.i32: i32)",
        f"{tensor.name}.i32",
    ) as name:
        value = main.define("%wide", f"{extend} %x.i8 : i8 to i32")
        if zero_point:
            value = main.define(
                "%centred", f"arith.subi {value}, {main.constant(zero_point, 'i32')} : i32"
            )
        main.add(f"linalg.yield {value} : i32")
    return Tensor(name, tensor.shape, "i32")


def _matmul(main: Function, gemm: Gemm, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    batch, maps = "b" * (gemm.batch is not None), ""
    turned = [spec.column_major for spec in gemm.operands[:2]]
    if any(turned):
        indices = "km" if turned[0] else "mk", "nk" if turned[1] else "kn", "mn"
        listed = (main.affine_map(f"{batch}mnk", batch + each) for each in indices)
        maps = f" indexing_maps = [{', '.join(listed)}]"
    zeros = main.zeros(_row_major(gemm, Tensor("%zeros", result.shape, gemm.accumulator)))
    return main.structured(f"linalg.{'batch_' * bool(batch)}matmul{maps}", [a, b], zeros)
