"""How a chain of layers is cut into bands of rows, and the calls that compute one band."""

from dataclasses import dataclass
from typing import NamedTuple

from convgen._problem.formula import Size
from convgen._support.integers import ceil_div


@dataclass(frozen=True)
class Bands:
    """A chain's result cut into bands of `rows`, which a window computes from rows of a source.

    The source is the tensor that the depthwise layer reads. With no such layer, it is the tensor
    between the two others, and the window is one row. The last band may be short.
    """

    images: Size
    height: Size
    rows: int
    source_rows: Size
    # The source's rows that a window covers, those that it moves by, and those of padding on top.
    reach: int = 1
    stride: int = 1
    before: int = 0

    @property
    def per_image(self) -> Size:
        return ceil_div(self.height, self.rows)

    @property
    def is_even(self) -> bool:
        """Say whether every band has all its rows, in every call."""
        return bool(self.height % self.rows == 0)

    @property
    def covered(self) -> int:
        """Count the source's rows under a band."""
        return (self.rows - 1) * self.stride + self.reach

    @property
    def shared(self) -> int:
        """Count those of them that are under the next band too."""
        return max(0, self.reach - self.stride)


class Moving(NamedTuple):
    """The buffer at index `number` in a chain's arguments, with its strides in bytes."""

    number: int
    image: Size = 0
    row: Size = 0


class Cached(NamedTuple):
    """A band of a tensor in the thread's scratch memory: its offset and its row stride in bytes."""

    offset: int
    row: Size


class BandCall(NamedTuple):
    """A call of some rounds of a layer's code on one band, which one thread runs alone."""

    code: Moving
    rounds: tuple[int, int]
    operands: tuple[Moving | Cached | None, ...]
    # The layer's extents in a whole band, and how much each loses for each row that a band lacks.
    extents: tuple[tuple[Size, int], ...]


@dataclass(frozen=True)
class CpuChain:
    """The plan of one band, which fills `source` a row at a time and then makes the `calls`."""

    bands: Bands
    source: Cached | None
    # The layer that makes a row of the source, or the tensor that has it.
    maker: BandCall | Moving | None
    calls: tuple[BandCall, ...]
    scratch_bytes: int
    # The numbers of the size variables that it depends on.
    variables: tuple[int, ...]

    @property
    def items(self) -> Size:
        return self.bands.images * self.bands.per_image
