"""Functions: those of a kernel, routines that are inlined into them later, and libraries."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from iree.compiler import ir

from convgen._codegen.ir.build import attribute, block, create, find, run_passes
from convgen._codegen.ir.scope import SCOPE, Scope
from convgen._codegen.ir.value import Value

# The attribute of a module that lists the libraries whose functions it declares.
LIBRARIES = "convgen.libraries"
# The attributes of a function that is never inlined, so that its registers are allocated apart from
# its caller's.
APART: dict[str, Any] = {"sym_visibility": "private", "no_inline": True, "llvm.no_inline": True}


@contextmanager
def function(
    name: str,
    *arguments: ir.Type,
    results: Sequence[Value] = (),
    routines: dict[str, Any] | None = None,
    **attributes: Any,
) -> Iterator[list[Value]]:
    """Open a `func.func` as the insertion point, and yield its arguments.

    It returns what `results` holds at its end. Functions of one module share their `routines`.
    """
    op = create("func.func", regions=1, sym_name=name, **attributes)
    with block(op, *arguments) as values:
        token = SCOPE.set(
            scope := Scope(op.regions[0].blocks[0], {} if routines is None else routines)
        )
        try:
            yield list(map(Value, values))
            create("func.return", *results)
        finally:
            SCOPE.reset(token)
    types = [value.type for value in scope.block.arguments], [value.type for value in results]
    op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def call(name: str, *operands: Value, results: Sequence[ir.Type] = (), **tags: Any) -> list[Value]:
    op = create(
        "func.call", *operands, results=results, callee=ir.FlatSymbolRefAttr.get(name), **tags
    )
    return [Value(result) for result in op.results]


@contextmanager
def routine(name: str) -> Iterator[None]:
    """Emit the body of the `with` as a private function, and emit a call of that function."""
    with _defining(name, []) as definition:
        yield
    definition.call()


class Routine:
    """A private function whose body is emitted at its first call, and inlined by the schedule.

    The body may use any value that is visible at all the calls. Arguments and results may be lists,
    dicts and dataclasses of values. Anything else in an argument, such as a Python int, is a
    compile-time constant, and a call that differs in one gets a function of its own.
    """

    def __init__(self, name: str, body: Callable[..., Any], **attributes: Any) -> None:
        self._name, self._body, self._attributes = name, body, attributes
        self._definitions: list[tuple[Any, _Definition, Any]] = []

    def __call__(self, *arguments: Any, **tags: Any) -> Any:
        values: list[Value] = []
        pattern = _mapped(arguments, lambda value: values.append(value) or (value.type,))  # type: ignore[func-returns-value]
        known = (entry[1:] for entry in self._definitions if entry[0] == pattern)
        definition, returned = next(known, None) or self._define(pattern, arguments, values)
        results = dict(zip(definition.results, definition.call(*values, **tags), strict=True))
        return _mapped(returned, lambda value: results.get(value, value))

    def _define(
        self, pattern: Any, arguments: Any, values: list[Value]
    ) -> tuple["_Definition", Any]:
        with _defining(
            self._name, [value.type for value in values], **self._attributes
        ) as definition:
            pairs = zip(definition.parameters, values, strict=True)
            parameters = (
                parameter.named(given.name) if given.name else parameter
                for parameter, given in pairs
            )
            returned = self._body(*_mapped(arguments, lambda _: next(parameters)))
            results: dict[Value, Value] = {}
            _mapped(returned, lambda value: results.setdefault(value, value))
            definition.results.extend(value for value in results if value.is_of(definition.scope))
        self._definitions.append((pattern, definition, returned))
        return definition, returned


def _mapped(tree: Any, change: Callable[[Value], Any]) -> Any:
    """Return a tree of lists, tuples, dicts and dataclasses, with each value in it changed."""
    if isinstance(tree, Value):
        return change(tree)
    if type(tree) in (list, tuple):
        return type(tree)([_mapped(child, change) for child in tree])
    if type(tree) is dict:
        return {key: _mapped(child, change) for key, child in tree.items()}
    if is_dataclass(tree) and not isinstance(tree, type):
        given = (f.name for f in fields(tree) if f.init)
        return replace(tree, **{name: _mapped(getattr(tree, name), change) for name in given})
    return tree


def shared(name: str, body: Callable[..., Any]) -> Callable[..., Any]:
    """Return the module's one routine of this name, which must use nothing but its arguments."""
    if not (scope := SCOPE.get()):
        return body
    known: Routine = scope.routines.setdefault(f"shared {name}", Routine(name, body))
    return known


@dataclass(frozen=True)
class _Definition:
    name: str
    scope: Scope
    parameters: list[Value]
    results: list[Value]

    def call(self, *arguments: Value, **tags: Any) -> list[Value]:
        types = [result.type for result in self.results]
        return call(self.name, *arguments, *self.scope.captured, results=types, **tags)


@contextmanager
def _defining(name: str, types: Sequence[ir.Type], **attributes: Any) -> Iterator[_Definition]:
    outer = SCOPE.get()
    assert outer
    numbered = (f"{name}_{n}" if n else name for n in itertools.count())
    name = next(candidate for candidate in numbered if candidate not in outer.routines)
    outer.routines[name] = None
    results: list[Value] = []
    attributes |= {"sym_visibility": "private"}
    inner = function(name, *types, results=results, routines=outer.routines, **attributes)
    # At the module's end, so that a function comes before its helpers.
    with ir.InsertionPoint(outer.block.owner.operation.block), inner as parameters:
        scope = SCOPE.get()
        assert scope
        yield _Definition(name, scope, parameters, results)


def drop_unused_calls(root: Any, pure: str) -> None:
    """Erase the calls of functions whose names match `pure`, where nothing uses the result."""
    for op in reversed(find(root, "func.call")):
        if re.fullmatch(pure, op.attributes["callee"].value) and not list(op.result.uses):
            op.erase()


@functools.cache
def shipped(name: str) -> str:
    """Return the text of one of the package's MLIR files, such as "dialects/avx2"."""
    package = Path(__file__).parents[2]
    # A wheel has these folders inside the package, and a checkout beside it.
    root = package if (package / "dialects").is_dir() else package.parent
    return (root / f"{name}.mlir").read_text(encoding="utf-8")


def include(source: str) -> None:
    """Copy the symbols of some MLIR to the insertion point."""
    library = ir.Module.parse(source)
    for symbol in list(library.body.operations):
        symbol.operation.clone()


def declare_function(name: str, *arguments: ir.Type, results: Sequence[ir.Type] = ()) -> None:
    signature = ir.FunctionType.get(list(arguments), list(results))
    create("func.func", regions=1, sym_name=name, sym_visibility="private", function_type=signature)


def declare(libraries: Sequence[str]) -> None:
    """End the module at the insertion point, with the shipped functions that it calls."""
    module = ir.InsertionPoint.current.block.owner.operation
    module.attributes[LIBRARIES] = attribute(list(libraries))
    called = {op.attributes["callee"].value for op in find(module, "func.call")}
    for library in libraries:
        for name, text in _signatures(library).items():
            if name in called:
                signature = ir.FunctionType(ir.Type.parse(text))
                declare_function(name, *signature.inputs, results=signature.results)
    run_passes(module, "cse")


@functools.cache
def _signatures(library: str) -> dict[str, str]:
    """Return the type of each function in a shipped library, as text, which outlives a context."""
    module = ir.Module.parse(shipped(library))
    functions: list[Any] = [op.operation.attributes for op in module.body.operations]
    return {f["sym_name"].value: str(f["function_type"].value) for f in functions}


def link(module: Any, source: str) -> None:
    """Add a library's functions to a module, in place of their declarations."""
    library, symbols = ir.Module.parse(source), ir.SymbolTable(module)
    for op in list(library.body.operations):
        if (name := op.operation.attributes["sym_name"].value) in symbols:
            if symbols[name].regions[0].blocks:
                continue
            symbols.erase(symbols[name])
        op.operation.clone(ir.InsertionPoint(module.regions[0].blocks[0]))
