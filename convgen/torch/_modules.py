"""Converts a model, layer by layer."""

from typing import TypeVar

from torch import nn

from convgen._checks import Checks
from convgen._errors import ProblemError
from convgen.torch._converted import Converted, swap
from convgen.torch._fused import Fused
from convgen.torch._kinds import CONVOLUTIONS, is_foreign, pointwise_linears
from convgen.torch._listing import check_model
from convgen.torch._report import report

Model = TypeVar("Model", bound=nn.Module)

_check = Checks(ProblemError)


def convert(model: Model, *, fuse: bool = False, linear: bool | None = None) -> Model:
    """Run the model's convolutions on convgen. Returns the model.

    With `fuse`, a model in eval mode binds a snapshot of its weights, and folds batch norms,
    residual adds and activations into the kernels. `linear` converts every `nn.Linear` or none;
    by default, those that are a depthwise block's 1×1 convolutions.
    """
    check_model(model)
    every_linear = linear is not None and _check.flag("linear", linear)
    kinds = CONVOLUTIONS + (nn.Linear,) * every_linear
    pointwise = pointwise_linears(model) if linear is None else {}
    if _check.flag("fuse", fuse) and model.training:
        raise ProblemError("fuse=True needs a model in eval mode. Call model.eval() first.")
    for name, module in model.named_modules():
        if isinstance(fused := vars(module).get("forward"), Fused):
            del module.forward
            vars(module).update({"forward": fused.inner} if fused.inner else {})
        if isinstance(module, kinds) or module in pointwise:
            swap(module, name or "The model")
        elif is_foreign(module):
            report(f"{name or 'The model'} stays with PyTorch: it is a {type(module).__name__}.")
    for module in model.modules() if fuse else ():
        if any(isinstance(each, Converted) for each in module.modules()):
            vars(module)["forward"] = Fused(module, vars(module).get("forward"))
    return model


def refresh(model: Model) -> Model:
    """Drop a fused model's snapshot, so that its next call binds the present weights."""
    check_model(model)
    for module in model.modules():
        if isinstance(fused := vars(module).get("forward"), Fused):
            fused.reset()
    return model
