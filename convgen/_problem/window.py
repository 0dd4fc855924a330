"""The geometry of a convolution along one spatial axis, and how arguments spell it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from convgen._checks import is_sequence
from convgen._errors import ProblemError
from convgen._problem.base import MAX_EXTENT, check

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

# Along one axis. Planning a strided data gradient takes time in proportion.
MAX_TAPS = 2**16


@dataclass(frozen=True)
class Window:
    """Output `y` meets, at tap `t`, the input at `y * stride + t * dilation - before`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return span(self.kernel, self.dilation)

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def out_size(self) -> int:
        return max(0, (self.padded - self.span) // self.stride + 1)

    def check(self, axis: int) -> None:
        if self.kernel > MAX_TAPS:
            raise ProblemError(
                f"Along axis {axis}, kernel={self.kernel} must be at most {MAX_TAPS:,}."
            )
        if self.padded < (self.span if self.size else 0):
            raise ProblemError(
                f"Along axis {axis}, kernel={self.kernel} with dilation={self.dilation} spans "
                f"{self.span} elements, but size={self.size} with padding=({self.before}, "
                f"{self.after}) leaves {self.padded}. The kernel must fit the padded input."
            )
        if max(abs(self.before) + self.size + abs(self.after), self.stride) > MAX_EXTENT:
            raise ProblemError(
                f"Along axis {axis}, size={self.size} with padding=({self.before}, {self.after}), "
                f"and stride={self.stride}, must each be at most {MAX_EXTENT:,}."
            )


def span(kernel: int, dilation: int) -> int:
    """Return how many input elements lie from a window's first tap to its last."""
    return (kernel - 1) * dilation + 1


def spatial_size(size: Any) -> tuple[int, ...]:
    rank = len(size) if is_sequence(size) else 1
    if not 1 <= rank <= 3:
        raise ProblemError(f"size={size!r} must have 1, 2 or 3 axes.")
    return per_axis("size", size, rank, least=0)


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    if is_sequence(value):
        return check.integers(name, value, rank, least)
    return (check.integer(name, value, least),) * rank


def padding_pairs(
    padding: Any, size: Sequence[int], spans: Sequence[int], stride: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """Return the (before, after) pair of each axis."""
    if isinstance(padding, str):
        if check.choice("padding", padding, ("valid", "same")) == "valid":
            return ((0, 0),) * len(size)
        return tuple(map(_same_padding, size, spans, stride))
    if not is_sequence(padding):
        return (_pair("padding", padding),) * len(size)
    if len(padding) != len(size):
        raise ProblemError(
            f"padding={padding!r} must have one entry per axis of size={size}: "
            "an integer or a (before, after) pair."
        )
    return tuple(_pair(f"padding[{axis}]", entry) for axis, entry in enumerate(padding))


def _pair(name: str, entry: Any) -> tuple[int, int]:
    if not is_sequence(entry):
        entry = (entry, entry)
    if len(entry) != 2:
        raise ProblemError(f"{name}={entry!r} must be an integer or a (before, after) pair.")
    return check.integer(name, entry[0]), check.integer(name, entry[1])


def _same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    total = max(0, (-(-size // stride) - 1) * stride + span - size)
    return total // 2, total - total // 2
