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
_ADDED_FIELDS = {"weight_layout": None, "padding_mode": "zeros", "typical": None, "step": 1}


def to_record(problem: Problem) -> dict[str, Any]:
    """Return the problem as plain JSON values. Fields that version 1 lacks are there if used."""
    record = {
        "kind": type(problem).__name__.lower(),
        **asdict(problem, dict_factory=_without_unused),
    }
    if extra := record["epilogue"].pop("extra"):
        record["epilogue"]["extra"] = [[name, kind] for name, kind in extra.items()]
    return record


def _without_unused(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in pairs if (name, value) not in _ADDED_FIELDS.items()}


def format_version(problem: Problem) -> int:
    """Return the first version of the file formats that can describe the problem."""
    novelties = (
        to_record(problem).keys() & _ADDED_FIELDS,
        problem.epilogue.activation not in _FIRST_ACTIVATIONS,
        problem._extents[1:],
        problem._dynamic and problem._dynamic != Dynamic(problem._dynamic.max),
        problem.dtype in (("u8", "f32"), ("i8", "f32")),
    )
    return 2 if any(novelties) else 1


def from_record(record: dict[str, Any]) -> Problem:
    epilogue = dict(record["epilogue"])
    epilogue["extra"] = dict(epilogue.get("extra", ()))
    arguments: dict[str, Any] = record | {"epilogue": Epilogue(**epilogue)}
    kind = _KINDS[arguments.pop("kind")]
    arguments[kind._SIZED] = _extent(arguments[kind._SIZED])
    if "size" in arguments:
        arguments["size"] = list(map(_extent, arguments["size"]))
    return kind(**arguments)


def _extent(value: Any) -> Any:
    return Dynamic(**value) if isinstance(value, dict) else value
