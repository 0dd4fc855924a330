"""Writes the transform script that cuts the `contraction` stage into a blueprint's loops."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from convgen._codegen.core.nest import Loop
from convgen._codegen.mlir.schedule import ENTRY_POINT
from convgen._frontends.linalg.writing.contraction import PRODUCT
from convgen._frontends.linalg.writing.function import PREFIX, listed, literal

# The fields that sit on the fills and on the grid's loop. All others sit on the product.
ON_FILLS, ON_GRID = ("algorithm", "depth", "fillers", "prefetch", "swizzle"), ("persistent",)

_TEMPLATE = """\
// Change a size or a value to change the kernel. Delete a value's lines to have it inferred.
!op = !transform.any_op
!size = !transform.param<i64>
!value = !transform.any_param
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @{entry}(%payload: !op {{transform.readonly}}) {{
{body}
    transform.yield
  }}
}}
"""
_COMMENTS = {
    "split": "Split-K: this many partial products, and then their sum.",
    "block": "A block of the result for each {grid}.",
    "stage": "A stage for each step along K.",
    "owner": "Each {unit}'s part.",
    "tile": "The tiles, whose sums stay in registers.",
}
_STRUCTURED = "transform.structured"


def write_script(
    loops: Sequence[Loop], fields: Mapping[str, Any], dims: Sequence[str], products: int
) -> str:
    """Return a script for so many products, whose loops are `dims`. No loop says the `fields`."""
    lines = list(_steps(loops, dict(fields), dims))
    if products > 1:
        lines = [
            _match("%products", PRODUCT),
            "transform.foreach %products : !op {",
            "^bb0(%product: !op):",
            *(f"  {line}" for line in lines),
            "}",
        ]
    else:
        lines.insert(0, _match("%product", PRODUCT))
    return _whole(lines)


def write_short_script(fields: Mapping[str, Any], op: str) -> str:
    """Return a script of attributes alone, for a problem that has no product to cut."""
    return _whole([_match("%op", op), *_annotations(fields, "%op")])


def _whole(lines: Iterable[str]) -> str:
    body = "\n".join(f"    {line}".rstrip() for line in lines)
    return _TEMPLATE.format(entry=ENTRY_POINT, body=body)


def _match(name: str, op: str) -> str:
    return f'{name} = {_STRUCTURED}.match ops{{["{op}"]}} in %payload : (!op) -> !op'


def _steps(loops: Sequence[Loop], fields: dict[str, Any], dims: Sequence[str]) -> Iterator[str]:
    op, containers = "%product", []
    yield from _views() if any(loop.level == "stage" for loop in loops) else ()
    for level, group in itertools.groupby(loops, lambda loop: loop.level):
        together = list(group)
        unit = together[0].unit
        yield from ("", "// " + _COMMENTS[level].format(grid=_taker(unit), unit=unit))
        if level == "split":
            counts = listed(together[0].size * (dim == "k") for dim in dims)
            yield f"%init, %split, %sum, %splits = {_STRUCTURED}.tile_reduction_using_forall {op}"
            yield f"    by num_threads = [{counts}] : (!op) -> (!op, !op, !op, !op)"
            op = "%split"
        elif level == "tile":
            for loop in together:
                name = f"%tile.{loop.dim}"
                yield from _cut(op, f"{name}, %tiles.{loop.dim}", [loop], dims, loops)
                op = name
        else:
            yield from _cut(op, f"%{level}, %{level}s", together, dims, loops)
            op = f"%{level}"
        containers.append(f"%{level}s")
        if level == "block":
            yield from _annotations(_taken(fields, ON_GRID), "%blocks")
        if level == "stage":
            yield from _fills(containers, _taken(fields, ON_FILLS))
    yield from ("", "// What no loop can say.")
    yield from _annotations(fields, op)


def _taker(unit: str) -> str:
    return "workgroup" if unit else "item of work, which any thread takes"


def _cut(
    op: str, results: str, loops: Sequence[Loop], dims: Sequence[str], nest: Sequence[Loop]
) -> Iterator[str]:
    """Tile `op` by one level's loops, each with its size as a named constant."""
    names = {loop.dim: f"%{_size_name(loop, nest)}_{loop.dim}" for loop in loops}
    for loop in loops:
        yield f"{names[loop.dim]} = transform.param.constant {loop.size} : i64 -> !size"
    level, unit = loops[0].level, loops[0].unit
    kind = "for" if level in ("stage", "tile") else "forall"
    sizes, types = listed(names.get(dim, 0) for dim in dims), listed(["!size"] * len(loops))
    yield f"{results} = {_STRUCTURED}.tile_using_{kind} {op} tile_sizes [{sizes}]"
    places = "zyx"[-len(loops) :]
    mapping = f"(mapping = [{listed(f'#gpu.{unit}<{place}>' for place in places)}]) " * bool(unit)
    yield f"    {mapping}: (!op, {types}) -> (!op, !op)"


def _size_name(loop: Loop, nest: Sequence[Loop]) -> str:
    """Name a size. Where the threads' loop is the innermost, its step is the tile."""
    if loop.dim == "k" or not any(other.unit == "thread" for other in nest):
        return loop.level
    return {"owner": "tile", "tile": "all_threads"}.get(loop.level, loop.level)


def _producer(name: str, op: str, operand: int) -> str:
    return f"{name} = transform.get_producer_of_operand {op}[{operand}] : (!op) -> !op"


def _views() -> Iterator[str]:
    for number, side in enumerate(("lhs", "rhs")):
        yield _producer(f"%{side}", "%product", number)
    yield "%views = transform.merge_handles %lhs, %rhs : !op"


def _fills(containers: Sequence[str], fields: dict[str, Any]) -> Iterator[str]:
    yield from ("", "// The gathers move into the loops, where each fills a stage.")
    fused = ["%views", *(f"%in.{loop[1:]}" for loop in containers[:-1]), "%fills"]
    for loop, (before, after) in zip(containers, itertools.pairwise(fused), strict=True):
        yield f"{after}, {loop}.1 = {_STRUCTURED}.fuse_into_containing_op {before} into {loop}"
        yield "    : (!op, !op) -> (!op, !op)"
    if isinstance(pair := fields.get("swizzle"), tuple) and pair[0] != pair[1]:
        for number, (side, swizzle) in enumerate(
            zip(("lhs", "rhs"), fields.pop("swizzle"), strict=True)
        ):
            yield _producer(f"%{side}.fill", "%stage", number)
            yield from _annotations({"swizzle": swizzle}, f"%{side}.fill", f".{side}")
    yield from _annotations(fields, "%fills")


def _taken(fields: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: fields.pop(name) for name in names if name in fields}


def _annotations(fields: Mapping[str, Any], op: str, suffix: str = "") -> Iterator[str]:
    for name, value in fields.items():
        yield f"%{name}{suffix} = transform.param.constant {literal(value)} -> !value"
        yield f'transform.annotate {op} "{PREFIX}{name}" = %{name}{suffix} : !op, !value'
