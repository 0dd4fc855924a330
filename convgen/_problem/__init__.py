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
    "from_record",
    "to_record",
]

Problem = Conv | Gemm

_KINDS: dict[str, type[Problem]] = {"conv": Conv, "gemm": Gemm}


def to_record(problem: Problem) -> dict[str, Any]:
    """Return the problem as plain JSON values."""
    return {"kind": type(problem).__name__.lower(), **asdict(problem)}


def from_record(record: dict[str, Any]) -> Problem:
    arguments: dict[str, Any] = record | {"epilogue": Epilogue(**record["epilogue"])}
    kind = _KINDS[arguments.pop("kind")]
    if isinstance(extent := arguments[kind._SIZED], dict):
        arguments[kind._SIZED] = Dynamic(**extent)
    return kind(**arguments)
