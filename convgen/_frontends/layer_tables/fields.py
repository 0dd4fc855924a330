"""A problem as flat, named fields: the columns of a table, and the flags of the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from convgen._frontends.layer_tables import cells
from convgen._problem import Conv, Epilogue, Gemm, Problem
from convgen._problem.expression.operations import ACTIVATIONS
from convgen._support.errors import ProblemError

KINDS: dict[str, type[Problem]] = {"conv": Conv, "gemm": Gemm}
REQUIRED = {"conv": ("in_channels", "out_channels", "size", "kernel"), "gemm": ("m", "n", "k")}

# The longest text of a field, except for an expression and its list of operands.
_MAX_CHARACTERS = 500
_EPILOGUE = [field.name for field in fields(Epilogue)]


@dataclass(frozen=True)
class Field:
    parse: Callable[[str], Any]
    help: str
    keeps_case: bool = False

    def read(self, text: str) -> Any:
        text = " ".join((text if self.keeps_case else text.lower()).split())
        if len(text) > _MAX_CHARACTERS and not self.keeps_case:
            raise ValueError(f"has over {_MAX_CHARACTERS} characters")
        return self.parse(text)


FIELDS = {
    "batch": Field(cells.extent, "images (default: 1), or '<=64' for any count up to 64"),
    "in_channels": Field(cells.integer, "channels of the input"),
    "out_channels": Field(cells.integer, "channels of the output"),
    "size": Field(cells.size, "the input's extent: 3000, 56x56, or dynamic: '<=2048~640x320'"),
    "kernel": Field(cells.per_axis, "3, or for each axis: 1x7"),
    "stride": Field(cells.per_axis, "2, or 2x1"),
    "padding": Field(cells.padding, "1, 0x3, 0..1x0..1 (before..after), same, valid or full"),
    "padding_mode": Field(cells.word, "zeros, reflect, replicate or circular"),
    "dilation": Field(cells.per_axis, "2, or 2x1"),
    "groups": Field(cells.integer, "divides both channel counts"),
    "op": Field(cells.word, "forward, backward_data or backward_weight"),
    "layout": Field(cells.word, "channels_last or channels_first"),
    "weight_layout": Field(cells.word, "the order of the weight's axes, such as hwcf"),
    "m": Field(cells.extent, "rows of a, or '<=512' for any count up to 512"),
    "n": Field(cells.extent, "columns of b"),
    "k": Field(cells.extent, "length of the sums"),
    "a_layout": Field(cells.word, "row or col"),
    "b_layout": Field(cells.word, "row or col"),
    "c_layout": Field(cells.word, "row or col"),
    "dtype": Field(cells.pair, "f32, bf16, ..., or a pair: u8+i8, f32+nf4/32"),
    "accumulator": Field(cells.word, "the dtype of the sums"),
    "out_dtype": Field(cells.word, "the dtype of the result"),
    "input_zero_point": Field(cells.integer, "subtracted from the first operand"),
    "precision": Field(cells.word, "full or tf32"),
    "strict": Field(cells.flag, "no Winograd, no TF32, and a fixed order of summation"),
    "alpha": Field(cells.number, "multiplies the product"),
    "beta": Field(cells.number, "multiplies a residual operand"),
    "scale": Field(cells.flag, "take a factor for each channel"),
    "bias": Field(cells.flag, "take a bias for each channel"),
    "activation": Field(cells.activation, f"{', '.join(ACTIVATIONS)}, or an expression of y", True),
    "extra": Field(cells.extra, "the expression's operands: 'slope=channel gain=scalar'", True),
    "output_zero_point": Field(cells.integer, "added to an integer result"),
}


def fields_of(kind: str) -> list[str]:
    declared = {field.name for field in fields(KINDS[kind])}
    return [name for name in FIELDS if name in declared or name in _EPILOGUE]


def kind_of(problem: Problem) -> str:
    return type(problem).__name__.lower()


def guess_kind(values: Mapping[str, Any]) -> str:
    return "gemm" if values.keys() & REQUIRED["gemm"] and "size" not in values else "conv"


def make_problem(kind: str, values: Mapping[str, Any], spell: Callable[[str], str]) -> Problem:
    """Make a problem from flat fields. `spell` gives a field's name as the user knows it."""
    if stray := [spell(name) for name in values if name not in fields_of(kind)]:
        raise ProblemError(f"A {kind} takes no {' and no '.join(stray)}.")
    if missing := [spell(name) for name in REQUIRED[kind] if name not in values]:
        raise ProblemError(f"A {kind} needs {' and '.join(missing)}.")
    epilogue = Epilogue(**{name: values[name] for name in _EPILOGUE if name in values})
    arguments = {name: value for name, value in values.items() if name not in _EPILOGUE}
    return KINDS[kind](**arguments, epilogue=epilogue)


def values_of(problem: Problem) -> dict[str, Any]:
    """Return the whole geometry, and those other fields that are not at their defaults."""
    defaults = problem._numeric_defaults() | {name: getattr(Epilogue(), name) for name in _EPILOGUE}
    defaults["padding_mode"] = "zeros"
    values = {
        name: getattr(problem.epilogue if name in _EPILOGUE else problem, name)
        for name in fields_of(kind_of(problem))
    }
    return {name: value for name, value in values.items() if value != defaults.get(name)}
