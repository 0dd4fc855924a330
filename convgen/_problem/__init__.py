"""What to compute: problems as checked, frozen data, and their answers in numpy."""

from dataclasses import asdict
from typing import Any

from convgen._problem.conv import Conv
from convgen._problem.dynamic import Dynamic
from convgen._problem.epilogue import Epilogue
from convgen._problem.gemm import Gemm
from convgen._problem.tensor import TensorSpec

__all__ = [
    "Conv",
    "Dynamic",
    "Epilogue",
    "Gemm",
    "Problem",
    "TensorSpec",
    "format_version",
    "from_record",
    "to_record",
]

Problem = Conv | Gemm

_KINDS: dict[str, type[Problem]] = {"conv": Conv, "gemm": Gemm}
# What version 1 of the formats knows: these activations, and none of these fields.
_FIRST_ACTIVATIONS = (None, "relu", "relu6", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
_ADDED_FIELDS = {"weight_layout": None}


def to_record(problem: Problem) -> dict[str, Any]:
    """Return the problem as plain JSON values. Fields that version 1 lacks are there if used."""
    record = {"kind": type(problem).__name__.lower(), **asdict(problem)}
    if extra := record["epilogue"].pop("extra"):
        record["epilogue"]["extra"] = [[name, kind] for name, kind in extra.items()]
    for name, unused in _ADDED_FIELDS.items():
        if record.get(name, unused) == unused:
            record.pop(name, None)
    return record


def format_version(problem: Problem) -> int:
    """Return the first version of the file formats that can describe the problem."""
    is_new = to_record(problem).keys() & _ADDED_FIELDS
    return 2 if is_new or problem.epilogue.activation not in _FIRST_ACTIVATIONS else 1


def from_record(record: dict[str, Any]) -> Problem:
    epilogue = dict(record["epilogue"])
    epilogue["extra"] = dict(epilogue.get("extra", ()))
    arguments: dict[str, Any] = record | {"epilogue": Epilogue(**epilogue)}
    kind = _KINDS[arguments.pop("kind")]
    if isinstance(extent := arguments[kind._SIZED], dict):
        arguments[kind._SIZED] = Dynamic(**extent)
    return kind(**arguments)
