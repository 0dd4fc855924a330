"""Reads a dynamic problem's extent from the operands of a call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convgen._errors import OperandError
from convgen._problem.base import BaseProblem


def extent_of(problem: BaseProblem, given: Mapping[str, Any]) -> int:
    """That of the first given operand that has the dynamic axis. One of them must."""
    spec, axis = next(
        (spec, spec.dynamic_axis)
        for spec in problem.operands
        if spec.dynamic_axis is not None and spec.name in given
    )
    value = given[spec.name]
    shape = tuple(value.shape if hasattr(value, "shape") else np.shape(value))
    if len(shape) != len(spec.shape) or shape[axis] > spec.shape[axis]:
        raise OperandError(
            f"{spec.name} has shape {shape} and must have {spec.shape}, or a smaller "
            f"{problem._SIZED} along axis {axis}: the problem has {problem._dynamic}."
        )
    return int(shape[axis])
