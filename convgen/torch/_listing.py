"""A model's problems, for compiling and tuning ahead."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torch.utils._pytree as pytree
from torch import Tensor, nn

from convgen._driver import compile_many
from convgen._errors import ProblemError
from convgen._layers import Layer, write_layers
from convgen._problem import Problem
from convgen.torch._calls import Unsupported, read
from convgen.torch._converted import Converted
from convgen.torch._kernels import Wanted, family, wanted
from convgen.torch._kinds import pointwise_linears
from convgen.torch._passes import ROLES
from convgen.torch._routing import Function, Observer, route


class Problems(list[Problem]):
    """This lists distinct problems, in the order in which a model meets them."""

    def compile(self) -> None:
        """Compile them on every core, or take them from the cache, and load them for use."""
        for artifact in compile_many(self):
            if (
                artifact.problem._dynamic and not artifact.problem._extents[1:]
            ):  # the caller may add others
                family(artifact.problem).add(artifact)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them as a table of layers."""
        write_layers(path, (Layer(f"layer_{n}", problem) for n, problem in enumerate(self, 1)))


def problems(model: nn.Module, *example_inputs: Any, **named_inputs: Any) -> Problems:
    """Return the problems that a call of `model` gives convgen, or would give once it is converted.

    In training mode they include the gradients. PyTorch runs the model once, and the model's
    buffers and the random state are left as they were.
    """
    check_model(model)
    inputs = pytree.tree_leaves((example_inputs, named_inputs))
    learns = model.training or any(isinstance(x, Tensor) and x.requires_grad for x in inputs)
    pointwise = pointwise_linears(model).items()
    awaiting = {id(each.weight) for each, layer in pointwise if not isinstance(layer, Converted)}
    while True:
        with (
            _buffers_kept(model),
            torch.random.fork_rng(devices=[]),
            torch.set_grad_enabled(learns and torch.is_grad_enabled()),
            Listing(awaiting) as listing,
        ):
            model(*example_inputs, **named_inputs)
        if not listing.outdated:
            return Problems(dict.fromkeys(each.planned_for(n) for each, n in listing.wanted))


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ProblemError(f"model is a {type(model).__name__} and must be a torch.nn.Module.")


class Listing(Observer):
    """This observer notes problems. `awaiting` has the weights that `convert` has yet to take.

    `outdated` says that the model has learnt to fuse itself in other parts than those listed.
    """

    def __init__(self, awaiting: Collection[int]) -> None:
        super().__init__()
        self._awaiting = awaiting
        self.wanted: list[Wanted] = []
        self.active, self.outdated = True, False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.active = False
        try:
            yield
        finally:
            self.active = True

    def see(self, function: Function, arguments: Any, named: dict[str, Any], result: Any) -> None:
        if function is F.linear and any(id(each) in self._awaiting for each in arguments):
            function, arguments = route, (function, *arguments)
        if function is not route or not self.active:
            return
        try:
            input, weight, bias, each, _ = read(*arguments, **named)
        except Unsupported:
            return
        if each.batch:
            self.wanted.append(wanted(each, bias is not None))
            for role, tensor in zip(ROLES[each.op][:2], (input, weight), strict=True):
                if tensor.requires_grad and torch.is_grad_enabled():
                    self.wanted.append(wanted(each.giving(role), biased=False))


@contextlib.contextmanager
def _buffers_kept(model: nn.Module) -> Iterator[None]:
    saved = [(each, each.clone()) for each in model.buffers() if not nn.parameter.is_lazy(each)]
    try:
        yield
    finally:
        for buffer, copy in saved:
            if not buffer.is_inference() or torch.is_inference_mode_enabled():
                buffer.data.copy_(copy)
