"""Records one real call of a module as a straight line of PyTorch calls.

Unlike a symbolic trace it sees true shapes and true `None`s, so it takes any Python. It holds only
for inputs like the recorded ones, and it refuses a call that depends on the data or has an effect.
"""

from __future__ import annotations

import functools
import gc
import pickle
import random
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch.fx.node import map_aggregate

from convgen.torch._calls import Call, Unsupported, read
from convgen.torch._layout import Shape
from convgen.torch._routing import Function, Observer, route

# Questions whose answers are the same for all inputs of one shape, layout and dtype.
_METADATA = frozenset(
    """
    shape size dim ndim ndimension numel nelement __len__ stride is_contiguous dtype device
    layout type is_cpu is_cuda is_meta is_nested is_sparse is_quantized is_floating_point
    is_complex element_size itemsize requires_grad grad_fn result_type
    """.split()  # noqa: SIM905
)
_IN_PLACE = re.compile(r"\w*[^_]_|__(setitem|i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift))__")
SCALARS = (type(None), bool, int, float, str, torch.dtype)


@dataclass(eq=False)
class TracedTensor:
    """This is a tensor between two writes. `constant` is the module's own, if it is one."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    storage: int
    constant: Tensor | None = None

    def laid_out(self, tensor: Tensor) -> Tensor:
        """Give `tensor` the recorded strides. It is copied only if its elements must move."""
        if tensor.stride() == self.strides:
            return tensor
        axes = zip(tensor.stride(), self.strides, self.shape, strict=True)
        if all(present == recorded or length == 1 for present, recorded, length in axes):
            return tensor.as_strided(self.shape, self.strides)
        return tensor.new_empty_strided(self.shape, self.strides).copy_(tensor)


Tensors = dict[TracedTensor, Tensor]


@dataclass(eq=False)
class TracedCall:
    """A call was recorded with these arguments. `layer` describes it, if convgen computes it."""

    function: Function
    arguments: tuple[Any, ...]
    named: dict[str, Any]
    results: list[TracedTensor]
    writes: list[TracedTensor] = field(default_factory=list)
    layer: Call | None = None

    @property
    def name(self) -> str:
        return _name(self.function)

    @property
    def reads(self) -> list[TracedTensor]:
        return [
            leaf for leaf in leaves((self.arguments, self.named)) if isinstance(leaf, TracedTensor)
        ]


class Trace(Observer):
    """A trace records one call. After `run`, `refusal` says why it cannot stand for that call."""

    def __init__(self, inputs: Sequence[Tensor], constants: Iterable[Tensor]) -> None:
        super().__init__()
        self.steps: list[TracedCall] = []
        self.refusal: str | None = None
        self._values: dict[int, tuple[weakref.ref[Tensor], TracedTensor]] = {}
        self._made: list[weakref.ref[Tensor]] = []
        self._constants = {id(tensor) for tensor in constants}
        self._modes = grad_and_autocast()
        self.inputs = [self._define(tensor) for tensor in inputs]
        self._given = {*self._constants, *map(id, inputs)}
        self._kept_storages = {_storage(tensor) for tensor in (*inputs, *constants)}
        if not self._constants.isdisjoint(map(id, inputs)):
            self.refusal = "it is given one of its own tensors"

    def run(self, call: functools.partial[Any]) -> Any:
        def arguments() -> list[int]:
            return list(map(id, pytree.tree_leaves((call.args, call.keywords))))

        given, seeds = arguments(), _random_states()
        with self:
            result = call()
        if arguments() != given:
            self.refusal = "it changes its arguments"
        if _random_states() != seeds:
            self.refusal = "it draws random numbers"
        return result

    def see(self, function: Function, arguments: Any, named: dict[str, Any], result: Any) -> None:
        name, results = _name(function), leaves(result)
        if self.refusal or (name in _METADATA and not isinstance(result, Tensor)):
            return
        if not all(each is None or is_plain(each) for each in results):
            self.refusal = f"it calls {name}, which gives no plain tensor"
        elif grad_and_autocast() != self._modes:
            self.refusal = "it switches autograd or autocast"
        elif name in ("__set__", "register_hook"):
            self.refusal = "it sets an attribute of a tensor"
        else:
            step = TracedCall(function, self.values(arguments), self.values(named), [])
            step.writes = _writes(step)
            if any(value.storage in self._kept_storages for value in step.writes):
                self.refusal = "it writes to an input or to one of its own tensors"
            step.layer = _layer(arguments, named, self.values) if function is route else None
            step.results = [self._define(each) for each in results if each is not None]
            self._made += [weakref.ref(each) for each in results if each is not None]
            self.steps.append(step)

    def values(self, nested: Any) -> Any:
        """Replace each tensor in `nested` by its present `TracedTensor`."""
        return map_aggregate(nested, self._value)

    def leaked(self) -> bool:
        """Say whether a tensor that the call made is still held. Drop the call's result first."""

        def alive() -> Iterator[bool]:
            return (id(t) not in self._given for made in self._made if (t := made()) is not None)

        if any(alive()):
            gc.collect()
        return any(alive())

    def _value(self, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            self.refusal = "it reads a numpy array"
        if not isinstance(leaf, Tensor):
            return leaf
        reference, value = self._values.get(id(leaf), (None, None))
        if reference and reference() is leaf:
            return value
        if id(leaf) not in self._constants or not is_plain(leaf):
            self.refusal = "it uses a tensor that is not plain, or is not its own or computed by it"
            return None
        value = self._define(leaf)
        value.constant = leaf
        return value

    def _define(self, tensor: Tensor) -> TracedTensor:
        value = TracedTensor(tuple(tensor.shape), tensor.stride(), tensor.dtype, _storage(tensor))
        self._values[id(tensor)] = weakref.ref(tensor), value
        return value


def _writes(step: TracedCall) -> list[TracedTensor]:
    """List what a call writes. Version counters would tell, but inference mode has none."""
    name, named = step.name, step.named
    schemas = getattr(step.function, "_schemas", {"": getattr(step.function, "_schema", None)})
    if name.startswith("_foreach") or any(each and each.is_mutable for each in schemas.values()):
        return step.reads
    if named.get("inplace") or _IN_PLACE.fullmatch(name):
        return step.reads[:1]
    if name.endswith("_norm") and (named.get("training") or named.get("use_input_stats")):
        statistics = step.arguments[1:3], named.get("running_mean")
        return [each for each in leaves(statistics) if each]
    return [each for each in leaves(named.get("out")) if each]


def _random_states() -> tuple[object, ...]:
    numpys = pickle.dumps(np.random.get_state())
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), numpys


def _layer(arguments: Any, named: dict[str, Any], values: Callable[[Any], Any]) -> Call | None:
    try:
        call = read(*arguments, **named)
    except Unsupported:
        return None
    return call._replace(**values({name: getattr(call, name) for name in Call._fields[:3]}))


def leaves(nested: Any) -> list[Any]:
    if isinstance(nested, Tensor):
        return [nested]
    found: list[Any] = []
    map_aggregate(nested, found.append)
    return found


def is_plain(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_nested
    )


def grad_and_autocast() -> tuple[bool, torch.dtype | None]:
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return torch.is_grad_enabled(), autocast


def _storage(tensor: Tensor) -> int:
    """Return a key that tensors share if they share memory, or perhaps if never alive at once."""
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else -1


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "?")
    # A property arrives as its descriptor's method, and an ATen op with its overload's name.
    return str(function.__self__.__name__ if name == "__get__" else name).partition(".")[0]
