"""A fused trace, ready to run: its layouts chosen, its layers bound, its memory freed early."""

from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any, NamedTuple, Self

import torch.utils._pytree as pytree
from torch import Tensor
from torch.fx.node import map_aggregate

from convgen._problem import Epilogue
from convgen.torch._bound import Bound
from convgen.torch._kernels import Wanted, wanted
from convgen.torch._layout import readable, strides
from convgen.torch._patterns import Chain, fuse
from convgen.torch._trace import SCALARS, Step, Trace, Value, leaves

Tensors = dict[Value, Tensor]

# Calls that give the same values for any strides, and return a new tensor or their first operand.
_ANY_LAYOUT = frozenset(
    """
    add sub mul div neg clamp cat concat mean pad interpolate batch_norm group_norm dropout
    dropout2d relu relu6 leaky_relu prelu elu gelu silu mish sigmoid tanh hardtanh hardsigmoid
    hardswish max_pool2d max_pool3d avg_pool2d avg_pool3d adaptive_avg_pool2d
    adaptive_avg_pool3d adaptive_max_pool2d
    """.split()  # noqa: SIM905
)


class Diverged(Exception):
    """A shape depends on the data, so the trace does not hold for these inputs."""


class Program:
    """`layers` has the bound layers of the module's other programs, and gains this one's."""

    def __init__(
        self,
        steps: Sequence[Step | Chain],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        layers: MutableMapping[Hashable, Bound],
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        readers = {value: step for step in steps for value in step.reads}  # the last of each
        self._constants = {v: v.constant for v in (*readers, *outputs) if v.constant is not None}
        pinned = _pinned(steps, outputs)
        # What kernels made and only kernels read has no views, so its last reader may write it.
        private = {step.results[0] for step in steps if isinstance(step, Chain)} - set(outputs)
        private -= {value for step in steps if isinstance(step, Step) for value in step.reads}
        self.layers: list[Wanted] = []
        self._actions: list[tuple[Callable[[Tensors], None], list[Value]]] = []
        for step in steps:
            dead = [v for v in {*step.reads, *step.results} if readers.get(v, step) is step]
            action: Callable[[Tensors], None]
            if isinstance(step, Chain):
                spare = step.residual in private.intersection(dead) - {step.input}
                action = _Layer(step, layers, step.results[0] in pinned, spare)
                self.layers.append((action.bound.family, step.computes.batch))
            else:
                may_differ = step.layer or _takes_any_layout(step)
                action = _Replay(step, bool(may_differ and pinned.intersection(step.results)))
                if step.layer and step.layer.computes.batch:
                    self.layers.append(wanted(step.layer.computes, step.layer.bias is not None))
            self._actions.append((action, [value for value in dead if value not in outputs]))

    def bind(self) -> None:
        """The largest weights go first: smaller ones then fill the memory that folding used."""
        layers = [action for action, _ in self._actions if isinstance(action, _Layer)]
        for layer in sorted(layers, key=lambda each: -each.chain.weight.numel()):
            layer.bound.kernel(layer.chain.computes.batch)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for action, dead in self._actions:
            action(tensors)
            for value in dead:
                del tensors[value]
        return [tensors[value] for value in self._outputs]


class Recording(NamedTuple):
    """A program, and the nest of containers in which the call returned its results."""

    program: Program
    leaves: list[Any]
    structure: pytree.TreeSpec

    @classmethod
    def of(cls, trace: Trace, result: Any, layers: MutableMapping[Hashable, Bound]) -> Self | None:
        returned, structure = pytree.tree_flatten(result)
        returned = list(trace.values(returned))
        if not trace.refusal and not all(isinstance(leaf, (Value, *SCALARS)) for leaf in returned):
            trace.refusal = "it returns an object that is not a container of tensors"
        if trace.refusal:
            return None
        outputs = [leaf for leaf in returned if isinstance(leaf, Value)]
        program = Program(fuse(trace.steps, outputs), trace.inputs, outputs, layers)
        return cls(program, returned, structure)

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        results = iter(self.program(inputs))
        returned = [next(results) if type(leaf) is Value else leaf for leaf in self.leaves]
        return self.structure.unflatten(returned)


def _takes_any_layout(step: Step) -> bool:
    return step.name.rstrip("_") in _ANY_LAYOUT and "out" not in step.named


def _pinned(steps: Sequence[Step | Chain], outputs: Sequence[Value]) -> set[Value]:
    """The values that must have their recorded strides. The others may be channels-last."""
    pinned = set(outputs)
    for step in reversed(steps):
        if isinstance(step, Chain):
            continue
        if not _takes_any_layout(step):
            pinned.update(step.reads)
        elif storages := {value.storage for value in step.results if value in pinned}:
            pinned.update(value for value in step.reads if value.storage in storages)
    return pinned


def _as_recorded(tensor: Tensor, value: Value) -> Tensor:
    if tensor.stride() == value.strides:
        return tensor
    if all(
        a == b or n == 1
        for a, b, n in zip(tensor.stride(), value.strides, value.shape, strict=True)
    ):
        return tensor.as_strided(value.shape, value.strides)
    return tensor.new_empty_strided(value.shape, value.strides).copy_(tensor)


class _Replay:
    """A step that stays a PyTorch call."""

    def __init__(self, step: Step, restores: bool) -> None:
        self._step, self._restores = step, restores

    def __call__(self, tensors: Tensors) -> None:
        def fetch(leaf: Any) -> Any:
            return tensors.get(leaf, leaf.constant) if type(leaf) is Value else leaf

        step = self._step
        arguments, named = map_aggregate((step.arguments, step.named), fetch)
        results = [each for each in leaves(step.function(*arguments, **named)) if each is not None]
        if [each.shape for each in results] != [value.shape for value in step.results]:
            raise Diverged(f"the shape that {step.name} gives depends on the data")
        for value, result in zip(step.results, results, strict=True):
            tensors[value] = _as_recorded(result, value) if self._restores else result


class _Layer:
    """A chain as one kernel. With `spare`, it may write its result over its residual."""

    def __init__(
        self, chain: Chain, layers: MutableMapping[Hashable, Bound], pinned: bool, spare: bool
    ) -> None:
        each, (result,) = chain.computes, chain.results
        self.chain, self._result, self._pinned, self._spare = chain, result, pinned, spare
        channels_last = bool(each.window.stride) and (each.channels_last or not pinned)
        self._pass = each = each._replace(channels_last=channels_last)
        self._reshaped = len(result.shape) != len(each.shapes[2])
        self._strides = strides(each.shapes[2], channels_last)
        biased = chain.bias is not None or chain.norm is not None
        epilogue = Epilogue(
            beta=float(bool(chain.residual)), bias=biased, activation=chain.activation
        )
        bound = Bound(each, epilogue, chain.weight, chain.bias, chain.norm)
        sources = chain.weight, chain.bias, *(chain.norm or ())[:4]
        key = bound.family, *map(id, sources), chain.norm and chain.norm.eps
        self.bound = layers.setdefault(key, bound)

    def __call__(self, tensors: Tensors) -> None:
        chain, each = self.chain, self._pass
        if not (launch := self.bound.kernel(each.batch)):
            for step in chain.steps:
                _Replay(step, self._pinned)(tensors)
            return
        operands = [self._operand(tensors[chain.input], 0)]
        if chain.residual:
            operands.append(self._operand(tensors[chain.residual], 2))
        if self._spare:
            result = operands[1]
        else:
            result = operands[0].new_empty_strided(each.shapes[2], self._strides)
        launch([*operands, result], each.batch)
        if self._reshaped:
            result = result.view(self._result.shape)
        tensors[self._result] = _as_recorded(result, self._result) if self._pinned else result

    def _operand(self, tensor: Tensor, number: int) -> Tensor:
        each = self._pass
        if tensor.dtype != each.dtype:
            tensor = tensor.to(each.dtype)  # as autocast would
        if self._reshaped:
            tensor = tensor.reshape(each.shapes[number])
        return readable(tensor, each.channels_last)
