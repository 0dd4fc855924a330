"""A fused trace, ready to run: its layouts chosen, its layers bound, its memory freed early."""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import torch.utils._pytree as pytree
from torch import Tensor
from torch.fx.node import map_aggregate

from convgen.torch._bound import BoundLayer
from convgen.torch._kernels import Wanted, wanted
from convgen.torch._patterns import Chain, fuse
from convgen.torch._sequence import FusedLayer, LayerSequence
from convgen.torch._trace import SCALARS, Tensors, Trace, TracedCall, TracedTensor, leaves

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
    """A program replays a trace. It shares `layers` with the module's other programs."""

    def __init__(
        self,
        steps: Sequence[TracedCall | Chain],
        inputs: Sequence[TracedTensor],
        outputs: Sequence[TracedTensor],
        layers: MutableMapping[Hashable, BoundLayer],
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        pinned = _pinned(steps, outputs)
        self.layers: list[Wanted] = []
        self._steps: list[FusedLayer | _Replay] = []
        for step in steps:
            if isinstance(step, Chain):
                self._steps.append(layer := FusedLayer(step, layers, step.results[0] in pinned))
                self.layers.append((layer.bound.family, layer.batch))
            else:
                may_differ = step.layer or _takes_any_layout(step)
                restores = bool(may_differ and pinned.intersection(step.results))
                self._steps.append(_Replay(step, restores))
                if step.layer and step.layer.computes.batch:
                    self.layers.append(wanted(step.layer.computes, step.layer.bias is not None))

    def bind(self) -> None:
        """Load the kernels and pack the weights. It comes before the first call."""
        layers = [step for step in self._steps if isinstance(step, FusedLayer)]
        # The largest go first: smaller ones then fill the memory that folding those has used.
        layers.sort(key=lambda layer: -layer.chain.weight.numel())
        unfit = [layer for layer in layers if not layer.bound.kernel(layer.batch)]
        steps: list[FusedLayer | _Replay] = []
        for step in self._steps:
            if isinstance(step, FusedLayer) and step in unfit:
                steps += [_Replay(each, step.pinned) for each in step.chain.steps]
            else:
                steps.append(step)
        self._actions, first_reads = _schedule(steps, self._outputs)
        self._constants = {v: v.constant for v in first_reads if v.constant is not None}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for action, dead in self._actions:
            action(tensors)
            for value in dead:
                del tensors[value]
        return [tensors[value] for value in self._outputs]


class Recording(NamedTuple):
    """A recording is a program, and the containers in which the call returned its results."""

    program: Program
    leaves: list[Any]
    structure: pytree.TreeSpec

    @classmethod
    def of(
        cls, trace: Trace, result: Any, layers: MutableMapping[Hashable, BoundLayer]
    ) -> Self | None:
        returned, structure = pytree.tree_flatten(result)
        returned = list(trace.values(returned))
        if not trace.refusal and not all(
            isinstance(leaf, (TracedTensor, *SCALARS)) for leaf in returned
        ):
            trace.refusal = "it returns an object that is not a container of tensors"
        if trace.refusal:
            return None
        outputs = [leaf for leaf in returned if isinstance(leaf, TracedTensor)]
        program = Program(fuse(trace.steps, outputs), trace.inputs, outputs, layers)
        return cls(program, returned, structure)

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        results = iter(self.program(inputs))
        returned = [next(results) if type(leaf) is TracedTensor else leaf for leaf in self.leaves]
        return self.structure.unflatten(returned)


def _schedule(
    steps: Sequence[FusedLayer | _Replay], outputs: Sequence[TracedTensor]
) -> tuple[list[tuple[LayerSequence | _Replay, list[TracedTensor]]], set[TracedTensor]]:
    """Pair each action with the values that die in it, and list those that are needed first."""
    actions: list[tuple[LayerSequence | _Replay, list[TracedTensor]]] = []
    live = set(outputs)
    for _, group in groupby(reversed(steps), lambda s: s.form if isinstance(s, FusedLayer) else s):
        members: list[Any] = list(group)[::-1]
        action = members[0] if isinstance(members[0], _Replay) else LayerSequence(members, live)
        actions.append((action, list({*action.reads, *action.results} - live)))
        live = live.difference(action.results).union(action.reads)
    return actions[::-1], live


def _takes_any_layout(step: TracedCall) -> bool:
    return step.name.rstrip("_") in _ANY_LAYOUT and "out" not in step.named


def _pinned(
    steps: Sequence[TracedCall | Chain], outputs: Sequence[TracedTensor]
) -> set[TracedTensor]:
    """Return the values that must have their recorded strides. The others may be channels-last."""
    pinned = set(outputs)
    for step in reversed(steps):
        if isinstance(step, Chain):
            continue
        if not _takes_any_layout(step):
            pinned.update(step.reads)
        elif storages := {value.storage for value in step.results if value in pinned}:
            pinned.update(value for value in step.reads if value.storage in storages)
    return pinned


class _Replay:
    """This step stays a PyTorch call."""

    def __init__(self, step: TracedCall, restores: bool) -> None:
        self._step, self._restores = step, restores
        self.reads, self.results = step.reads, step.results

    def __call__(self, tensors: Tensors) -> None:
        def fetch(leaf: Any) -> Any:
            return tensors[leaf] if type(leaf) is TracedTensor else leaf

        step = self._step
        arguments, named = map_aggregate((step.arguments, step.named), fetch)
        results = [each for each in leaves(step.function(*arguments, **named)) if each is not None]
        if [each.shape for each in results] != [value.shape for value in step.results]:
            raise Diverged(f"the shape that {step.name} gives depends on the data")
        for value, result in zip(step.results, results, strict=True):
            tensors[value] = value.laid_out(result) if self._restores else result
