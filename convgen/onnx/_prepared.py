"""An ONNX model that compiles itself for the shapes of its calls, and ONNX's backend of that."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import convgen
from convgen._driver.specialising import Allowed, Lengths, Specialisations
from convgen._problem import Dynamic
from convgen._runtime.model import Model
from convgen._support.errors import NeedsConstants, OperandError, TargetError
from convgen.onnx._remembering import Source, fingerprint

# At most so many fixed networks of a model stay loaded, and as many dynamic ones.
_KEPT_SHAPES = 8
# An axis of length 1 may be broadcast, and one of length 0 means "copy" to a `Reshape`. A network
# decides both when it is compiled, so a dynamic axis takes only calls with this length or more.
_LEAST_DYNAMIC = 2
_REMEMBERED_CALLS = 256
# For so many values of the inputs that must be constants, the networks stay loaded.
_KEPT_VALUES = 8

Shapes = tuple[tuple[int, ...], ...]
# A loaded network, and the named tuple that holds its outputs.
_Loaded = tuple[Model, Any]


class PreparedModel(base.BackendRep):
    """An ONNX model. Small inputs that it needs as constants are fixed anew for each new value."""

    def __init__(
        self,
        model: onnx.ModelProto,
        target: str,
        options: dict[str, Any],
        threads: int | None = None,
    ) -> None:
        self._names = [value.name for value in open_inputs(model, options)]
        self._fixed: tuple[str, ...] = ()
        make = functools.partial(
            _with_constants, model, fingerprint(model), target, options, threads
        )
        self._variant = functools.lru_cache(_KEPT_VALUES)(make)
        try:
            self._variant(())
        except NeedsConstants as error:
            self._fixed = tuple(error.names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Take one array, a list of them or a mapping, and return the outputs as a named tuple."""
        if kwargs:
            raise TypeError(f"run takes no option {min(kwargs)!r}.")
        if isinstance(inputs, Mapping):
            if inputs.keys() != set(self._names):
                raise OperandError(f"The model takes {self._names}, and got {list(inputs)}.")
            inputs = [inputs[name] for name in self._names]
        arrays = [inputs] if hasattr(inputs, "shape") else list(inputs)
        if len(arrays) != len(self._names):
            raise OperandError(f"The model takes {self._names}, and got {len(arrays)} inputs.")
        while True:
            fixed, named = self._fixed, dict(zip(self._names, arrays, strict=True))
            values = ((name, np.asarray(named.pop(name))) for name in fixed)
            constants = tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in values)
            try:
                return self._variant(constants).run(list(named.values()))
            except NeedsConstants as error:  # A node after those that needed the others.
                self._fixed = (*fixed, *error.names)


def _with_constants(
    model: onnx.ModelProto,
    hashed: str,
    target: str,
    options: dict[str, Any],
    threads: int | None,
    constants: Sequence[Any],
) -> "_CompiledModel":
    fixed = {
        name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in constants
    }
    options = options | {"constants": {**(options.get("constants") or {}), **fixed}}
    if fixed and options.get("shapes"):
        options["shapes"] = {k: v for k, v in options["shapes"].items() if k not in fixed}
    return _CompiledModel(
        Source(model, hashed, target, options),
        open_inputs(model, options),
        bool(options.get("shapes")),
        threads,
    )


def open_inputs(model: onnx.ModelProto, options: dict[str, Any]) -> list[onnx.ValueInfoProto]:
    given = {tensor.name for tensor in model.graph.initializer}.union(
        options.get("constants") or ()
    )
    return [value for value in model.graph.input if value.name not in given]


class _CompiledModel:
    """An ONNX model, with the networks that have been compiled for the shapes of its calls."""

    def __init__(
        self,
        source: Source,
        inputs: list[onnx.ValueInfoProto],
        has_shapes: bool,
        threads: int | None,
    ) -> None:
        self._source, self._inputs, self._threads = source, inputs, threads
        self._names = [value.name for value in inputs]
        self._labels = tuple(
            tuple(axis.dim_param for axis in value.type.tensor_type.shape.dim) for value in inputs
        )
        # By the places from `_distinct_axes`, which are the same for all calls of most models.
        self._networks: dict[Shapes, Specialisations[_Loaded]] = {}
        # For those places, the extents that earlier processes have learnt, and that are not loaded.
        self._learnt: dict[Shapes, list[Allowed]] = {}
        are_tensors = all(value.type.HasField("tensor_type") for value in inputs)
        is_open = are_tensors and not has_shapes and any(map(_is_open, inputs))
        self._closed = None if is_open else self._load()

    def run(self, arrays: list[Any]) -> Any:
        def call(loaded: _Loaded) -> Any:
            model, outputs = loaded
            return outputs(*model(*arrays)) if model.outputs[1:] else outputs(model(*arrays))

        def build(allowed: Allowed) -> _Loaded:
            shapes = ([allowed[place] for place in axes] for axes in places)
            loaded = self._load(shapes=dict(zip(self._names, shapes, strict=True)))
            if any(isinstance(n, Dynamic) for n in allowed):
                self._source.learn(places, allowed)
            return loaded

        if self._closed:
            return call(self._closed)
        lengths, places = _distinct_axes(self._labels, tuple(map(np.shape, arrays)))
        if places not in self._networks:
            least, likely = [_LEAST_DYNAMIC] * len(lengths), self._open_axes(places)
            self._learnt[places] = self._source.learnt(places)
            self._networks[places] = Specialisations(least, keep=_KEPT_SHAPES, likely=likely)
        networks = self._networks[places]
        if (learnt := self._learnt[places]) and not networks.dynamic_for(lengths):
            for allowed in [known for known in learnt if networks.covers(known, lengths)][:1]:
                networks.add(allowed, build(allowed))
                self._learnt[places] = [other for other in learnt if other != allowed]
        return networks.run(lengths, build, call)

    def _open_axes(self, places: Shapes) -> set[int]:
        return {
            place
            for value, axes in zip(self._inputs, places, strict=True)
            for declared, place in zip(value.type.tensor_type.shape.dim, axes, strict=False)
            if not is_fixed(declared)
        }

    def _load(self, **shapes: Any) -> _Loaded:
        model = self._source.load(self._threads, **shapes)
        return model, base.namedtupledict("Outputs", [spec.name for spec in model.outputs])


@functools.lru_cache(_REMEMBERED_CALLS)
def _distinct_axes(labels: tuple[tuple[str, ...], ...], shapes: Shapes) -> tuple[Lengths, Shapes]:
    """Return the lengths of the distinct axes, and for each input the places of its axes in those.

    Axes count as one if they have the same length, and the same name in the model.
    """
    places: dict[tuple[object, int], int] = {}
    inputs = []
    for number, (names, shape) in enumerate(zip(labels, shapes, strict=True)):
        named = dict(enumerate(names))
        axes = ((named.get(axis) or (number, axis), n) for axis, n in enumerate(shape))
        inputs.append(tuple(places.setdefault(axis, len(places)) for axis in axes))
    return tuple(length for _, length in places), tuple(inputs)


def _is_open(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return not (tensor.HasField("shape") and all(map(is_fixed, tensor.shape.dim)))


def is_fixed(axis: Any) -> bool:
    return bool(axis.HasField("dim_value") and axis.dim_value >= 0)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Compile a model for "CPU" or "CUDA". `options` are those of `Network.from_onnx`."""
    if device.upper() not in ("CPU", "CUDA"):
        raise TargetError(f"device={device!r} must be 'CPU' or 'CUDA'.")
    return PreparedModel(model, device.lower(), options)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    """Compile a model and run it once."""
    return prepare(model, device, **options).run(inputs)


def supports_device(device: str) -> bool:
    """Say whether this machine has the device, and convgen can run models on it."""
    try:
        return device.upper() in ("CPU", "CUDA") and bool(convgen.Target(device.lower()))
    except TargetError:
        return False
