"""What a network's program is made of: calls of compiled code on places in memory."""

from typing import NamedTuple

from convgen._network.tensor import Shape
from convgen._problem.formula import Size


class Place(NamedTuple):
    """This is a part of the "weights", of a "port" or of a "slot", in bytes, or a "kernel"."""

    area: str
    number: int
    offset: Size
    nbytes: Size


class LayerCall(NamedTuple):
    """A CPU runs these rounds of a kernel. It reads no weight that has no place."""

    kernel: int
    rounds: tuple[int, int]
    places: tuple[Place | None, ...]
    extents: Shape


class LoopCall(NamedTuple):
    loop: int
    places: tuple[Place, ...]


class Dispatch(NamedTuple):
    """A GPU runs one function of a kernel, or of the loops. Each side of the grid has a limit."""

    kernel: int | None
    function: str
    places: tuple[Place, ...]
    extents: Shape
    grid: tuple[tuple[Size, int], ...]


class StockCall(NamedTuple):
    function: int
    inputs: tuple[tuple[Place, Shape, str], ...]
    outputs: tuple[tuple[Place, Shape], ...]


Call = LayerCall | LoopCall | list[Dispatch] | StockCall
