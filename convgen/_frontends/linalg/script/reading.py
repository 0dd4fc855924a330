"""Reads a blueprint from what a script has made of the `contraction` stage."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from convgen._codegen.core.nest import ALL_CUTS, Cuts, Loop, UnevenLoops, loops_of, sizes_of
from convgen._codegen.core.search_space import SearchSpace
from convgen._codegen.core.view import extent
from convgen._codegen.ir.build import find
from convgen._frontends.linalg.reading.source import all_ops, line_of
from convgen._frontends.linalg.script.loops import LoopError, around, line, loops_around
from convgen._frontends.linalg.script.running import LINE, Marked, Script
from convgen._frontends.linalg.script.writing import ON_FILLS, ON_GRID
from convgen._frontends.linalg.writing.contraction import PRODUCT, VIEW, loop_names, products
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError, ConvgenError

# A swizzle may also be given as its bytes.
_SWIZZLES = {0: "none", 32: "b32", 64: "b64", 128: "b128"}
# The level whose loop an error about a field points at.
_LEVEL_OF = {"tile": "tile", "partition": "block", "stage": "owner", "split_k": "split"}
# The counts of owners along M and along N that are tried, where a script cuts only blocks.
_OWNER_COUNTS = (16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Tiled:
    """What a script has made: the loops around each product, and the fields that it has set."""

    script: Script
    space: SearchSpace
    loops: list[Loop]
    fields: dict[str, Any]

    @classmethod
    def of(cls, script: Script, module: ir.Module, space: SearchSpace) -> "Tiled":
        """Run a script on a problem's `contraction` stage."""
        lines = {line_of(op.location) for op in find(module, PRODUCT)}
        left, ops = script.run(module), all_ops(module)
        # A product keeps its location, and the op that adds up the splits has one input.
        tiled = [op for op in ops if _has_two_factors(op) and line_of(op.location) in lines]
        try:
            enclosing = [loop for op in tiled for loop in around(op)]
            for op in (op for op in ops if LINE in op.attributes and op not in enclosing):
                raise LoopError(line(op), f"it cuts another op than the {PRODUCT}. Delete it")
            first, *others = (_read(script, op, left, space) for op in tiled)
            if any(other != first for other in others):
                reason = "all products must be cut and marked alike. Use transform.foreach"
                raise LoopError(line(enclosing[-1]) if enclosing else 1, reason)
        except LoopError as error:
            raise BlueprintError(f"{script.name}, line {error.line}: {error}.") from None
        for op, marks in left:
            raise _misplaced(script, next(iter(marks)), op)
        return cls(script, space, *first)

    def blueprint(self, cuts: Cuts) -> Blueprint:
        """Return the blueprint of a whole nest, if its triples count along `cuts`."""
        part, fields = products(self.space.problem)[0], dict(self.fields)
        extents = {dim: extent(getattr(part, dim)) for dim in ("batch", "m", "n", "k")}
        extents["k"] = -(-extents["k"] // self._splits)
        try:
            sizes = sizes_of(self.loops, cuts, extents, self._is_gpu) if any(cuts) else {}
        except UnevenLoops as error:
            raise self._error(error.loop, str(error)) from None
        for name, entries in sizes.items():
            rest = fields.get(name, (0, 0, 0))
            if not isinstance(rest, tuple) or [n == 0 for n in rest] != list(map(bool, entries)):
                where = f"{self.script.name}, {self.script.line_that_sets(name)}"
                raise BlueprintError(f"{where}: {name} must be 0 just where a loop gives its size.")
            fields[name] = tuple(new or old for new, old in zip(entries, rest, strict=True))
        if (
            any(loop.level == "split" for loop in self.loops)
            and fields.setdefault("split_k", self._splits) != self._splits
        ):
            raise self._error(self.loops[0], "split_k says another count. Delete it")
        return Blueprint._from_fields(fields)

    def settled(self) -> Blueprint:
        """Find the blueprint whose kernel has these loops, filling in the levels that they lack."""
        if all(loop.level == "split" for loop in self.loops):
            with self._pointing():
                self.space.best(asked := self.blueprint((None, None, None)))
            return asked
        errors: dict[Cuts, BlueprintError] = {}
        for cuts in ALL_CUTS[:-1]:
            for nest in self._completions(cuts):
                try:
                    if filled := nest._checked(cuts, self):
                        return filled
                except BlueprintError as error:
                    errors.setdefault(cuts, error)
        with self._pointing():
            usual = self.space.cuts(self.space.best(self._unsized)[0])
        along = ", ".join(filter(None, usual)) or "K into splits"
        raise errors.get(usual) or self._error(self.loops[-1], f"this method cuts only {along}")

    def _checked(self, cuts: Cuts, written: "Tiled") -> Blueprint | None:
        """Plan the nest. Returns None if the method's triples do not count along `cuts`."""
        asked = self.blueprint(cuts)
        with written._pointing():
            unless_set = {"method": "implicit_gemm", "split_k": 1} | self._tile_kind
            filled, _ = self.space.best(Blueprint._from_fields(unless_set | asked._given()))
        if self.space.cuts(filled) != cuts:
            return None
        has_batch = "batch" in loop_names(products(self.space.problem)[0])
        wanted = loops_of(filled, cuts, has_batch, self._is_gpu)
        wanted = [Loop("split", "k", 1)] * (filled.split_k == 1) + wanted
        for loop in written.loops:
            like = next((w for w in wanted if (w.level, w.dim) == (loop.level, loop.dim)), None)
            if not like:
                raise self._error(
                    loop, f"this kernel has no {loop.level} loop along {loop.dim}. Use a size of 0"
                )
            if like.unit != loop.unit:
                advice = f"Map it to #gpu.{like.unit}" if like.unit else "Delete its mapping"
                kind = f" with tile_kind={filled.tile_kind!r}" * (loop.level == "owner")
                raise self._error(loop, f"{self.space.target}{kind} cannot run it so. {advice}")
            if like.size != loop.size:
                raise self._error(loop, f"its step along {loop.dim} must be {like.size}")
        # A GPU unrolls the loops over its tiles, so that their order means nothing.
        ordered = [x for x in wanted if not (self._is_gpu and x.level == "tile" and x.dim != "k")]
        places = [(ordered.index(loop), loop) for loop in written.loops if loop in ordered]
        for (before, outer), (after, inner) in itertools.pairwise(places):
            if before > after and (outer.level != inner.level or inner.level == "tile"):
                reason = f"its loop along {inner.dim} belongs outside the one of line {outer.line}"
                raise self._error(inner, reason)
        return filled

    def _completions(self, cuts: Cuts) -> Iterator["Tiled"]:
        """Yield the nest itself, or if it has no tiles, with each of the planner's likely ones."""
        if any(loop.level in ("owner", "tile") for loop in self.loops):
            yield self
            return
        with self._pointing():
            ranked = self.space.ranked(self._unsized)
        likely = {(b.tile_kind, b.tile): b for b in reversed(ranked) if self.space.cuts(b) == cuts}
        for filled in reversed(likely.values()):
            squares = itertools.product(_OWNER_COUNTS, _OWNER_COUNTS, [1]) if filled.stage else ()
            for owners in filled.stage, *squares:
                inner = _inner_loops(self.loops, replace(filled, stage=owners), cuts, self._is_gpu)
                kind = {"tile_kind": filled.tile_kind} | self.fields
                yield replace(self, loops=self.loops + inner, fields=kind)

    @property
    def _unsized(self) -> Blueprint:
        named = {name: self.fields.get(name) for name in ("method", "tile_kind", "winograd")}
        return Blueprint._from_fields(named | {"method": named["method"] or "implicit_gemm"})

    @property
    def _tile_kind(self) -> dict[str, Any]:
        """Return the `tile_kind` that the owners' mapping implies, where none is set."""
        kinds = {"thread": "register", "warpgroup": "wgmma"}
        kinds["warp"] = "mma" if self.space.target.kind == "cuda" else "cmma"
        units = [loop.unit for loop in self.loops if loop.level == "owner" and self._is_gpu]
        return {"tile_kind": kinds[units[0]]} if units else {}

    @property
    def _is_gpu(self) -> bool:
        return self.space.target.kind != "cpu"

    @property
    def _splits(self) -> int:
        return next((loop.size for loop in self.loops if loop.level == "split"), 1)

    @contextlib.contextmanager
    def _pointing(self) -> Iterator[None]:
        """Put before the planner's refusal the line of the first field that it names."""
        try:
            yield
        except BlueprintError as error:
            if str(error).startswith(self.script.name):
                raise
            field = re.split(r"\W", str(error))[0]
            lines = (f"line {x.line}" for x in self.loops if x.level == _LEVEL_OF.get(field))
            where = next(lines, None) or self.script.line_that_sets(field)
            raise BlueprintError(f"{self.script.name}, {where}: {error}") from None

    def _error(self, loop: Loop, reason: str) -> BlueprintError:
        return BlueprintError(f"{self.script.name}, line {loop.line}: {reason}.")


def _inner_loops(outer: list[Loop], like: Blueprint, cuts: Cuts, is_gpu: bool) -> list[Loop]:
    """Return the loops of a blueprint's owners and tiles, within the blocks of `outer`."""
    blocks = {loop.dim: loop.size for loop in outer if loop.level == "block"}
    tile, owners = like.tile or (1, 1, 1), like.stage or (1, 1, 1)
    m, n = (max(1, blocks.get(str(cuts[i]), 1) // (tile[i] * owners[i])) for i in range(2))
    loops = loops_of(replace(like, partition=(m, n, 1)), cuts, False, is_gpu)
    return [replace(x, line=outer[-1].line) for x in loops if x.level in ("owner", "tile")]


def _has_two_factors(op: Any) -> bool:
    return op.name in (PRODUCT, "linalg.generic") and len(op.operands) == 3


def _read(
    script: Script, product: Any, left: Marked, space: SearchSpace
) -> tuple[list[Loop], dict[str, Any]]:
    """Return one product's loops and fields. Its marks are taken out of `left`."""
    part = products(space.problem)[0]
    nest = loops_around(product, loop_names(part))
    holders = {loop.level: op for op, loop in nest}

    def marks_on(op: Any, is_its: Any) -> dict[str, Any]:
        marks = next((marks for marked, marks in left if marked == op), {})
        for name in itertools.filterfalse(is_its, marks):
            raise _misplaced(script, name, op)
        left[:] = [entry for entry in left if entry[0] != op]
        return marks

    elsewhere = ON_FILLS * ("stage" in holders) + ON_GRID * ("block" in holders)
    fields = marks_on(product, lambda name: name not in elsewhere)
    if "block" in holders:
        fields |= marks_on(holders["block"], ON_GRID.__contains__)
    if "stage" in holders:
        fills = list(map(_producer, list(product.operands)[:2]))
        for fill, view in zip(fills, (part.lhs, part.rhs), strict=True):
            # A plain matrix needs no gather, so it may stay where it is.
            is_plain = not part.sliding or view is not part.data
            if fill.parent != holders["stage"] and not (is_plain and not around(fill)):
                side = fill.attributes[VIEW].value
                reason = f"each step fills its own stage of the {side}. Fuse that into this loop"
                raise LoopError(line(holders["stage"]), reason)
        fields |= _ring(script, *(marks_on(fill, ON_FILLS.__contains__) for fill in fills))
    return [loop for _, loop in nest], fields


def _producer(value: Any) -> Any:
    op = value.owner.operation
    return _producer(op.operands[0]) if op.name in ("tensor.extract_slice", "tensor.cast") else op


def _ring(script: Script, lhs: dict[str, Any], rhs: dict[str, Any]) -> dict[str, Any]:
    """Join the two fills' fields. What only one of them says holds for both."""
    fields = lhs | rhs
    if "swizzle" in fields:
        given = (side.get("swizzle", fields["swizzle"]) for side in (lhs, rhs))
        first, second = (_SWIZZLES.get(swizzle, swizzle) for swizzle in given)
        fields["swizzle"] = first if first == second else (first, second)
    for name in lhs.keys() & rhs.keys() - {"swizzle"}:
        if lhs[name] != rhs[name]:
            where = f"{script.name}, {script.line_that_sets(name)}"
            raise BlueprintError(f"{where}: both fills share one ring. Give them the same {name}.")
    return fields


def _misplaced(script: Script, field: str, op: Any) -> ConvgenError:
    home = "the fills" if field in ON_FILLS else "the blocks' loop" if field in ON_GRID else ""
    return BlueprintError(
        f"{script.name}, {script.line_that_sets(field)}: {field} is set on a {op.name}, "
        f"and belongs on {home or f'the {PRODUCT}'}."
    )
