"""Writes the epilogue, as one elementwise op on the sums."""

from collections.abc import Mapping
from dataclasses import replace

from convgen._frontends.linalg.writing import helpers
from convgen._frontends.linalg.writing.function import Function, TensorValue, element_of
from convgen._problem import Conv, Problem, TensorSpec
from convgen._problem.dtypes import is_integer, is_wide_float


def write_epilogue(
    main: Function,
    problem: Problem,
    sums: TensorValue,
    added: Mapping[TensorSpec, TensorValue],
    like: TensorValue,
) -> TensorValue:
    """Return the result, which has the type of `like`. `added` are the epilogue's operands."""
    epilogue, turned = problem.epilogue, problem.result.column_major
    is_plain = epilogue.trivial and not epilogue.output_zero_point
    if is_plain and problem.out_dtype == problem.accumulator and not turned:
        return sums
    logical = result_axes(problem)
    stored = [*logical[:-2], logical[-1], logical[-2]] if turned else logical
    channel = logical[problem._channel_axis]
    indices = {"scalar": [], "channel": [channel], "image_channel": [logical[0], channel]}
    kinds = epilogue._operands
    operands = [(tensor, indices.get(kinds[spec.name], stored)) for spec, tensor in added.items()]
    operands = [(sums, logical), *operands, (main.empty(like), stored)]
    names = ["%sum", *(f"%{spec.name}.at" for spec in added), "%unused"]
    loops = dict.fromkeys(stored, "parallel")
    with main.generic(like.name, loops, operands, names) as (result, (total, *elements, _)):
        value = _finished(main, problem, total, dict(zip(added, elements, strict=True)))
        main.add(f"linalg.yield {value} : {like.element}")
    return replace(like, name=result.name)


def result_axes(problem: Problem) -> list[str]:
    """Return a letter for each axis of the sums."""
    if not isinstance(problem, Conv):
        return list("bmn"[-len(problem.result.shape) :])
    if problem.op == "backward_weight":
        return list(problem._weight_order)
    space = problem._tap_letters
    return list(f"n{space}c" if problem.layout == "channels_last" else f"nc{space}")


def _finished(main: Function, problem: Problem, y: str, elements: Mapping[TensorSpec, str]) -> str:
    epilogue, out, element = problem.epilogue, problem.out_dtype, problem.accumulator
    if element != "i32" or not (epilogue.trivial and is_integer(out)):
        element = "f64" if element == "f64" else "f32"
        y = _as_float(main, y, problem.accumulator, element)
    given = {s.name: _as_float(main, value, s.dtype, element) for s, value in elements.items()}

    def combine(name: str, op: str, left: str, right: str) -> str:
        return main.define(name, f"arith.{op} {left}, {right} : {element}")

    if epilogue.alpha != 1:
        y = combine("%scaled", "mulf", y, main.constant(epilogue.alpha, element, "%alpha"))
    if epilogue.scale:
        y = combine("%scaled", "mulf", y, given["scale"])
    if epilogue.beta:
        residual = given["residual"]
        if epilogue.beta != 1:
            beta = main.constant(epilogue.beta, element, "%beta")
            residual = combine("%weighted", "mulf", residual, beta)
        y = combine("%added", "addf", y, residual)
    if epilogue.bias:
        y = combine("%biased", "addf", y, given["bias"])
    if epilogue.activation:
        function = helpers.activation(epilogue.activation, list(epilogue.extra), element)
        y = main.call(function, "%activated", [y, *(given[name] for name in epilogue.extra)])
    if out == element and not epilogue.output_zero_point:
        return y
    if is_wide_float(out):
        return main.define("%rounded", f"arith.truncf {y} : {element} to {out}")
    return main.call(helpers.saturate(element, out, epilogue.output_zero_point), "%rounded", [y])


def _as_float(main: Function, value: str, dtype: str, element: str) -> str:
    if dtype == element:
        return value
    op = "uitofp" if dtype == "u8" else "sitofp" if is_integer(dtype) else "extf"
    return main.define(
        f"{value}.{element}", f"arith.{op} {value} : {element_of(dtype)} to {element}"
    )
