"""Builds an MLIR function as lines of text, with the tensor ops that payloads are made of."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convgen._problem.formula import Formula, Monomial, Quotient, Size

# Every attribute that convgen writes or reads starts with this.
PREFIX = "convgen."
ELEMENTS = {"f8e4m3": "f8E4M3FN", "f8e5m2": "f8E5M2", "f4e2m1": "f4E2M1FN", "u8": "i8"}

# Lines longer than `_COLUMNS` are broken before these, as long as the text fits in `_LINES` lines.
_BREAKS = re.compile(
    r" (?=ins\(|outs\(|affine_map<|iterator_types|attributes |"
    r"%[\w.]+: tensor|: tensor<\S* (?:in)?to )"
)
_COLUMNS, _LINES = 120, 59


def element_of(dtype: str) -> str:
    return ELEMENTS.get(dtype, dtype)


def literal(value: Any) -> str:
    """Spell a bool, an int, ASCII text or a sequence of them as an attribute, which JSON does."""
    return json.dumps(value)


def attributes(values: Mapping[str, Any]) -> str:
    entries = (PREFIX + k + ("" if v is True else f" = {literal(v)}") for k, v in values.items())
    return f" {{{', '.join(entries)}}}" if values else ""


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class TensorValue:
    name: str
    shape: tuple[Size, ...]
    element: str

    @property
    def type(self) -> str:
        sizes = ("?" if isinstance(size, Formula) else str(size) for size in self.shape)
        return f"tensor<{'x'.join([*sizes, self.element])}>"

    @property
    def typed(self) -> str:
        return f"{self.name} : {self.type}"

    @property
    def sizes(self) -> list[Formula]:
        return [size for size in self.shape if isinstance(size, Formula)]


@dataclass(frozen=True)
class Helper:
    """A private function that `main` calls."""

    name: str
    type: str
    text: str


class Function:
    """The lines of one function as they are written, and the helpers that it calls."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._parameters: list[tuple[str, str, str]] = []
        self._lines: list[str] = []
        self._helpers: list[Helper] = []
        self._names: set[str] = set()
        self._constants: dict[tuple[str, str], str] = {}
        self._sizes: dict[Size, str] = {}
        self._extents: dict[int, str] = {}
        self._depth = 1

    def parameter(self, name: str, type_: str, marks: Mapping[str, Any] | None = None) -> str:
        self._parameters.append((name := self.fresh(name), type_, attributes(marks or {})))
        return name

    def argument(self, tensor: TensorValue, marks: Mapping[str, Any] | None = None) -> TensorValue:
        return replace(tensor, name=self.parameter(tensor.name, tensor.type, marks))

    def fresh(self, name: str) -> str:
        """Return `name`, with a number after it if it is taken."""
        numbered = (f"{name}.{n}" if n else name for n in range(len(self._names) + 1))
        self._names.add(name := next(option for option in numbered if option not in self._names))
        return name

    def add(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def define(self, name: str, op: str) -> str:
        self.add(f"{(name := self.fresh(name))} = {op}")
        return name

    @contextmanager
    def block(self, header: str, name: str, ending: str = "") -> Iterator[str]:
        """Define `name` by an op whose region holds the lines that are added meanwhile."""
        name, constants = self.define(name, f"{header} {{"), dict(self._constants)
        self._depth, names = self._depth + 1, set(self._names)
        yield name
        self._depth, self._constants, self._names = self._depth - 1, constants, names
        self.add(f"}}{ending}")

    def constant(self, number: float, type_: str, name: str = "") -> str:
        """Define a constant, or reuse one in scope.

        A named constant that f32 would round is written in f64 and truncated, so that the reader
        gets all its digits back.
        """
        text = str(int(number)) if type_[0] == "i" else _float(number, type_)
        if (text, type_) not in self._constants:
            op = f"arith.constant {text} : {type_}"
            with np.errstate(over="ignore"):
                if name and type_ == "f32" and float(str(np.float32(number))) != number:
                    op = f"arith.truncf {self.constant(number, 'f64', f'{name}.f64')} : f64 to f32"
            spelled = f"%c{number:.3g}".replace("+", "")
            self._constants[text, type_] = self.define(name or spelled, op)
        return self._constants[text, type_]

    def affine_map(self, loops: Sequence[str], indices: Sequence[str]) -> str:
        return f"affine_map<({listed(loops)}) -> ({listed(indices)})>"

    def name_extent(self, extent: Formula, value: str) -> None:
        """Record which value holds one of the call's extents."""
        self._sizes[extent] = self._extents[min(extent.variables)] = value

    def sizes(self, sizes: Iterable[Size]) -> str:
        """Spell a list of sizes, computing each dynamic one on first use.

        Call it outside regions.
        """
        return listed(map(self._size, sizes))

    def _size(self, size: Size) -> str:
        if not isinstance(size, Formula):
            return str(size)
        if size not in self._sizes:
            numbers = sorted(size.variables)
            letters = dict(zip(numbers, "nopqrs", strict=False))
            symbols = f"({listed(letters.values())})"
            # Only symbols may be multiplied by each other.
            mapped = f"affine_map<{symbols if len(numbers) == 1 else f'()[{symbols[1:-1]}]'}"
            values = listed(self._extents[number] for number in numbers)
            operands = f"({values})" if len(numbers) == 1 else f"()[{values}]"
            applied = f"affine.apply {mapped} -> ({_spelled(size, letters)})>{operands}"
            self._sizes[size] = self.define("%size", applied)
        return self._sizes[size]

    def call(self, helper: Helper, name: str, arguments: Sequence[str]) -> str:
        self._helpers.append(helper)
        return self.define(name, f"func.call @{helper.name}({listed(arguments)}) : {helper.type}")

    def empty(self, like: TensorValue) -> TensorValue:
        op = f"tensor.empty({self.sizes(like.sizes)}) : {like.type}"
        return replace(like, name=self.define("%empty", op))

    def zeros(self, like: TensorValue) -> TensorValue:
        zero, empty = self.constant(0, like.element, "%zero"), self.empty(like)
        op = f"linalg.fill ins({zero} : {like.element}) outs({empty.typed}) -> {like.type}"
        return replace(like, name=self.define(like.name, op))

    def structured(
        self, header: str, inputs: Sequence[TensorValue], start: TensorValue
    ) -> TensorValue:
        """Apply a named linalg op that accumulates into `start`."""
        op = f"{header} {_operands(inputs, start)} -> {start.type}"
        return replace(start, name=self.define("%product", op))

    @contextmanager
    def generic(
        self,
        name: str,
        loops: Mapping[str, str],
        operands: Sequence[tuple[TensorValue, Sequence[str]]],
        elements: Sequence[str],
        marks: str = "",
    ) -> Iterator[tuple[TensorValue, list[str]]]:
        """Open a `linalg.generic` that writes its last operand.

        `loops` maps each loop's name to its iterator type.
        """
        *inputs, output = tensors = [tensor for tensor, _ in operands]
        maps = listed(self.affine_map(list(loops), indices) for _, indices in operands)
        traits = f"{{indexing_maps = [{maps}], iterator_types = {literal(list(loops.values()))}}}"
        header = f"linalg.generic {traits} {_operands(inputs, output)}"
        header, names = header + f" attrs = {{{marks}}}" * bool(marks), map(self.fresh, elements)
        with self.block(header, name, f" -> {output.type}") as result:
            typed = {
                argument: tensor.element for argument, tensor in zip(names, tensors, strict=True)
            }
            self.label(typed)
            yield replace(output, name=result), list(typed)

    @contextmanager
    def generate(
        self, like: TensorValue, loops: Sequence[str], marks: str = ""
    ) -> Iterator[tuple[TensorValue, dict[str, str]]]:
        """Open an op that computes each element of a tensor. Yield the tensor and the indices."""
        kinds, operands = dict.fromkeys(loops, "parallel"), [(self.empty(like), loops)]
        with self.generic(like.name, kinds, operands, ["%unused"], marks) as (result, _):
            numbered = enumerate(loops)
            yield (
                result,
                {a: self.define(f"%{a}", f"linalg.index {n} : index") for n, a in numbered},
            )

    def label(self, arguments: Mapping[str, str]) -> None:
        """Begin a region's block, with these names and types as its arguments."""
        typed = listed(f"{name}: {type_}" for name, type_ in arguments.items())
        self._lines.append("  " * (self._depth - 1) + f"^bb0({typed}):")

    def text(self, result: str, type_: str, marks: Mapping[str, Any], of_result: Any = None) -> str:
        """Return the text of the function, which returns `result`, followed by its helpers."""
        self.add(f"return {result} : {type_}")
        parameters = listed(f"{name}: {kind}{marked}" for name, kind, marked in self._parameters)
        returned = f"({type_}{attributes(of_result)})" if of_result else type_
        head = f"func.func {'private ' * (self.name != 'main')}@{self.name}({parameters})"
        head += f" -> {returned}{' attributes' * bool(marks)}{attributes(marks)} {{"
        body = "".join(f"{line}\n" for line in (head, *self._lines, "}"))
        return body + "".join(helper.text for helper in self._helpers)

    def helper(self, result: str, type_: str, marks: Mapping[str, Any]) -> Helper:
        signature = f"({listed(kind for _, kind, _ in self._parameters)}) -> {type_}"
        return Helper(self.name, signature, self.text(result, type_, marks))


def _operands(inputs: Sequence[TensorValue], output: TensorValue) -> str:
    names, types = (
        listed(tensor.name for tensor in inputs),
        listed(tensor.type for tensor in inputs),
    )
    return f"{f'ins({names} : {types}) ' if inputs else ''}outs({output.typed})"


def _spelled(size: Formula, letters: Mapping[int, str]) -> str:
    """Spell a formula as an affine expression, with a letter for each of the call's extents."""

    def atom(part: Any) -> str:
        if isinstance(part, Quotient):
            return f"(({_spelled(part.numerator, letters)}) floordiv {part.divisor})"
        return letters[part.number]

    def term(product: Monomial, factor: int) -> str:
        return " * ".join([*map(atom, product), *[str(factor)] * (factor != 1 or not product)])

    return " + ".join(term(*pair) for pair in size.terms).replace("+ -", "- ")


def _float(number: float, type_: str) -> str:
    with np.errstate(over="ignore"):
        stored = np.float64(number) if type_ == "f64" else np.float32(number)
    if not np.isfinite(stored):
        return f"0x{int(stored.view(f'u{stored.itemsize}')):X}"
    digits, mark, exponent = repr(float(number)).partition("e")
    return f"{digits if '.' in digits else digits + '.0'}{mark}{exponent}"


def wrapped(text: str, most: float = _LINES) -> str:
    """Break a text's long lines, longest first, for as long as it fits in `most` lines."""
    lines = text.splitlines()
    spare = most - len(lines)
    for number in sorted(range(len(lines)), key=lambda n: -len(lines[n])):
        first, *pieces = _BREAKS.split(lines[number].lstrip())
        indent = lines[number].removesuffix(lines[number].lstrip())
        broken = [indent + first]
        for piece in pieces:
            if len(broken[-1]) + len(piece) >= _COLUMNS and spare > 0:
                broken.append(f"{indent}   ")
                spare -= 1
            broken[-1] += f" {piece}"
        lines[number] = "\n".join(broken)
    return "\n".join(lines) + "\n"
