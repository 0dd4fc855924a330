"""An operand or result, and how it lies in memory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from convgen._problem.dtypes import bits, packing

SCALE_BYTES = 4


@dataclass(frozen=True)
class TensorSpec:
    """This describes an operand or result. `column_major` swaps its last two axes in storage.

    Elements follow each other in storage order with no padding, 4-bit ones low nibble first. A
    packed operand's f32 scales come after its last field, row after row.

    `dynamic_axis` is the axis of `shape` that holds a `Dynamic` extent's `max`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    column_major: bool = False
    dynamic_axis: int | None = None

    def at(self, extent: int) -> "TensorSpec":
        """Return the tensor of a call that has this dynamic extent."""
        shape = tuple(extent if i == self.dynamic_axis else n for i, n in enumerate(self.shape))
        return replace(self, shape=shape, dynamic_axis=None)

    @property
    def storage_shape(self) -> tuple[int, ...]:
        """Return the shape of the C-ordered array that holds the elements."""
        if self.column_major:
            return (*self.shape[:-2], self.shape[-1], self.shape[-2])
        return self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_per_extent(self) -> int:
        """Return the elements that each step along the dynamic axis adds."""
        return math.prod(n for axis, n in enumerate(self.shape) if axis != self.dynamic_axis)

    @cached_property
    def flat(self) -> bool:
        """Say whether an artifact takes it as `nbytes` plain bytes, not in its storage shape."""
        return bits(self.dtype) < 8 or packing(self.dtype) is not None

    @property
    def nbytes(self) -> int:
        if packing(self.dtype):
            return self.scales_offset + self.rows * self.scales_per_row * SCALE_BYTES
        return self._element_bytes

    @property
    def rows(self) -> int:
        """Return the output channels of a packed operand, over all batches."""
        return math.prod(self.storage_shape[: self._reduction_axis])

    @property
    def row_length(self) -> int:
        """Count the fields of one output channel of a packed operand, which is its K."""
        return math.prod(self.storage_shape[self._reduction_axis :])

    @property
    def scales_per_row(self) -> int:
        packed = packing(self.dtype)
        return -(-self.row_length // packed.block) if packed else 0

    @property
    def scales_offset(self) -> int:
        """Return the byte at which a packed operand's scales start."""
        return -(-self._element_bytes // SCALE_BYTES) * SCALE_BYTES

    @property
    def _element_bytes(self) -> int:
        return -(-self.size * bits(self.dtype) // 8)

    @property
    def _reduction_axis(self) -> int:
        """Find where K starts. A packed `b` is column-major, and a packed weight never is."""
        return -1 if self.column_major else 1
