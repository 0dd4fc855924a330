"""Matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from convgen._problem.base import BaseProblem, check
from convgen._problem.dtypes import packing
from convgen._problem.dynamic import CallExtent, Dynamic, as_size, checked_extent
from convgen._problem.epilogue import Epilogue
from convgen._problem.formula import Size
from convgen._problem.tensor import TensorSpec
from convgen._support.checks import assign, terse_repr

_LAYOUTS = ("row", "col")
# The extents in the order in which a call passes them.
_EXTENTS = ("m", "n", "k", "batch")


@dataclass(frozen=True, init=False, repr=False)
class Gemm(BaseProblem):
    """The product of `a`, (m, k), and `b`, (k, n), with a leading axis if `batch` is given.

    A layout never changes a shape: "col" says that the matrix is stored column by column. A packed
    `b` is always stored that way.
    """

    m: int | Dynamic
    n: int | Dynamic
    k: int | Dynamic
    batch: int | Dynamic | None
    a_layout: str
    b_layout: str
    c_layout: str
    dtype: str | tuple[str, str]
    accumulator: str
    out_dtype: str
    epilogue: Epilogue
    input_zero_point: int
    precision: str
    strict: bool

    _SIZED = "m"

    def __init__(
        self,
        m: int | Dynamic,
        n: int | Dynamic,
        k: int | Dynamic,
        *,
        batch: int | Dynamic | None = None,
        a_layout: str = "row",
        b_layout: str = "row",
        c_layout: str = "row",
        dtype: Any = "f32",
        accumulator: Any = None,
        out_dtype: Any = None,
        epilogue: Epilogue = Epilogue(),
        input_zero_point: int = 0,
        precision: str = "full",
        strict: bool = False,
    ) -> None:
        assign(
            self,
            m=checked_extent("m", m),
            n=checked_extent("n", n),
            k=checked_extent("k", k),
            batch=None if batch is None else checked_extent("batch", batch),
            a_layout=check.choice("a_layout", a_layout, _LAYOUTS),
            b_layout=check.choice("b_layout", b_layout, _LAYOUTS),
            c_layout=check.choice("c_layout", c_layout, _LAYOUTS),
        )
        self._set_numerics(
            dtype, accumulator, out_dtype, epilogue, input_zero_point, precision, strict
        )

    @cached_property
    def result(self) -> TensorSpec:
        return self._matrix("c", "m", "n", self.out_dtype, self.c_layout)

    @property
    def flops(self) -> int:
        """Count the multiplications and additions."""
        return 2 * self.result.size * self.operands[0].shape[-1]

    def at(
        self,
        extent: int | Dynamic | None = None,
        *,
        n: int | Dynamic | None = None,
        k: int | Dynamic | None = None,
        batch: int | Dynamic | None = None,
    ) -> Self:
        """Return the same problem with another `m`, `n`, `k` or `batch`."""
        given = zip(_EXTENTS, (extent, n, k, batch), strict=True)
        return replace(self, **{name: value for name, value in given if value is not None})  # type: ignore[arg-type]

    @cached_property
    def _extents(self) -> tuple[CallExtent, ...]:
        given = ((name, getattr(self, name)) for name in _EXTENTS)
        m, *others = (CallExtent(name, i, n) for i, (name, n) in enumerate(given) if n is not None)
        if any(isinstance(extent.allowed, Dynamic) for extent in others):
            return m, *others
        return (m,) if self._dynamic else ()

    def _with_extents(self, extents: Sequence[int | Dynamic]) -> Self:
        return replace(self, **dict(zip(_EXTENTS, extents, strict=False))) if extents else self  # type: ignore[arg-type]

    def _size(self, name: str) -> Size:
        """Return "m", "n", "k" or "batch" as a formula of the call's extents. No batch counts 1."""
        extent = getattr(self, name)
        return 1 if extent is None else as_size(_EXTENTS.index(name), extent)

    @property
    def _channel_axis(self) -> int:
        return -1

    def _factors(self) -> tuple[TensorSpec, TensorSpec]:
        first, second = self._factor_dtypes
        return (
            self._matrix("a", "m", "k", first, self.a_layout),
            self._matrix("b", "k", "n", second, "col" if packing(second) else self.b_layout),
        )

    def _matrix(self, name: str, rows: str, columns: str, dtype: str, layout: str) -> TensorSpec:
        axes = (rows, columns) if self.batch is None else ("batch", rows, columns)
        return TensorSpec._of(name, list(map(self._size, axes)), dtype, layout == "col")

    def __repr__(self) -> str:
        layouts = dict.fromkeys(("a_layout", "b_layout", "c_layout"), "row")
        return terse_repr(self, batch=None, **layouts, **self._numeric_defaults())
