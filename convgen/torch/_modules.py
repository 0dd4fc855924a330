"""Converts a model layer by layer, undoes that, and tells what became of each layer."""

from typing import Any, TypeVar

import torch
from torch import nn

from convgen._support.checks import Checks
from convgen._support.errors import ProblemError
from convgen.torch._capture import STATE
from convgen.torch._converted import UNCONVERTED, Role, give_role, role_of
from convgen.torch._kinds import CONVOLUTIONS, is_foreign, pointwise_linears
from convgen.torch._problems import check_model
from convgen.torch._region import forget
from convgen.torch._report import report

Model = TypeVar("Model", bound=nn.Module)

_check = Checks(ProblemError)


def convert(
    model: Model,
    *,
    fuse: bool = False,
    linear: bool | None = None,
    strict: bool = False,
    cuda: bool = False,
    freeze: bool = False,
) -> Model:
    """Run the model's convolutions on convgen. Returns the model.

    With `fuse`, a model in eval mode is captured and runs as a network, on packed copies of its
    weights. `linear` converts every `nn.Linear` or none; by default, those that are a depthwise
    block's 1×1 convolutions. `strict` rules out Winograd. With `cuda`, the layers take CUDA
    tensors too. `freeze` promises that the weights change only before `refresh`, so that a fused
    call need not check them.
    """
    check_model(model)
    every_linear = linear is not None and _check.flag("linear", linear)
    kinds = CONVOLUTIONS + (nn.Linear,) * every_linear
    pointwise = pointwise_linears(model) if linear is None else {}
    fuse, strict = _check.flag("fuse", fuse), _check.flag("strict", strict)
    if _check.flag("cuda", cuda) and fuse:
        raise ProblemError(
            "fuse=True applies to the CPU. For a fused model on CUDA, compile "
            "convgen.Network.from_torch(model, ...) with target='cuda'."
        )
    if _check.flag("freeze", freeze) and not fuse:
        raise ProblemError("freeze=True needs fuse=True. Without it, calls read the live weights.")
    if fuse and model.training:
        raise ProblemError("fuse=True needs a model in eval mode. Call model.eval() first.")
    layers = set()
    for name, module in model.named_modules():
        is_wanted = isinstance(module, kinds) or module in pointwise
        if role_of(module).is_layer or (is_wanted and not _obstacle(module)):
            layers.add(module)
        elif is_wanted or is_foreign(module):
            report(f"{name or 'The model'} stays with PyTorch: {_obstacle(module)}.")
    for module in model.modules():
        is_callable = not _obstacle(module) and type(module).forward is not nn.Module.forward
        fuses = fuse and is_callable and not layers.isdisjoint(module.modules())
        role = Role(module in layers, fuses, strict, cuda, freeze)
        give_role(module, role if fuses or module in layers else UNCONVERTED)
    return refresh(model)


def unconvert(model: Model) -> Model:
    """Give each module its own class back, so that PyTorch runs it. Returns the model."""
    check_model(model)
    for module in model.modules():
        give_role(module, UNCONVERTED)
    return refresh(model)


def refresh(model: Model) -> Model:
    """Drop the packed copies of the model's weights, so that its next call packs them anew."""
    check_model(model)
    for module in model.modules():
        vars(module).pop(STATE, None)
        # Refilling these dicts makes Dynamo check a frozen model's tensors again.
        for held in (d for d in (module._parameters, module._buffers) if isinstance(d, dict)):
            tensors: dict[str, Any] = dict(held)
            held.clear()
            held.update(tensors)
    forget([*model.parameters(), *model.buffers()])
    return model


def explain(model: nn.Module) -> str:
    """Say which layers are converted and which modules have run fused, and why the others not."""
    check_model(model)
    lines = []
    for name, module in model.named_modules():
        title = f"{name or 'The model'} ({type(module).__name__})"
        if state := vars(module).get(STATE):
            verdict = f"runs its own Python, as {state.refusal}" if state.refusal else "is fused"
            lines.append(f"{title} {verdict}.")
            lines += [f"    {note}" for note in state.capture.notes if not state.refusal]
        elif role_of(module).fuses and module is model:
            lines.append(f"{title} is fused once it is called in eval mode, with no gradients.")
        if role_of(module).is_layer:
            lines.append(f"{title} is converted.")
        elif isinstance(module, (*CONVOLUTIONS, nn.Linear)) or is_foreign(module):
            hint = "convert(linear=True)" if isinstance(module, nn.Linear) else "convert"
            lines.append(f"{title} stays with PyTorch: {_obstacle(module) or f'{hint} takes it'}.")
    return "\n".join(lines)


def _obstacle(module: nn.Module) -> str | None:
    """Return the reason why a module cannot be converted by changing its class, if there is one."""
    if is_foreign(module) or isinstance(module, torch.jit.ScriptModule):
        return f"it is a {type(module).__name__}"
    return "its forward has been replaced" if "forward" in vars(module) else None
