"""Writes a problem's sums as matrix products, whose operands are gathers from its tensors.

Each gather spells out one view of `_codegen/core/lowering.py`. M, N and K are then single loops,
which upstream's transform ops can cut.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.lowering import contractions, sides
from convgen._codegen.core.view import Affine, Axes, Axis, Bound, View, flatten, size_of
from convgen._frontends.linalg.writing.epilogue import result_axes
from convgen._frontends.linalg.writing.function import Function, TensorValue, listed
from convgen._frontends.linalg.writing.padding import padded_shape, source_pixel, write_folding
from convgen._problem import Conv, Gemm, Problem
from convgen._problem.formula import Size

# The op of a product, and the attribute that names the gather of its "lhs" or its "rhs".
PRODUCT, VIEW = "linalg.contract", "view"

# The value that holds each axis. Those of length 1 are left out.
Point = dict[Axis, str]


def products(problem: Problem) -> list[Contraction]:
    """Return the contractions that multiply anything."""
    has_data = all(spec.size for spec in problem.operands[:2])
    return [part for part in contractions(problem) if has_data and part.products]


def loop_names(part: Contraction) -> tuple[str, ...]:
    """Return a product's loops. A batch of one has none."""
    return ("batch",) * (size_of(part.batch) != 1) + ("m", "n", "k")


def write(
    main: Function, problem: Problem, first: TensorValue, second: TensorValue, result: TensorValue
) -> TensorValue:
    """Return the sums, in the shape of `result`."""
    lhs, rhs = (first, second) if sides(problem)[0] is problem.operands[0] else (second, first)
    like = sums = replace(result, name="%sums", element=problem.accumulator)
    axes = "".join(result_axes(problem))
    if isinstance(problem, Conv) and problem._folds_padding:
        sums = replace(sums, shape=padded_shape(problem, sums, axes))
    placed = None
    for part in products(problem):
        writer = _ProductWriter(main, problem, part)
        product = writer.multiply(lhs, rhs)
        if isinstance(problem, Gemm) and product.shape == sums.shape:
            return product
        placed = writer.place(product, placed or sums, is_first=not placed)
    placed = placed or main.zeros(sums)
    if isinstance(problem, Conv) and problem._folds_padding:
        return write_folding(main, problem, placed, like, axes)
    return placed


class _ProductWriter:
    """Writes one contraction: its two gathers, its product, and where the sums belong."""

    def __init__(self, main: Function, problem: Problem, part: Contraction) -> None:
        self.main, self.problem, self.part = main, problem, part
        self.dims: dict[str, Axes] = {name: getattr(part, name) for name in loop_names(part)}
        # Dynamic sizes are computed here, outside all regions.
        main.sizes(axis.size for axes in self.dims.values() for axis in axes)
        main.sizes(bound.size for view in (part.lhs, part.rhs) for bound in view.dimensions)

    def multiply(self, lhs: TensorValue, rhs: TensorValue) -> TensorValue:
        main, batch = self.main, list(self.dims)[:-3]
        loops = {"lhs": [*batch, "m", "k"], "rhs": [*batch, "k", "n"], "out": [*batch, "m", "n"]}
        factors = [
            self._gather(name, tensor, getattr(self.part, name), loops[name])
            for name, tensor in (("lhs", lhs), ("rhs", rhs))
        ]
        zeros = main.zeros(self._matrix("%zeros", loops["out"], self.problem.accumulator))
        maps = listed(main.affine_map(list(self.dims), indices) for indices in loops.values())
        return main.structured(f"{PRODUCT} indexing_maps = [{maps}]", factors, zeros)

    def _matrix(self, name: str, loops: Sequence[str], element: str) -> TensorValue:
        return TensorValue(name, tuple(size_of(self.dims[loop]) for loop in loops), element)

    def _gather(self, name: str, tensor: TensorValue, view: View, loops: list[str]) -> TensorValue:
        main, like = self.main, self._matrix(f"%{name}", loops, tensor.element)
        windows = iter(w for w in getattr(self.problem, "_windows", ()) if w.repeats)
        zero = main.constant(0, tensor.element, "%zero") if view.bounds else ""
        with main.generate(like, loops, f'{VIEW} = "{name}"') as (matrix, at):
            point: Point = {}
            for loop in loops:
                point |= self._unflattened(at[loop], self.dims[loop])
            values, inside = dict[Bound, str](), []
            for bound in view.dimensions:
                if bound.wrap:
                    padded = self._value(bound.index + bound.wrap.before, point)
                    values[bound] = source_pixel(main, next(windows), padded)
                elif not bound.always_holds:
                    values[bound] = self._value(bound.index, point)
                    inside.append(self._is_below(values[bound], bound.size))
            indices = [
                values.get(group[0]) or self._value(_joined(group), point)
                if group
                else main.constant(0, "index")
                for group in _by_dimension(view.dimensions, tensor.shape)
            ]
            self._yield_element(tensor, indices, inside, zero)
        return matrix

    def place(self, product: TensorValue, sums: TensorValue, is_first: bool) -> TensorValue:
        """Return `sums` with the product's elements in their places. The first starts at zero."""
        main, bounds, loops = self.main, self._result_bounds(), result_axes(self.problem)
        if is_first:
            sums = main.empty(sums) if all(map(_is_whole, bounds)) else main.zeros(sums)
        kinds = dict.fromkeys(loops, "parallel")
        with main.generic("%sums", kinds, [(sums, loops)], ["%earlier"]) as (placed, (earlier,)):
            coordinates = dict[Bound, str]()
            for number, group in enumerate(_by_dimension(bounds, sums.shape)):
                if group:
                    at = main.define(f"%{loops[number]}", f"linalg.index {number} : index")
                    axes = tuple(Axis(b.index.terms[0][0].name, b.size) for b in group)
                    coordinates |= zip(group, self._unflattened(at, axes).values(), strict=True)
            point, inside = Point(), list[str]()
            for bound in bounds:
                inside += self._solve(bound, coordinates.get(bound), point)
            indices = [self._flattened(self.dims[loop], point) for loop in list(self.dims)[:-1]]
            self._yield_element(product, indices, inside, earlier)
        return placed

    def _result_bounds(self) -> list[Bound]:
        """Return how the sums are indexed: row-major, and with any padding that is folded in."""
        part, problem = self.part, self.problem
        if not isinstance(problem, Conv):
            return list(map(Bound.of, part.batch + part.m + part.n))
        if not problem._folds_padding:
            return list(part.out.dimensions)
        bounds = list(part.out.dimensions[: len(problem.size) + 3])
        for position, window in zip(part.window.positions, problem._windows, strict=True):
            number = next(n for n, bound in enumerate(bounds) if bound.index[position])
            if window.repeats:
                padded = window.with_padding.live_size
                bounds[number] = Bound(bounds[number].index + window.before, padded)
        return bounds

    def _solve(self, bound: Bound, coordinate: str | None, point: Point) -> list[str]:
        """Add to `point` the axes at which `bound` has this index. Returns when there are such."""
        terms = [(axis, factor) for axis, factor in bound.index.terms if axis.size != 1]
        if _is_whole(bound):
            point |= {axis: str(coordinate) for axis, _ in terms}
            return []
        main, shifted = self.main, f"(i - {bound.index.constant})".replace("- -", "+ ")
        coordinate, formulas = coordinate or main.constant(0, "index"), {}
        if len(terms) == 2:  # A position, whose factor is the stride, and a phase.
            (position, stride), (phase, dilation) = sorted(terms, key=lambda t: t[0] in self.part.n)
            common = math.gcd(stride, dilation)
            inverse = pow(dilation // common, -1, stride // common)
            formulas[phase] = f"({shifted} floordiv {common} * {inverse}) mod {stride // common}"
            formulas[position] = f"({shifted} - ({formulas[phase]}) * {dilation}) floordiv {stride}"
        elif terms:
            formulas[terms[0][0]] = f"{shifted} floordiv {terms[0][1]}"
        for axis, formula in formulas.items():
            applied = f"affine.apply {main.affine_map('i', [formula])}({coordinate})"
            point[axis] = main.define(f"%{axis.name}", applied)
        same = f"arith.cmpi eq, {self._value(bound.index, point)}, {coordinate} : index"
        return [main.define("%hits", same), *(self._is_below(point[a], a.size) for a in formulas)]

    def _unflattened(self, flat: str, axes: Axes) -> Point:
        long = [axis for axis in axes if axis.size != 1]
        if len(long) < 2:
            return dict.fromkeys(long, flat)
        names = [self.main.fresh(f"%{axis.name}") for axis in long]
        basis, types = self.main.sizes(axis.size for axis in long), listed(["index"] * len(long))
        self.main.add(f"{listed(names)} = affine.delinearize_index {flat} into ({basis}) : {types}")
        return dict(zip(long, names, strict=True))

    def _flattened(self, axes: Axes, point: Point) -> str:
        long = [axis for axis in axes if axis.size != 1]
        if len(long) < 2:
            return point[long[0]] if long else self.main.constant(0, "index")
        basis, values = self.main.sizes(a.size for a in long), listed(point[a] for a in long)
        return self.main.define("%flat", f"affine.linearize_index [{values}] by ({basis}) : index")

    def _value(self, index: Affine, point: Mapping[Axis, str]) -> str:
        terms = [(axis, factor) for axis, factor in index.terms if axis in point]
        if not terms:
            return self.main.constant(index.constant, "index")
        if (len(terms), terms[0][1], index.constant) == (1, 1, 0):
            return point[terms[0][0]]
        parts = [axis.name + f" * {factor}" * (factor != 1) for axis, factor in terms]
        formula = " + ".join(parts + [str(index.constant)] * bool(index.constant))
        mapped = self.main.affine_map([a.name for a, _ in terms], [formula.replace("+ -", "- ")])
        values = listed(point[axis] for axis, _ in terms)
        return self.main.define(f"%{terms[0][0].name}.at", f"affine.apply {mapped}({values})")

    def _is_below(self, value: str, size: Size) -> str:
        """Compare without a sign, so that a negative index is outside too."""
        main = self.main
        limit = main.constant(size, "index") if isinstance(size, int) else main.sizes([size])
        return main.define("%inside", f"arith.cmpi ult, {value}, {limit} : index")

    def _yield_element(
        self, tensor: TensorValue, indices: Sequence[str], inside: Sequence[str], otherwise: str
    ) -> None:
        main, element = self.main, tensor.element
        extract = f"tensor.extract {tensor.name}[{listed(indices)}] : {tensor.type}"
        if not inside:
            main.add(f"linalg.yield {main.define('%element', extract)} : {element}")
            return
        holds = functools.reduce(
            lambda a, b: main.define("%inside", f"arith.andi {a}, {b} : i1"), inside
        )
        ending = f" else {{ scf.yield {otherwise} : {element} }}"
        with main.block(f"scf.if {holds} -> {element}", "%value", ending) as value:
            main.add(f"scf.yield {main.define('%element', extract)} : {element}")
        main.add(f"linalg.yield {value} : {element}")


def _is_whole(bound: Bound) -> bool:
    """Say whether one axis runs over the whole dimension, or the dimension has one element."""
    terms = [(axis.size, factor) for axis, factor in bound.index.terms if axis.size != 1]
    return not bound.index.constant and terms == [(bound.size, 1)] * (bound.size != 1)


def _by_dimension(bounds: Sequence[Bound], shape: Sequence[Size]) -> list[list[Bound]]:
    """Group a view's bounds by the tensor's dimensions, as groups and channels may share one."""
    left, groups = (bound for bound in bounds if bound.size != 1), []
    for size in shape:
        groups.append(group := list[Bound]())
        while math.prod(bound.size for bound in group) != size:
            group.append(next(left))
    return groups


def _joined(bounds: Sequence[Bound]) -> Affine:
    index: Affine = flatten([bound.index for bound in bounds], [bound.size for bound in bounds])
    return index
