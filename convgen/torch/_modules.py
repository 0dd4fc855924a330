"""Converts a model: changes each layer's class to a subclass whose `forward` routes to convgen.

The module itself stays, and with it its parameters, hooks and whatever else refers to it.
"""

import functools
from typing import Any, ClassVar, TypeVar

import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize

from convgen._checks import Checks
from convgen._errors import ProblemError
from convgen.torch._fused import Fused
from convgen.torch._listing import check_model
from convgen.torch._report import report
from convgen.torch._routing import Function, Routing, route

Model = TypeVar("Model", bound=nn.Module)

_PLAIN: dict[type, Function] = {nn.Conv1d: F.conv1d, nn.Conv2d: F.conv2d, nn.Conv3d: F.conv3d}
_TRANSPOSED = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
_CONVOLUTIONS: tuple[type[nn.Module], ...] = (*_PLAIN, *_TRANSPOSED)
_check = Checks(ProblemError)


def convert(model: Model, *, fuse: bool = False, linear: bool = False) -> Model:
    """Run the model's convolutions on convgen, and with `linear` its `nn.Linear`s. Returns it.

    With `fuse`, a model in eval mode binds a snapshot of its weights, and folds batch norms,
    residual adds and activations into the kernels.
    """
    check_model(model)
    kinds = _CONVOLUTIONS + (nn.Linear,) * _check.flag("linear", linear)
    if _check.flag("fuse", fuse) and model.training:
        raise ProblemError("fuse=True needs a model in eval mode. Call model.eval() first.")
    for name, module in model.named_modules():
        if isinstance(fused := vars(module).get("forward"), Fused):
            del module.forward
            vars(module).update({"forward": fused.inner} if fused.inner else {})
        if isinstance(module, kinds):
            _swap(module, name or "The model")
        elif isinstance(module, nn.modules.conv._ConvNd) or _is_foreign(module):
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


def _is_foreign(module: nn.Module) -> bool:
    """Whether it is a convolution whose Python we cannot reach: a scripted or a quantised one."""
    name = getattr(module, "original_name", None)
    if isinstance(name, str):
        return name in {kind.__name__ for kind in _CONVOLUTIONS}
    return any(kind.__name__ == "_ConvNd" for kind in type(module).__mro__)


def _swap(module: nn.Module, name: str) -> None:
    kind: type = type(module)
    if isinstance(module, Converted):
        return
    if "forward" in vars(module):
        report(f"{name} stays with PyTorch: its forward has been replaced.")
    elif parametrize.is_parametrized(module):
        # PyTorch has put a class of its own on top, and expects to find it there.
        module.__class__ = type(kind.__name__, (_converted(kind.__bases__[0]),), dict(vars(kind)))
    else:
        module.__class__ = _converted(kind)


class Converted:
    """Comes before the layer's own class, which may be any subclass of PyTorch's."""

    # For PyTorch's own convolutions: the function that `forward` calls, to spare entering a mode.
    _convolve: ClassVar[Function | None] = None

    def forward(self: Any, *arguments: Any, **named: Any) -> Any:
        if self._convolve and len(arguments) == 1 and not named and self.padding_mode == "zeros":
            window = self.stride, self.padding, self.dilation, self.groups
            return route(self._convolve, *arguments, self.weight, self.bias, *window)
        with Routing():
            return super().forward(*arguments, **named)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        original = next(kind for kind in type(self).__mro__ if not issubclass(kind, Converted))
        return _blank, (original,), self.__getstate__()


@functools.cache
def _converted(kind: type) -> type:
    # A lazy module changes its class once it knows its shapes.
    becomes = getattr(kind, "cls_to_become", None)
    members: dict[str, Any] = {"cls_to_become": _converted(becomes)} if becomes else {}
    if kind in _PLAIN:
        members["_convolve"] = staticmethod(_PLAIN[kind])
    return type(kind.__name__, (Converted, kind), {"__module__": __name__, **members})


def _blank(kind: type) -> object:
    """Pickles name this function."""
    return object.__new__(_converted(kind))
