"""Converts a layer: changes its class to a subclass whose `forward` routes to convgen.

The module itself stays, and with it its parameters, hooks and whatever else refers to it.
"""

import functools
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize

from convgen.torch._report import report
from convgen.torch._routing import Function, Routing, route

_PLAIN: dict[type, Function] = {nn.Conv1d: F.conv1d, nn.Conv2d: F.conv2d, nn.Conv3d: F.conv3d}


def swap(module: nn.Module, name: str) -> None:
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
    """This comes before the layer's own class, which may be any subclass of PyTorch's."""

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
    """Make an empty converted layer. Pickles name this function, so it must stay here."""
    return object.__new__(_converted(kind))
