"""A program as the linker sees it: a header, and steps that call compiled code on places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convgen._problem.formula import Size, from_json, size_at
from convgen._program.dispatch import Dispatch, Place, Repeat
from convgen._program.header import Header, LayerMaps
from convgen._program.job import layer_words
from convgen._program.layer import DISPATCHES, RESULT_MAPS, SLOTS, TENSOR_MAPS, LayerInfo


class NativeCall(NamedTuple):
    """A step on a CPU: these rounds of the code that has this index in the linker's table."""

    code: int
    rounds: tuple[int, int]
    # The words of its job from `Job.EXTENT` on. A place stands for its address, and None for 0.
    words: tuple[Place | Size | None, ...]


class NativeTask(NamedTuple):
    """Calls that one thread makes `rounds` times, while the size variable `variable` counts.

    With a `condition`, it ends early before a round in which the word there is 0.
    """

    variable: int
    rounds: Size
    condition: Place | None
    calls: "tuple[NativeCall | NativeRegion, ...]"


class NativeRegion(NamedTuple):
    """A step on a CPU whose work items are tasks."""

    tasks: tuple[NativeTask, ...]


# On a GPU a step is its launches, in order.
StepCall = NativeCall | NativeRegion | tuple[Dispatch | Repeat, ...]


@dataclass(frozen=True)
class Program:
    """A header, and the call for each of its steps as `main` makes them."""

    header: Header
    calls: tuple[StepCall, ...]
    # On a CPU, the programs for `Table.PACK` and `Table.PACKED`, which share this one's code.
    variants: tuple["Program", ...] = ()
    # On a CPU, its entries in the linker's table of code.
    code_count: int = 1


class Compiled(NamedTuple):
    """A program, and the executables of each module that it calls."""

    program: Program
    modules: Sequence[Mapping[str, bytes]]


def workspace_sizes(layer: LayerInfo, extents: Sequence[Size]) -> dict[str, tuple[Size, ...]]:
    """Return the sizes in bytes that each of a layer's workspaces must hold, at these extents."""
    launch = layer.launch
    if layer.target.kind == "cpu":
        live = {name: from_json(size) for name, size in launch.get("live_workspaces", {}).items()}
        formulas = {name: [size] for name, size in (launch["workspaces"] | live).items()}
    else:
        formulas = {name: list(map(from_json, sizes)) for name, sizes in launch[SLOTS].items()}
    return {name: tuple(size_at(n, extents) for n in sizes) for name, sizes in formulas.items()}


class PlacedLayer(NamedTuple):
    """A compiled layer within a program."""

    info: LayerInfo
    # Its index among the program's compiled code.
    code: int
    # Its extents, as formulas of the program's size variables.
    extents: tuple[Size, ...]
    # Where its operands and then its result lie. One that it will not read may have no place.
    tensors: Sequence[Place | None]
    workspaces: Mapping[str, Place | None]

    def native_call(self, is_packed: bool) -> NativeCall:
        """Call it on a CPU. If its weights are packed already, round 0 is left out."""
        words = layer_words(self.extents, [*self.tensors, *self.workspaces.values()])
        return NativeCall(self.code, (int(is_packed), self.info.launch["rounds"]), words)

    def packing_call(self, weights: Place, packed: Place) -> NativeCall:
        """Call its round 0 alone, which touches nothing but these two places."""
        least = [extent.least for extent in self.info.problem._extents]
        tensors = [weights if number == 1 else None for number in range(len(self.tensors))]
        workspaces = [packed, *[None] * (len(self.workspaces) - 1)]
        return NativeCall(self.code, (0, 1), layer_words(least, tensors + workspaces))

    def dispatches(self, maps: int = 0) -> tuple[Dispatch, ...]:
        """Launch it on a GPU. `maps` is the index of its `tensor_maps` in the header."""
        areas = {"port": self.tensors, "slot": list(self.workspaces.values())}

        def placed(place: Place) -> Place:
            if place.area == TENSOR_MAPS:
                return place._replace(number=maps)
            whole = areas[place.area][place.number]
            assert whole
            is_port = place.area == "port"
            return whole if is_port else whole._replace(nbytes=size_at(place.nbytes, self.extents))

        return tuple(
            dispatch._replace(
                places=tuple(map(placed, dispatch.places)),
                extents=self.extents,
                grid=tuple((size_at(side, self.extents), most) for side, most in dispatch.grid),
                kernel=self.code,
            )
            for dispatch in map(Dispatch.from_record, self.info.launch[DISPATCHES])
        )

    @property
    def tensor_maps(self) -> tuple[LayerMaps, ...]:
        """Return its entry for the header's `tensor_maps`, or none if it does not use TMA."""
        problem, launch = self.info.problem, self.info.launch
        if not (loads := launch.get(TENSOR_MAPS)):
            return ()
        descriptions = (*loads, *launch.get(RESULT_MAPS, ()))
        names = (spec.name for spec in (*problem.operands, problem.result))
        places = dict(zip(names, self.tensors, strict=True)) | dict(self.workspaces)
        mapped = {description["operand"] for description in descriptions}
        used = {name: place for name, place in places.items() if place and name in mapped}
        return (LayerMaps(descriptions, len(loads), used, self.extents),)
