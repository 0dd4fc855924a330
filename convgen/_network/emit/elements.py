"""Computes a loop's expression at one point, on a CPU's vectors or a GPU's scalars."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from convgen._ir.build import element_type, integer_type
from convgen._ir.control import branch
from convgen._ir.value import Index, Value, constant, maximum, minimum, select, within
from convgen._mlir.codec import decode, encode, storage_type
from convgen._mlir.expression import emit_expression
from convgen._mlir.extents import live
from convgen._network.loop_nest import LoopNest
from convgen._network.tensor import Fraction, Strided, Tensor
from convgen._problem.dtypes import bits
from convgen._problem.expression.operations import apply
from convgen._problem.expression.tree import Node

IDENTITIES = {"add": 0.0, "maximum": float("-inf")}
_CODED = ("f32", "f16", "bf16", "i8", "u8")


def stored_type(dtype: str) -> ir.Type:
    return storage_type(dtype) if dtype in _CODED else integer_type(bits(dtype))


def combine(op: str, a: Value, b: Value) -> Value:
    return emit_expression(apply(op, "y", "other"), a, lambda _: b)


class Elements(ABC):
    """These are the elements at `point`, which has an index for each axis that is in scope."""

    # The lanes of a vector, or nothing for a scalar.
    shape: tuple[int, ...]
    native_f16: bool

    def __init__(self, point: Sequence[Index]) -> None:
        self.point = point

    @abstractmethod
    def index(self, strided: Strided) -> Any:
        """Return an index at each lane, or once if they all share it."""

    @abstractmethod
    def load(self, tensor: Tensor, moved: Any, inside: Value | None) -> Value:
        """Load stored elements, `moved` beyond their strides. Only lanes `inside` may be read."""

    def first(self, strided: Strided) -> Any:
        """Return an index at the first lane."""
        steps = zip(self.point, strided.strides, strict=True)
        return sum(at * live(stride) for at, stride in steps if at != 0) + live(strided.offset)

    def number(self, value: float) -> Value:
        return constant(value, element_type("f32"), *self.shape)

    def computed(self, tree: Node, y: Value | None = None) -> Value:
        if isinstance(tree, float):
            return self.number(tree)
        return emit_expression(tree, self.number(0) if y is None else y, self._leaf)

    def result(self, nest: LoopNest, y: Value | None = None) -> Value:
        """Return what the nest stores here, given its reduction."""
        dtype, tree = nest.out.dtype, nest.expression
        if isinstance(tree, Tensor) and nest.is_copy:
            return self.load(tree, self._moved(tree), None)
        if type(tree) is Strided and dtype not in _CODED:
            return self._integer(self.index(tree), stored_type(dtype))
        value = self.computed(tree, y)
        if dtype == "bool":
            return encode("u8", value)
        return encode(dtype, value, native_f16=self.native_f16)

    def _leaf(self, leaf: Any) -> Value:
        if isinstance(leaf, Tensor):
            return self._read(leaf)
        if not isinstance(leaf, Fraction):
            return self._float(self.index(leaf))
        divisor = live(leaf.divisor)
        return self._float(maximum(self.index(leaf), 0) % divisor) / self._float(divisor)

    def _read(self, tensor: Tensor) -> Value:
        if tensor.fill is None:
            return self._decoded(tensor, self.load(tensor, self._moved(tensor), None))
        everywhere: Any = True
        by_lane = None
        for each in tensor.coordinates:
            inside = within(self.index(each.index), live(each.size))
            if isinstance(inside, Value) and inside.shape:
                by_lane = inside if by_lane is None else by_lane & inside
            else:
                everywhere &= inside

        def present() -> list[Value]:
            value = self._decoded(tensor, self.load(tensor, 0, by_lane))
            return [value if by_lane is None else select(by_lane, value, fill)]

        fill = self.number(tensor.fill)
        return branch(everywhere, present, lambda: [fill])[0]

    def _moved(self, tensor: Tensor) -> Any:
        """Return what a tensor's clamped coordinates add to its offset."""
        terms = [
            minimum(maximum(self.index(each.index), 0) // live(each.divisor), live(each.size - 1))
            * live(each.stride)
            for each in tensor.coordinates
        ]
        # A vector comes first, as a sum of scalar indices is affine and takes none.
        return sum(sorted(terms, key=lambda each: not getattr(each, "shape", ())))

    def _decoded(self, tensor: Tensor, stored: Value) -> Value:
        dtype = "u8" if tensor.dtype == "bool" else tensor.dtype
        value = decode(dtype, stored, native_f16=self.native_f16) if dtype in _CODED else stored
        return value if value.is_float else value.convert("sitofp", element_type("f32"))

    def _integer(self, index: Index, element: Any) -> Value:
        if isinstance(index, int):
            return constant(index, element, *self.shape)
        is_wider = isinstance(index.element, ir.IntegerType) and index.element.width > element.width
        how = "index_cast" if isinstance(index.element, ir.IndexType) else "extsi"
        return index.convert("trunci" if is_wider else how, element).broadcast(*self.shape)

    def _float(self, index: Index) -> Value:
        if isinstance(index, int):
            return self.number(index)
        return self._integer(index, integer_type(32)).convert("sitofp", element_type("f32"))
