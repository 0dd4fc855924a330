"""Reads linalg on tensors back into a problem, whoever wrote it.

The function is interpreted symbolically. That gives an element of the result as an expression of
one sum of products and of the arguments' elements, all at affine indices. `geometry` then finds the
convolution or GEMM that has those indices, and `epilogue` reads the rest of the expression.
"""

import contextlib
import json
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from convgen._codegen.ir.build import find
from convgen._frontends.linalg.reading.epilogue import read_epilogue
from convgen._frontends.linalg.reading.geometry import candidates
from convgen._frontends.linalg.reading.helpers import NONSENSE
from convgen._frontends.linalg.reading.interpreter import Interpreter
from convgen._frontends.linalg.reading.source import Refusal, SourceText, all_ops, printed
from convgen._frontends.linalg.reading.symbols import Argument
from convgen._frontends.linalg.writing import write_contraction, write_payload
from convgen._problem import Dynamic, Problem, TensorSpec, from_record
from convgen._problem.dtypes import packing
from convgen._problem.signature import Signature
from convgen._support.errors import ProblemError

# A dynamic payload is read with its extent set to each of these, and to its maximum. All the
# readings must give the same problem.
_TRIAL_EXTENTS = (2, 3)


@dataclass(frozen=True)
class Reading:
    """What a payload computes, and the op in it that sums the products."""

    problem: Problem
    signature: Signature
    op: Any


def read_payload(module: ir.Module, name: str) -> Reading:
    """Read a payload, or raise a `ProblemError` with the line and the op that cannot be read."""
    try:
        source = SourceText(module)
        if "problem" in source.marks:
            return _read_stated(module, source)
        return _read_dynamic(source) if source.is_dynamic else _read(source, 0)
    except Refusal as refusal:
        raise ProblemError(refusal.message(name)) from None
    except RecursionError:
        raise ProblemError(f"{name} nests its ops or its calls too deeply.") from None


def _read_stated(module: ir.Module, source: SourceText) -> Reading:
    """Read the problem from the function's attribute, if writing it again gives this payload."""
    with contextlib.suppress(*NONSENSE):
        problem = from_record(json.loads(source.marks["problem"]))
        texts = (write(problem) for write in (write_payload, write_contraction))
        if printed(module) in (printed(ir.Module.parse(text)) for text in texts):
            ops = (op for op in all_ops(module) if _multiplies(op))
            op = next(ops, None) or find(module, "linalg.fill")[0]
            return Reading(problem, Signature.plain(problem.operands, problem.result), op)
    raise Refusal(source.function, "is not the one that its attribute convgen.problem describes")


def _multiplies(op: Any) -> bool:
    if op.name == "linalg.generic":
        return "reduction" in str(op.attributes["iterator_types"])
    return op.name.startswith("linalg.") and any(
        w in op.name for w in ("conv_", "matmul", "contract")
    )


def _read_dynamic(source: SourceText) -> Reading:
    most = source.marks.get("max_extent")
    if type(most) is not int or most < 1:
        raise Refusal(
            source.function,
            "has a dynamic size. Give its greatest: `attributes {convgen.max_extent = 64}`",
        )
    extents = sorted({*_TRIAL_EXTENTS, max(most, *_TRIAL_EXTENTS)})
    first, *others = (_read(source, extent) for extent in extents)
    with Refusal.of_problem_errors(first.op):
        problem = first.problem.at(Dynamic(most))
        is_alike = all(
            reading.problem == problem.at(n) for reading, n in zip(others, extents[1:], strict=True)
        )
    specs = [
        replace(
            spec,
            shape=tuple(most if i == spec.dynamic_axis else n for i, n in enumerate(spec.shape)),
        )
        for spec in (*first.signature.arguments, first.signature.result)
    ]
    fed = zip((*problem.operands, problem.result), (*first.signature.sources, -1), strict=True)
    is_alike &= all(
        (spec.dynamic_axis is None) == (specs[i].dynamic_axis is None) for spec, i in fed
    )
    if not is_alike or first.problem != problem.at(extents[0]):
        raise Refusal(first.op, f"may be dynamic only in its {problem._SIZED}")
    signature = Signature(tuple(specs[:-1]), specs[-1], first.signature.sources)
    return Reading(problem, signature, first.op)


def _read(source: SourceText, extent: int) -> Reading:
    run = Interpreter(source, extent).run()
    refusals = []
    for geometry in candidates(run, source.marks):
        try:
            problem, loaded = read_epilogue(run, geometry, source.marks)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        names = dict(zip(reversed(loaded), reversed(problem.operands), strict=True))
        arguments = tuple(_spec(argument, names.get(argument.place)) for argument in run.arguments)
        signature = Signature(arguments, _spec(run.result, problem.result), tuple(loaded))
        return Reading(problem, signature, run.contraction.op)
    raise (
        refusals[0]
        if refusals
        else Refusal(
            run.contraction.op,
            "is not a matrix product or a convolution in layouts that convgen has",
        )
    )


def _spec(tensor: Argument, operand: TensorSpec | None) -> TensorSpec:
    """Describe an argument or the result, named after the first operand that it feeds."""
    if operand and packing(operand.dtype):
        return operand
    shape, dynamic = tensor.shape, tensor.dynamic_axis
    if turned := bool(tensor.marks.get("column_major")) and len(shape) > 1:
        shape, last = (*shape[:-2], shape[-1], shape[-2]), len(shape) - 1
        dynamic = {last: last - 1, last - 1: last}.get(dynamic, dynamic)  # type: ignore[arg-type]
    name = operand.name if operand else f"unused.{tensor.place}"
    return TensorSpec(name, shape, operand.dtype if operand else tensor.dtype, turned, dynamic)
