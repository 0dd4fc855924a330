"""Runs a transform script in MLIR's interpreter, so that no step of it can fail in silence."""

from dataclasses import fields
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects.transform import interpreter

from convgen._codegen.ir.build import create, find
from convgen._codegen.mlir.schedule import ENTRY_POINT
from convgen._frontends.linalg.reading.source import FUNCTIONS, all_ops, line_of, marks_of, parse
from convgen._frontends.linalg.writing.contraction import PRODUCT
from convgen._frontends.linalg.writing.function import PREFIX, listed
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError

# Ops, each with the convgen attributes that it carries.
Marked = list[tuple[Any, dict[str, Any]]]
# The attribute in which each loop is told the line of the script that made it.
LINE = "script_line"

_FIELDS = [field.name for field in fields(Blueprint)]
_ATTRIBUTES = [PREFIX + name for name in _FIELDS]
_AT_LEAST = 5  # `transform.match.param.cmpi`'s predicate
# The ops that make loops, each with the place of the first loop among its results.
_TILING = {
    "transform.structured.tile_reduction_using_forall": 3,
    "transform.structured.tile_using_forall": 1,
    "transform.structured.tile_using_for": 1,
}
# Beside those, a script that makes loops may have the ops whose names start so. They only find,
# name, move or tidy, and so leave nothing that the loops and the attributes do not show.
_HARMLESS = (
    *("named_sequence", "sequence", "include", "foreach", "yield", "print", "cast", "annotate"),
    *("param.", "match.", "get_", "split_handle", "merge_handles", "num_associations", "select"),
    *("structured.match", "structured.fuse_into_containing_op", "structured.generalize"),
    *("apply_cse", "apply_dce", "apply_patterns.canonicalization"),
)


class Script:
    """A parsed script, which errors call `name`."""

    def __init__(self, text: str, name: str) -> None:
        self.name, self._module = name, parse(text, name, BlueprintError)
        self._ops = all_ops(self._module)
        self._annotations = [op for op in self._ops if op.name == "transform.annotate"]
        sequences = (op for op in self._ops if op.name == "transform.named_sequence")
        if len(entries := list(filter(_is_entry, sequences))) != 1:
            raise self._error(
                self._module.operation.location,
                f"needs one transform.named_sequence @{ENTRY_POINT}",
            )
        (self._entry,) = entries
        for op in self._annotations:
            if (attribute := op.attributes["name"].value) not in _ATTRIBUTES:
                known = listed(_ATTRIBUTES)
                raise self._error(op.location, f"sets {attribute!r}, and convgen reads {known}")
        for op in self._ops[1:] if self.makes_loops else ():
            short = op.name.removeprefix("transform.")
            is_holder = op.name in ("builtin.module", "transform.apply_patterns")
            if not (is_holder or op.name in _TILING or short.startswith(_HARMLESS)):
                tiling = listed(name.rpartition(".")[2] for name in _TILING)
                reason = f"makes what convgen cannot generate. Use {tiling}, and fuse the fills"
                raise self._error(op.location, reason)

    @property
    def makes_loops(self) -> bool:
        return any(op.name.startswith("transform.structured.tile") for op in self._ops)

    @property
    def is_for_contraction(self) -> bool:
        """Say whether it runs on the `contraction` stage. The short form runs on `linalg`."""
        matches = (op for op in self._ops if op.name == "transform.structured.match")
        return self.makes_loops or any(f'"{PRODUCT}"' in str(op) for op in matches)

    def apply(self, payload: ir.Module) -> None:
        try:
            interpreter.apply_named_sequence(payload, self._entry, self._entry.parent)
        except ValueError as failure:
            reason = str(failure).splitlines()[:2][-1]
            if "expected parameter to be" in reason:
                raise self._error(reason, "matches nothing in the payload") from None
            cause = reason.partition("): ")[2][:300] or reason
            raise self._error(reason, f"failed: {cause}") from None

    def run(self, payload: ir.Module) -> Marked:
        """Apply it with checks, and take off the attributes that it leaves on ops."""
        for op in self._ops:
            if op.name == "transform.structured.match":
                _demand_a_match(op)
            elif op.name in _TILING:
                _note_the_line(op)
        self.apply(payload)
        if any(marks_of(op.attributes).keys() & _FIELDS for op in find(payload, "func.func")):
            reason = "must annotate the product's op, and not a function"
            raise self._error(self._annotations[0].location, reason)
        left = take_attributes(payload)
        for op in self._annotations:
            if not any(op.attributes["name"].value.removeprefix(PREFIX) in m for _, m in left):
                raise self._error(op.location, "reaches no op of the payload")
        return left

    def line_that_sets(self, field: str) -> str:
        setters = (op for op in self._annotations if op.attributes["name"].value == PREFIX + field)
        return line_of(next(setters, self._entry).location)

    def _error(self, location: Any, what: str) -> BlueprintError:
        where = line_of(location)
        op = next((op.name for op in self._ops if line_of(op.location) == where), "the script")
        return BlueprintError(f"{self.name}, {where}: {op} {what}.")


def take_attributes(payload: ir.Module) -> Marked:
    """Take convgen's attributes off a payload's ops, and return them by op."""
    inner = (op for op in all_ops(payload) if op.name not in FUNCTIONS)
    found = [(op, marks) for op in inner if (marks := marks_of(op.attributes))]
    for op, marks in found:
        for name in marks:
            del op.attributes[PREFIX + name]
    return found


def blueprint_on(op: Any, left: Marked, name: str) -> Blueprint:
    """Make a blueprint of the attributes that a script has left, which must all be on `op`."""
    for other in (marked for marked, _ in left if marked != op):
        raise BlueprintError(
            f"{name} leaves attributes on the {other.name} at {line_of(other.location)} of the "
            f"payload. They belong on the {op.name} at {line_of(op.location)}."
        )
    return Blueprint._from_fields(left[0][1] if left else {})


def _is_entry(sequence: Any) -> bool:
    return bool(sequence.attributes["sym_name"].value == ENTRY_POINT and sequence.regions[0].blocks)


def _demand_a_match(match: Any) -> None:
    """Insert ops that fail the script if a match finds nothing, which MLIR would allow."""
    count = ir.Type.parse("!transform.param<i64>")
    with ir.InsertionPoint.after(match), match.location:
        found = create("transform.num_associations", match.result, results=[count])
        one = create("transform.param.constant", results=[count], value=1)
        predicate = ir.Attribute.parse(f"{_AT_LEAST} : i32")
        create("transform.match.param.cmpi", found.result, one.result, predicate=predicate)


def _note_the_line(tiling: Any) -> None:
    """Insert ops that mark a tiling op's loops with its line. Their own is that of the product."""
    number = line_of(tiling.location).removeprefix("line ")
    with ir.InsertionPoint.after(tiling), tiling.location:
        kind = ir.Type.parse("!transform.param<i64>")
        value = int(number) if number.isdecimal() else 0
        line = create("transform.param.constant", results=[kind], value=value)
        for loop in list(tiling.results)[_TILING[tiling.name] :]:
            mark = ir.Operation.create("transform.annotate", operands=[loop, line.result])
            mark.attributes["name"] = ir.StringAttr.get(LINE)
