"""The transform script of a blueprint, and the blueprint that a script leaves on a payload's op.

Upstream's tiling ops cut one loop at a time. A blueprint cuts M, N and K, each of which runs over
several of a convolution's loops, so the script puts each field on the op as an attribute.
"""

import itertools
from dataclasses import fields
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects.transform import interpreter

from convgen._codegen.ir.build import create, find
from convgen._codegen.mlir.schedule import ENTRY_POINT
from convgen._frontends.linalg.reading.source import FUNCTIONS, all_ops, line_of, marks_of, parse
from convgen._frontends.linalg.writing.function import PREFIX, listed, literal
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError

# The fields, in the order in which they take effect.
_STEPS = {
    "Turn the op into matrix products, of M × K by K × N.": ("method", "winograd"),
    "Cut K into intervals, whose partial sums a last step adds up.": ("split_k",),
    "Cut the products into blocks. A block is tile × partition elements for each of its owners.": (
        *("preset_name", "stage", "partition", "persistent"),
    ),
    "Bring each block's operands through a ring of slots in shared memory.": (
        *("depth", "algorithm", "fillers", "prefetch", "swizzle"),
    ),
    "Multiply them tile by tile, with the sums in registers.": (
        *("tile_kind", "tile_size", "tile", "partition_buffering"),
    ),
}
# Ops, each with the convgen attributes that it carries.
Marked = list[tuple[Any, dict[str, Any]]]

_FIELDS = [field.name for field in fields(Blueprint)]
_ATTRIBUTES = [PREFIX + name for name in _FIELDS]
_AT_LEAST = 5  # `transform.match.param.cmpi`'s predicate

_TEMPLATE = """\
// Change a value to change the kernel, or delete its two lines to have it inferred.
!op = !transform.any_op
!value = !transform.any_param
{aliases}module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @{entry}(%payload: !op {{transform.readonly}}) {{
    %op = transform.structured.match {pattern} in %payload : (!op) -> !op
{steps}
    transform.yield
  }}
}}
"""


def write_script(blueprint: Blueprint, op: Any) -> str:
    """Return the script that finds `op` in its payload, and leaves the blueprint on it."""
    given, lines = blueprint._given(), []
    for comment, names in _STEPS.items():
        lines += ["", f"// {comment}"] * any(name in given for name in names)
        for name in filter(given.__contains__, names):
            lines.append(f"%{name} = transform.param.constant {literal(given[name])} -> !value")
            lines.append(f'transform.annotate %op "{PREFIX}{name}" = %{name} : !op, !value')
    pattern, aliases = f'ops{{["{op.name}"]}}', ""
    if op.name == "linalg.generic":  # the elementwise ops around it are generics too
        kinds = [
            str(kind).removesuffix(">").partition("<")[2]
            for kind in op.attributes["iterator_types"]
        ]
        aliases = "".join(f"#{k} = #linalg.iterator_type<{k}>\n" for k in dict.fromkeys(kinds))
        pattern += f"\n        attributes {{iterator_types = [{listed(f'#{k}' for k in kinds)}]}}"
    steps = "".join(f"    {line}\n" if line else "\n" for line in lines)
    return _TEMPLATE.format(aliases=aliases, entry=ENTRY_POINT, pattern=pattern, steps=steps)


def run_script(text: str, name: str, payload: ir.Module) -> Marked:
    """Run a script in MLIR's interpreter, and take off the attributes that it leaves on ops."""
    script = parse(text, name, BlueprintError)
    names = {line_of(op.location): op.name for op in reversed(all_ops(script))}

    def error(location: Any, what: str) -> BlueprintError:
        where = line_of(location)
        return BlueprintError(f"{name}, {where}: {names.get(where, 'the script')} {what}.")

    entries = [
        sequence for sequence in find(script, "transform.named_sequence") if _is_entry(sequence)
    ]
    if len(entries) != 1:
        raise error(script.operation.location, f"needs one transform.named_sequence @{ENTRY_POINT}")
    for op in (annotations := find(script, "transform.annotate")):
        if (attribute := op.attributes["name"].value) not in _ATTRIBUTES:
            raise error(op.location, f"sets {attribute!r}, and convgen reads {listed(_ATTRIBUTES)}")
    for op, after in itertools.pairwise(list(entries[0].regions[0].blocks[0].operations)):
        if op.operation.name == "transform.structured.match":
            _demand_a_match(op, after)
    try:
        interpreter.apply_named_sequence(payload, entries[0], entries[0].parent)
    except ValueError as failure:
        reason = str(failure).splitlines()[:2][-1]
        if "expected parameter to be" in reason:
            raise error(reason, "matches nothing in the payload") from None
        raise error(reason, f"failed: {reason.partition('): ')[2][:300] or reason}") from None
    if any(marks_of(op.attributes).keys() & _FIELDS for op in find(payload, "func.func")):
        raise error(annotations[0].location, "must annotate the product's op, and not a function")
    if not (left := take_attributes(payload)) and annotations:
        raise error(annotations[0].location, "reaches no op of the payload")
    return left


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


def _demand_a_match(match: Any, after: Any) -> None:
    """Insert ops that fail the script if a match finds nothing, which MLIR would allow."""
    count = ir.Type.parse("!transform.param<i64>")
    with ir.InsertionPoint(after), match.location:
        found = create("transform.num_associations", match.result, results=[count])
        one = create("transform.param.constant", results=[count], value=1)
        predicate = ir.Attribute.parse(f"{_AT_LEAST} : i32")
        create("transform.match.param.cmpi", found.result, one.result, predicate=predicate)
