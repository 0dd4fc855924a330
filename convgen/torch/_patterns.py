"""Finds what each layer of a trace can absorb: padding, a batch norm, a residual, an activation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from convgen.torch._bound import Norm
from convgen.torch._passes import Pass
from convgen.torch._trace import TracedCall, TracedTensor

_ACTIVATIONS: dict[object, str] = {
    **dict.fromkeys(
        (F.relu, torch.relu, torch.relu_, torch.Tensor.relu, torch.Tensor.relu_), "relu"
    ),
    **dict.fromkeys((torch.sigmoid, torch.Tensor.sigmoid, torch.Tensor.sigmoid_), "sigmoid"),
    **dict.fromkeys((torch.tanh, torch.Tensor.tanh, torch.Tensor.tanh_), "tanh"),
    F.relu6: "relu6",
    F.silu: "silu",
}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}
_ADDS = (torch.add, torch.Tensor.add, torch.Tensor.add_)
_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)


@dataclass(eq=False)
class Chain:
    """A chain is a layer and the steps around it, as one kernel that runs where `place` stood."""

    computes: Pass
    input: TracedTensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    place: TracedCall
    steps: list[TracedCall] = field(default_factory=list)
    norm: Norm | None = None
    residual: TracedTensor | None = None
    activation: str | None = None

    @property
    def reads(self) -> list[TracedTensor]:
        return [self.input, self.residual] if self.residual else [self.input]

    @property
    def results(self) -> list[TracedTensor]:
        return self.steps[-1].results


def fuse(steps: Sequence[TracedCall], outputs: Sequence[TracedTensor]) -> list[TracedCall | Chain]:
    """Return the steps in an order that computes the same, with each chain as one."""
    finder = _Finder(steps, outputs)
    chains = {chain.place: chain for step in steps if (chain := finder.chain(step))}
    return [chains.get(step, step) for step in steps if step in chains or step not in finder.taken]


class _Finder:
    def __init__(self, steps: Sequence[TracedCall], outputs: Sequence[TracedTensor]) -> None:
        self.taken: set[TracedCall] = set()
        self._steps, self._outputs = steps, set(outputs)
        self._numbers = {step: number for number, step in enumerate(steps)}
        self._makers = {value: step for step in steps for value in step.results}
        self._readers: dict[TracedTensor, list[TracedCall]] = defaultdict(list)
        for step in steps:
            for value in step.reads:
                self._readers[value].append(step)

    def chain(self, step: TracedCall) -> Chain | None:
        if not step.layer or not step.layer.computes.batch:
            return None
        input, weight, bias = tensors = _as_values(step.layer[:3])
        if not _are_constant(tensors[1:]):
            return None
        chain = Chain(step.layer.computes, input, weight.constant, bias and bias.constant, step)
        chain.steps.append(step)
        # A linear layer's or an unbatched one's channels need not lie on a batch norm's axis.
        batched = len(input.shape) == len(weight.shape)
        if batched:
            self._pad(chain)
        for absorb in [self._norm] * batched + [self._residual, self._activation]:
            while (after := self._next(chain)) and _is_idle_dropout(after):
                chain.steps.append(after)
            if after and after.results[0].dtype == chain.computes.dtype and absorb(chain, after):
                chain.steps.append(after)
        self.taken.update(chain.steps)
        return chain

    def _next(self, chain: Chain) -> TracedCall | None:
        """Return the step that alone sees the chain's result."""
        after = self._only_reader(chain.results[0])
        fits = after and len(after.results) == 1 and "out" not in after.named
        return after if fits and after not in self.taken else None

    def _only_reader(self, value: TracedTensor) -> TracedCall | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 and value not in self._outputs else None

    def _keeps(self, value: TracedTensor, since: TracedCall, until: TracedCall) -> bool:
        between = self._steps[self._numbers[since] : self._numbers[until]]
        return all(value.storage != each.storage for step in between for each in step.writes)

    def _pad(self, chain: Chain) -> None:
        pad, each = self._makers.get(chain.input), chain.computes
        if not pad or pad.function is not F.pad or not self._only_reader(chain.input):
            return
        source, sides = pad.arguments
        rank = len(each.window.stride)
        if (
            each.op == "forward"
            and (pad.named["mode"], pad.named["value"] or 0) == ("constant", 0)
            and len(sides) <= 2 * rank
            and all(isinstance(side, int) and side >= 0 for side in sides)
            and all(source.shape)
            and self._keeps(source, pad, chain.place)
        ):
            added = [*sides[::2], *[0] * rank][:rank][::-1]
            window = each.window._replace(
                padding=tuple(map(sum, zip(each.window.padding, added, strict=True)))
            )
            chain.computes = each._replace(shapes=(source.shape, *each.shapes[1:]), window=window)
            chain.input = source
            chain.steps.insert(0, pad)

    def _norm(self, chain: Chain, step: TracedCall) -> bool:
        if step.function is not F.batch_norm or step.named["training"]:
            return False
        tensors = [*step.arguments[1:], step.named["weight"], step.named["bias"]]
        if _are_constant(tensors):
            mean, variance, weight, bias = (each and each.constant for each in tensors)
            chain.norm = Norm(mean, variance, weight, bias, step.named["eps"])
        return chain.norm is not None

    def _residual(self, chain: Chain, step: TracedCall) -> bool:
        if step.function not in _ADDS or step.named or len(step.arguments) != 2:
            return False
        (own,) = chain.results
        other = step.arguments[step.arguments[0] is own]
        if (
            isinstance(other, TracedTensor)
            and (other.shape, other.dtype) == (own.shape, own.dtype)
            and step.writes in ([], [own])
            and self._keeps(chain.input, chain.place, step)
        ):
            chain.residual, chain.place = other, step
        return chain.residual is not None

    def _activation(self, chain: Chain, step: TracedCall) -> bool:
        if step.function is F.gelu:
            chain.activation = _GELUS[step.named.get("approximate", "none")]
        elif step.function is F.hardtanh:
            bounds = step.named["min_val"], step.named["max_val"]
            chain.activation = "relu6" if bounds == (0, 6) else None
        else:
            chain.activation = _ACTIVATIONS.get(step.function)
        return chain.activation is not None


def _is_idle_dropout(step: TracedCall) -> bool:
    return step.function in _DROPOUTS and not step.named["training"]


def _are_constant(values: Sequence[TracedTensor | None]) -> bool:
    return all(value is None or value.constant is not None for value in values)


def _as_values(tensors: Any) -> Sequence[Any]:
    """Retype a recorded `Call`, which has `TracedTensor`s where its type says tensors."""
    return list(tensors)
