"""An extent that each call chooses."""

from dataclasses import dataclass
from typing import Any

from convgen._checks import Checks, assign
from convgen._errors import ProblemError

_check = Checks(ProblemError)


@dataclass(frozen=True)
class Dynamic:
    """As a convolution's `batch` or a GEMM's `m`, this allows any extent from 0 to `max`."""

    max: int

    def __post_init__(self) -> None:
        assign(self, max=_check.integer("max", self.max, 1))


def checked_extent(name: str, value: Any) -> int | Dynamic:
    return value if isinstance(value, Dynamic) else _check.integer(name, value, 0)


def largest(extent: int | Dynamic) -> int:
    return extent.max if isinstance(extent, Dynamic) else extent
