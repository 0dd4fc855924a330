"""The header of a file: all that the runtime must know to call the program in it."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from convgen._problem import Dynamic, Problem, TensorSpec
from convgen._problem.blueprint import Blueprint
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Formula, Size, size_at, variable
from convgen._problem.signature import Signature
from convgen._program.dispatch import Dispatch, Place, Repeat
from convgen._program.encoding import TaggedJson
from convgen._program.job import counter_bytes
from convgen._target import Target

# The header is this reflection string of the function `main`.
REFLECTION_KEY = "convgen"
# On a GPU, the host function that runs a range of steps through IREE's HAL. It takes the first
# step, the end, the threads, the size variables, the workspace and the ports, and returns a status.
RUN = "convgen_run_v3"
# On a CPU, the host function that returns the addresses of the native functions `run` and `serve`,
# the executable that holds them, and the number of the file's program that this CPU takes.
OPEN = "convgen_open_v3"
# Of slots and weights, in bytes. No Vulkan device asks for more.
ALIGNMENT = 256
STATUS_BYTES = 4
# The block of weights starts with these bytes, by which the linker and the runtime find it.
WEIGHTS_MARK = bytes(range(255, 0, -4))


class SizeVariable(NamedTuple):
    """A number that a call, a step or a region sets. Every dynamic size is a formula of these."""

    name: str
    # The extent that it stands for, and the variable's own greatest value.
    allowed: int | Dynamic
    most: int
    # Its value, as a formula of one length: that of this axis of this input. With no input, the
    # length is a further argument of `main`, unless the value is fixed.
    value: Size
    input: int | None = None
    axis: int = 0
    # If it is data, the step that sets it. It has its `value` until then.
    step: int | None = None

    @classmethod
    def of_axis(
        cls, inputs: Sequence[TensorSpec], input: int, axis: int, allowed: Dynamic
    ) -> "SizeVariable":
        """Make a network's variable, which counts the whole steps of `allowed` along an axis."""
        name, steps = (
            f"axis {axis} of {inputs[input].name}",
            variable(0, allowed.max) // allowed.step,
        )
        return cls(name, allowed, allowed.max // allowed.step, steps, input, axis)


class KernelInterface(NamedTuple):
    """What a program of one layer offers beyond a network, for `Kernel` to use."""

    # For each of the problem's operands, the input that feeds it.
    sources: tuple[int, ...]
    # The input that may be the same array as the output.
    residual: int | None = None
    # On a CPU, the input that `bind` packs, the size of the result, and whether the steps still
    # read the input itself after that.
    packed_input: int | None = None
    packed_bytes: int = 0
    rereads_packed_input: bool = False


class LayerMaps(NamedTuple):
    """The tensor maps of one layer that uses TMA, which the runtime encodes for each call."""

    # The arguments for the driver, as docs/cuda.md lists them. The maps for loads come first.
    descriptions: tuple[dict[str, Any], ...]
    loads: int
    # Where each tensor that a description names lies, and the layer's extents.
    places: dict[str, Place]
    extents: tuple[Size, ...]


class Arena(NamedTuple):
    """The offsets in bytes of an arena's parts. The counters and stages are a CPU's."""

    slots: list[Any]
    counters: Any
    stages: Any
    end: Any


@dataclass(frozen=True)
class Header:
    """The description of a program: its ports, sizes, memory and steps. A kernel has one step."""

    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    variables: tuple[SizeVariable, ...]
    # Formulas that a call must not make negative, each with its reason.
    requirements: tuple[tuple[Size, str], ...]
    # For each slot of the arena, the sizes in bytes of which any may be the largest in some call.
    slots: tuple[tuple[Size, ...], ...]
    steps: tuple[str, ...]
    layers: dict[str, tuple[Problem, Blueprint]]
    kernel: KernelInterface | None = None
    weights_bytes: int = 0
    # On a CPU, the size of the weights that a network packs as it loads, and the steps that do so.
    packed_bytes: int = 0
    packing_steps: int = 0
    # A call's workspace has so many bytes before the arena. They start with the status.
    call_bytes: int = 0
    # What each check of the data reports. The status is 0, or one more than a failed one's index.
    faults: tuple[str, ...] = ()
    # Whether the last input is the key of its random numbers: two random u32s and a call's number.
    is_random: bool = False
    # On a CPU, the size of each thread's stages. A kernel also says how many threads it can keep
    # busy: at most, and for each unit of the product of its size variables.
    scratch_bytes: int = 0
    useful_threads: int | None = None
    threads_per_extent: float | None = None
    # On CUDA, what convgen launches through the driver: each step's dispatches, the checksums of
    # each compiled module's texts of PTX, and the tensor maps.
    dispatches: tuple[tuple[Dispatch | Repeat, ...], ...] = ()
    checksums: tuple[tuple[int, ...], ...] = ()
    tensor_maps: tuple[LayerMaps, ...] = ()
    # On a GPU, the dtypes that the loops store or compute in, which the device must have.
    dtypes: tuple[str, ...] = ()
    # On Vulkan, bounds on the iterations of a thread's loops in each kind of step.
    iterations: tuple[Size, ...] = ()

    @property
    def ports(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs

    @functools.cached_property
    def data_sizes(self) -> dict[int, int]:
        """Map each step that sets a size variable to that variable's number.

        A call stops after such a step, for the memory that the new size needs.
        """
        return {v.step: number for number, v in enumerate(self.variables) if v.step is not None}

    def known_from(self, *sizes: Size) -> int:
        """Return the first step before which these sizes are known."""
        used = (self.variables[n] for x in sizes if isinstance(x, Formula) for n in x.variables)
        return max((v.step + 1 for v in used if v.step is not None), default=0)

    @property
    def layer(self) -> tuple[Problem, Blueprint]:
        """Return a kernel's problem and blueprint."""
        (only,) = self.layers.values()
        return only

    @property
    def signature(self) -> Signature | None:
        """Return how a kernel takes its problem's operands, unless it takes them as they are."""
        assert self.kernel
        problem, given = self.layer[0], Signature(self.inputs, self.outputs[0], self.kernel.sources)
        return None if given == Signature.plain(problem.operands, problem.result) else given

    @property
    def users_inputs(self) -> tuple[TensorSpec, ...]:
        """Return the inputs without the key of the random numbers, which the runtime supplies."""
        return self.inputs[: -self.is_random or None]

    @property
    def float_and_weight_dtypes(self) -> set[str]:
        """Return the dtypes that decide how closely a network's results can match another's."""
        floats = {spec.dtype for spec in self.inputs + self.outputs if "f" in spec.dtype}
        return floats | {problem.operands[1].dtype for problem, _ in self.layers.values()}

    @property
    def uses_amx(self) -> bool:
        kinds = {blueprint.tile_kind for _, blueprint in self.layers.values()}
        return self.target.kind == "cpu" and "mma" in kinds

    @property
    def maps_of_main(self) -> tuple[dict[str, Any], ...]:
        """Return the tensor maps that a kernel's `main` takes from its caller."""
        layers = self.tensor_maps if self.kernel else ()
        return tuple(map_ for layer in layers for map_ in layer.descriptions[: layer.loads])

    def arena(
        self, values: Sequence[Any], threads: Any, maximum: Callable[..., Any] = max
    ) -> Arena:
        """Lay out the arena for these values of the size variables.

        The numbers may be ints, or the symbolic values of any code that is being generated.
        """
        starts: list[Any] = [0]
        for sizes in self.slots:
            starts.append(
                starts[-1] + functools.reduce(maximum, (size_at(n, values) for n in sizes))
            )
        counters = starts.pop()
        jobs = (len(self.steps) + 1) * (self.target.kind == "cpu")
        stages = counters + counter_bytes(threads) * jobs
        return Arena(starts, counters, stages, stages + threads * self.scratch_bytes + ALIGNMENT)

    def to_json(self, *alternatives: "Header") -> str:
        """Spell the header, with those of the file's programs for less able CPUs.

        The key `launch` is for applications that call `main` themselves.
        """
        first, *others = map(_JSON.encode, (self, *alternatives))
        launch = {"tensor_maps": self.maps_of_main}
        return json.dumps({"program": first, "launch": launch, "alternatives": others})

    @staticmethod
    def all_from_json(text: str) -> list["Header"]:
        record = json.loads(text)
        return list(map(_JSON.decode, [record["program"], *record["alternatives"]]))


_JSON = TaggedJson(
    header=Header,
    target=Target,
    tensor=TensorSpec,
    dynamic=Dynamic,
    variable=SizeVariable,
    kernel=KernelInterface,
    maps=LayerMaps,
    place=Place,
    dispatch=Dispatch,
    repeat=Repeat,
)


def stored_shape(spec: TensorSpec) -> list[Size]:
    """Return the shape in which `main` takes a tensor. A packed or 4-bit one is plain bytes."""
    if spec.flat:
        return [stored_bytes(spec)]
    sizes = list(spec._sizes)
    return [*sizes[:-2], sizes[-1], sizes[-2]] if spec.column_major else sizes


def stored_bytes(spec: TensorSpec) -> Size:
    if not spec.dynamic_axes:
        return spec.nbytes
    return (spec._live_size + 1) // 2 if spec.flat else spec._live_size * itemsize(spec.dtype)
