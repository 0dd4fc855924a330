"""Notices when a module is no longer as it was. It is asked before every fused call."""

import operator
from itertools import chain
from typing import Any

from torch import Tensor, nn

_version = operator.attrgetter("_version")
# Of the attributes that every module has, those that bear on what a call computes.
_OWN = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_COMMON = frozenset(vars(nn.Module()))


class Snapshot:
    """This watches the modules' attributes, what those hold, and the tensors' versions."""

    def __init__(self, root: nn.Module) -> None:
        modules = list(root.modules())
        # The root's own hooks run outside its `forward`.
        hooks = [vars(module)[name] for module in modules[1:] for name in _HOOKS]
        self.hooked = any(hooks)
        self.training = any(module.training for module in modules)
        holders: list[Any] = [*map(vars, modules), *hooks]
        for module in modules:
            for name, value in vars(module).items():
                if name in _OWN or (name not in _COMMON and isinstance(value, dict | list)):
                    holders.append(value)
                elif hasattr(value, "__dict__") and not callable(value) and name not in _COMMON:
                    holders.append(vars(value))  # such as a configuration
        self._holders = list({id(holder): holder for holder in holders}.values())
        self._lengths = list(map(len, self._holders))
        self._views = [h.values() if isinstance(h, dict) else h for h in self._holders if h]
        self._held = list(chain.from_iterable(self._views))
        self.tensors = [each for each in self._held if isinstance(each, Tensor)]
        self._counted = [tensor for tensor in self.tensors if not tensor.is_inference()]
        self._stored = [tensor for tensor in self.tensors if _has_address(tensor)]
        self._marks = self._present_marks()

    def holds(self) -> bool:
        return (
            list(map(len, self._holders)) == self._lengths
            and all(map(operator.is_, chain.from_iterable(self._views), self._held))
            and self._present_marks() == self._marks
        )

    def _present_marks(self) -> list[int]:
        """Read versions and addresses: `module.to` and `parameter.data = ...` move only those."""
        return [*map(_version, self._counted), *map(Tensor.data_ptr, self._stored)]


def _has_address(tensor: Tensor) -> bool:
    try:
        Tensor.data_ptr(tensor)
    except RuntimeError:
        return False
    return True
