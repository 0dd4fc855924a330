"""Element types, by convgen's names."""

from typing import Any

import numpy as np

from convgen._checks import is_sequence
from convgen._errors import ProblemError

NUMPY: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}

_BY_NUMPY_NAME = {dtype.name: name for name, dtype in NUMPY.items()}


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize


def dtype_name(parameter: str, value: Any) -> str:
    """convgen's name for a dtype given by that name, or as numpy or PyTorch spell it."""
    if is_sequence(value) and len(value) == 2:
        first, second = (dtype_name(parameter, item) for item in value)
        if first != second:
            raise ProblemError(f"{parameter}={value!r}: both operands must have one dtype.")
        return first
    spelled = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    name = _BY_NUMPY_NAME.get(spelled, spelled)
    if name not in NUMPY:
        raise ProblemError(f"{parameter}={value!r} is not supported. Use {' or '.join(NUMPY)}.")
    return name
