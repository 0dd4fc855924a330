"""Problems, which say what to compute, as checked and frozen data, with their NumPy reference."""

from dataclasses import asdict
from typing import Any

from convgen._problem.conv import Conv
from convgen._problem.dynamic import Dynamic
from convgen._problem.epilogue import Epilogue
from convgen._problem.gemm import Gemm
from convgen._problem.tensor import TensorSpec
from convgen._support.checks import Checks, is_sequence
from convgen._support.errors import ProblemError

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

_check = Checks(ProblemError)
_KINDS: dict[str, type[Problem]] = {"conv": Conv, "gemm": Gemm}
# Fields added after version 1 of the formats. A record omits them when they have these defaults.
_ADDED_FIELDS = {"weight_layout": None, "padding_mode": "zeros", "typical": None, "step": 1}


def to_record(problem: Problem) -> dict[str, Any]:
    """Return the problem as plain JSON values. Fields newer than version 1 appear only if used."""
    record = {
        "kind": type(problem).__name__.lower(),
        **asdict(problem, dict_factory=_without_unused),
    }
    if extra := record["epilogue"].pop("extra"):
        record["epilogue"]["extra"] = [[name, kind] for name, kind in extra.items()]
    return record


def _without_unused(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in pairs if (name, value) not in _ADDED_FIELDS.items()}


def from_record(record: Any) -> Problem:
    if not isinstance(record, dict):
        raise ProblemError("The problem must be a JSON object.")
    kind = _KINDS[_check.choice("kind", record.get("kind"), _KINDS)]
    arguments = _check.arguments(
        "The problem", {k: record[k] for k in record.keys() - {"kind"}}, kind
    )
    epilogue = _check.arguments("The epilogue", arguments.get("epilogue", {}), Epilogue)
    pairs = epilogue.get("extra", [])
    if not isinstance(pairs, list) or not all(map(_is_pair_of_words, pairs)):
        raise ProblemError("The epilogue's extra must list pairs of a name and a kind.")
    epilogue["extra"] = dict(pairs)
    arguments["epilogue"] = Epilogue(**epilogue)
    for name in arguments.keys() & {"batch", "size", "m", "n", "k"}:
        stored = arguments[name]
        arguments[name] = list(map(_extent, stored)) if is_sequence(stored) else _extent(stored)
    return kind(**arguments)


def _is_pair_of_words(value: Any) -> bool:
    return is_sequence(value) and [type(item) for item in value] == [str, str]


def _extent(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return Dynamic(**_check.arguments("A dynamic extent", value, Dynamic))
