"""Reads tables of layers, and picks the problems to run from them."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from convgen import Conv, Epilogue, Gemm, ProblemError
from scripts.compiling import Problem
from scripts.errors import ScriptError

TABLES = Path(__file__).parent / "tables"
PASSES = ("forward", "backward_data", "backward_weight", "gemm")


@dataclass(frozen=True)
class Numerics:
    """What `--dtype` stands for."""

    passes: tuple[str, ...]
    dtype: str | tuple[str, str]
    out_dtype: str | None = None
    epilogue: Epilogue = Epilogue()

    def applied(self, problem: Problem) -> Problem:
        fields: dict[str, Any] = {
            "dtype": self.dtype,
            "out_dtype": self.out_dtype,
            "accumulator": None,
        }
        return replace(problem, **fields, epilogue=self.epilogue)


DTYPES = {
    "f32": Numerics(PASSES, "f32"),
    "bf16": Numerics(PASSES[:3], "bf16"),
    "int8": Numerics(PASSES[:1], ("u8", "i8"), "u8", Epilogue(scale=True, bias=True)),
}

_COUNTS = ("batch", "in_channels", "out_channels", "groups")
_PER_AXIS = ("size", "kernel", "stride", "padding", "dilation")
_CONV_COLUMNS = ("name", "family", *_COUNTS, *_PER_AXIS)
_GEMM_COLUMNS = ("name", "m", "n", "k", "a_layout", "b_layout")


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    problem: Problem
    batch_factor: int = 1

    @property
    def pass_name(self) -> str:
        return self.problem.op if isinstance(self.problem, Conv) else "gemm"

    def enlarged(self, factor: int) -> "Case":
        """With `factor` times the batch, or the rows of a GEMM."""
        extent = "batch" if isinstance(self.problem, Conv) else "m"
        change = {extent: factor * getattr(self.problem, extent)}
        return replace(self, problem=replace(self.problem, **change), batch_factor=factor)


def read_table(path: Path, layout: str = "channels_last") -> list[Case]:
    """The three passes of each convolution in a CSV file, or its GEMMs."""
    (_, header), *rows = _rows(path)
    header = [cell.lower() for cell in header]
    convs, gemms = (
        all(header.count(column) == 1 for column in columns)
        for columns in (_CONV_COLUMNS, _GEMM_COLUMNS)
    )
    if not convs and not gemms:
        raise ScriptError(
            f"{path} starts with {','.join(header)!r}. Its first line must name the columns "
            f"{','.join(_CONV_COLUMNS)} or {','.join(_GEMM_COLUMNS)}."
        )
    cases: list[Case] = []
    for line, cells in rows:
        try:
            if len(cells) != len(header):
                raise ScriptError(f"it has {len(cells)} cells and the header has {len(header)}.")
            row = dict(zip(header, cells, strict=True))
            if not row["name"]:
                raise ScriptError("the layer has no name.")
            cases += _conv_cases(row, layout) if convs else [_gemm_case(row)]
            if not cases[-1].problem.flops:
                raise ScriptError("it is empty, so there is nothing to time.")
        except (ScriptError, ProblemError) as error:
            raise ScriptError(f"{path}, line {line}: {error}") from None
    return cases


def select(cases: Sequence[Case], passes: Collection[str], patterns: Sequence[str]) -> list[Case]:
    """The cases of `passes` whose name or family matches a pattern, in the order of `PASSES`."""

    def matches(case: Case, pattern: str) -> bool:
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.family, pattern)

    wanted = [case for case in cases if case.pass_name in passes]
    for pattern in patterns:
        if not any(matches(case, pattern) for case in wanted):
            raise ScriptError(f"{pattern!r} matches no layer or family of {', '.join(passes)}.")
    chosen = [case for case in wanted if any(matches(case, pattern) for pattern in patterns)]
    return sorted(chosen, key=lambda case: PASSES.index(case.pass_name))


def in_dtype(cases: Sequence[Case], dtype: str) -> list[Case]:
    numerics = DTYPES[dtype]
    for case in cases:
        if case.pass_name not in numerics.passes:
            timed = ", ".join(numerics.passes)
            raise ScriptError(f"--dtype {dtype} times {timed}, and not {case.pass_name}.")
    return [replace(case, problem=numerics.applied(case.problem)) for case in cases]


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """The cells of each line that holds any, by line number."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        reader = csv.reader(lines, delimiter=max(",;\t", key="".join(lines).count))
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ScriptError(f"{path} must be CSV text in UTF-8: {error}") from None
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if len(rows) < 2:
        raise ScriptError(f"{path} must have a header and at least one layer.")
    return rows


def _conv_cases(row: dict[str, str], layout: str) -> Iterator[Case]:
    geometry: dict[str, Any] = {column: _integer(column, row[column]) for column in _COUNTS}
    for column in _PER_AXIS:
        values = [_integer(column, text) for text in re.split("[xX×]", row[column])]
        geometry[column] = values if len(values) > 1 else values[0]
        if column == "padding" and min(values) < 0:
            raise ScriptError(f"padding={row[column]} crops, which the peers cannot do.")
    for op in PASSES[:3]:
        yield Case(row["name"], row["family"], Conv(**geometry, op=op, layout=layout))


def _gemm_case(row: dict[str, str]) -> Case:
    m, n, k = (_integer(column, row[column]) for column in "mnk")
    gemm = Gemm(m, n, k, a_layout=row["a_layout"].lower(), b_layout=row["b_layout"].lower())
    return Case(row["name"], "gemm", gemm)


def _integer(column: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ScriptError(f"{column}={text!r} must be a whole number in plain digits.") from None
