"""The callable that users hold. It checks operands; a runner computes on a device."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from convgen._blueprint import Blueprint
from convgen._errors import OperandError
from convgen._header import Header
from convgen._problem import Problem, TensorSpec
from convgen._problem.base import extent_of
from convgen._problem.dtypes import NUMPY
from convgen._problem.signature import Signature
from convgen._runtime.arrays import (
    Array,
    as_numpy,
    check_writable,
    dense_copy,
    empty,
    flat_bytes,
    is_dense,
    stored,
)
from convgen._target import Target

_REMEMBERED_EXTENTS = 256


class Runner(Protocol):
    """A runner computes one problem, from checked, dense arrays in their storage shapes.

    Packed and 4-bit operands come as flat arrays of the bytes that the artifact reads.
    """

    def bind(self, operands: dict[str, Array]) -> Runner:
        """Return a runner that has its own copy of these operands."""

    def run(self, operands: dict[str, Array], result: Array, extent: int) -> None:
        """Write `result`, which is the residual or overlaps nothing, at a dynamic `extent`."""


class _Sized(NamedTuple):
    """These are the shapes of one call's tensors, at its dynamic extent."""

    operands: dict[str, TensorSpec]
    result: TensorSpec
    extent: int

    @classmethod
    def of(cls, interface: Signature, extent: int) -> _Sized:
        return cls({spec.name: spec for spec in interface.arguments}, interface.result, extent)


class Kernel:
    """A kernel is a loaded artifact. It may be called from several threads at once."""

    def __init__(
        self,
        header: Header,
        runner: Runner,
        operands: tuple[TensorSpec, ...] | None = None,
        sized: _Sized | None = None,
    ) -> None:
        self.problem: Problem = header.problem
        self.blueprint: Blueprint = header.blueprint
        self.target: Target = header.target
        #: The operands that a call takes: those of the problem that are not bound.
        self.operands = header.interface.arguments if operands is None else operands
        self._header = header
        self._runner = runner
        self._specs = {spec.name: spec for spec in self.operands}
        # None while each call chooses a dynamic extent. Binding an operand that has it fixes it.
        self._sized = sized or (None if self.problem._dynamic else _Sized.of(header.interface, 0))
        self._sizes: dict[int, _Sized] = {}

    def __call__(self, *operands: Any, out: Any = None, **named: Any) -> Any:
        """Compute the result, into `out` if it is given, and return it."""
        given = self._by_name(operands, named)
        sized = self._sized or self._size(given)
        arrays, spec = self._checked(given, sized), sized.result
        if out is None:
            result = empty(spec.storage_shape, NUMPY[spec.dtype])
            self._runner.run(arrays, result, sized.extent)
            return result.mT if spec.column_major else result
        target = stored(spec, out, "out")
        check_writable(target)
        if is_dense(target) and not _clobbers(target, arrays):
            self._runner.run(arrays, target, sized.extent)
        else:
            result = empty(target.shape, target.dtype)
            self._runner.run(arrays, result, sized.extent)
            np.copyto(target, result)
        return out

    def bind(self, **operands: Any) -> Kernel:
        """Return a kernel with these operands fixed at their present values, packed for speed."""
        sizes = any(s.dynamic_axis is not None and s.name in operands for s in self.operands)
        sized = self._sized or (self._size(operands) if sizes else None)
        runner = self._runner.bind(
            self._checked(operands, sized or _Sized.of(self._header.interface, 0))
        )
        left = tuple(spec for spec in self.operands if spec.name not in operands)
        return type(self)(self._header, runner, left, sized)

    def to_device(self, array: Any) -> Any:
        """Return a copy of `array` where the kernel computes: on a GPU, a `DeviceArray`."""
        return np.array(as_numpy("array", array))

    def _by_name(self, operands: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._specs, operands, strict=False))
        if len(operands) > len(given):
            raise OperandError(f"Got {len(operands)} operands. {self._signature()}")
        for name, value in named.items():
            if name in given:
                raise OperandError(f"{name} is given both by position and by name.")
            given[name] = value
        if len(given) < len(self._specs):
            missing = ", ".join(name for name in self._specs if name not in given)
            raise OperandError(f"Missing {missing}. {self._signature()}")
        return given

    def _size(self, given: dict[str, Any]) -> _Sized:
        extent = extent_of(self.problem, given, self.operands)
        if not (sized := self._sizes.get(extent)):
            if len(self._sizes) >= _REMEMBERED_EXTENTS:
                self._sizes.clear()
            sized = self._sizes[extent] = _Sized.of(self._header.interface.at(extent), extent)
        return sized

    def _checked(self, given: dict[str, Any], sized: _Sized) -> dict[str, Array]:
        arrays = {}
        for name, value in given.items():
            if name not in self._specs:
                raise OperandError(f"{name} is not an open operand. {self._signature()}")
            arrays[name] = self._operand(sized.operands[name], value)
        if signature := self._header.signature:  # an argument may feed several operands, or none
            names = (signature.arguments[place].name for place in signature.sources)
            fed = zip(self.problem.operands, names, strict=True)
            return {operand.name: arrays[name] for operand, name in fed if name in arrays}
        return arrays

    def _operand(self, spec: TensorSpec, value: Any) -> Any:
        array = flat_bytes(spec, value) if spec.flat else stored(spec, value)
        return array if is_dense(array) else dense_copy(array)

    def _signature(self) -> str:
        return f"This kernel takes ({', '.join(self._specs)})."

    def __repr__(self) -> str:
        return f"<Kernel({', '.join(self._specs)}) of {self.problem} for {self.target}>"


def _clobbers(result: Array, operands: dict[str, Array]) -> bool:
    """Say whether writing `result` could change an element that is yet to be read."""
    for name, array in operands.items():
        overlaps = type(array) is np.ndarray and np.may_share_memory(result, array)
        if overlaps and not (name == "residual" and array.ctypes.data == result.ctypes.data):
            return True
    return False
