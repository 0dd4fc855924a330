"""The `forward` of a module under `fuse=True`.

Every module that holds a layer gets one. The outermost whose call can be recorded runs the whole of
it as a program. One that cannot runs its own Python, and so leaves it to the modules inside.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from convgen.torch._bound import BoundLayer
from convgen.torch._calls import is_transformed
from convgen.torch._kernels import prepare
from convgen.torch._listing import Listing
from convgen.torch._program import Diverged, Recording
from convgen.torch._report import log, report
from convgen.torch._routing import observer
from convgen.torch._snapshot import Snapshot
from convgen.torch._trace import SCALARS, Trace, grad_and_autocast, is_plain

_MAX_PROGRAMS = 64
# Each size of image binds its own copy of the weights.
_MAX_WEIGHT_COPIES = 8
# A first call may fill a cache in the module. One that changes it every time is not pure.
_MAX_CHANGING_CALLS = 2


class _State:
    """This state holds for as long as its snapshot of the module does."""

    def __init__(self, module: nn.Module) -> None:
        self.snapshot = Snapshot(module)
        self.recordings: dict[Hashable, Recording] = {}
        self.layers: weakref.WeakValueDictionary[Hashable, BoundLayer] = (
            weakref.WeakValueDictionary()
        )
        self.refused = self.snapshot.hooked or self.snapshot.training

    def keep(self, signature: Hashable, recording: Recording) -> None:
        most = _MAX_WEIGHT_COPIES * len(recording.program.layers)
        for oldest in list(self.recordings):
            if len(self.recordings) >= _MAX_PROGRAMS or len(self.layers) > most:
                self.recordings.pop(oldest, None)
        self.recordings[signature] = recording


class Fused:
    """This replaces a module's `forward`, or `inner` if it had its own. Pickles name it."""

    def __init__(self, module: nn.Module, inner: Callable[..., Any] | None) -> None:
        self.module, self.inner = module, inner
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fused, (self.module, self.inner)

    def reset(self) -> None:
        self._state: _State | None = None
        self._changing_calls = 0

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Return the unfused `forward`, under the name by which `inspect.signature` finds it."""
        return self.inner or types.MethodType(type(self.module).forward, self.module)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or _is_intercepted():
            return self.__wrapped__(*arguments, **named)
        leaves, structure = pytree.tree_flatten((arguments, named))
        if not (state := self._ready(leaves)):
            return self.__wrapped__(*arguments, **named)
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        call = functools.partial(self.__wrapped__, *arguments, **named)
        if isinstance(listing := observer(), Listing):
            return self._list(listing, state, call, inputs)
        signature = structure, grad_and_autocast(), *_describe(leaves)
        if not (recording := state.recordings.get(signature)):
            recording, result = self._record(state, call, inputs)
            if not recording:
                return result
            prepare(recording.program.layers)
            recording.program.bind()
            if not state.refused:
                state.keep(signature, recording)
        try:
            return recording(inputs)
        except Diverged as error:
            self._refuse(state, str(error))
        return call()

    def _ready(self, leaves: list[Any]) -> _State | None:
        """Return the state, if this call may be fused."""
        if self.module.training:
            self._state = None  # training moves a batch norm's statistics and not their versions
            return None
        if self._changing_calls >= _MAX_CHANGING_CALLS:
            return None
        if not all(isinstance(leaf, SCALARS) or is_plain(leaf) for leaf in leaves):
            return None
        if not (state := self._state) or not state.snapshot.holds():
            state = self._state = _State(self.module)
        if state.refused:
            return None
        tensors = (*leaves, *state.snapshot.tensors) if torch.is_grad_enabled() else ()
        if any(isinstance(each, Tensor) and each.requires_grad for each in tensors):
            report("A fused model runs unfused while autograd records it. Use torch.no_grad().")
            return None
        return state

    def _record(
        self, state: _State, call: functools.partial[Any], inputs: list[Tensor]
    ) -> tuple[Recording | None, Any]:
        """Make the call for real. Return a recording that may repeat it, or else its result."""
        trace = Trace(inputs, state.snapshot.tensors)
        result = trace.run(call)
        self._changing_calls = 0 if state.snapshot.holds() else self._changing_calls + 1
        if self._changing_calls:
            trace.refusal = "it changes its own attributes"
        if not (recording := Recording.of(trace, result, state.layers)):
            self._refuse(state, str(trace.refusal))
            return None, result
        del result
        if trace.leaked():
            self._refuse(state, "it keeps a tensor that it computed")
        return recording, None

    def _list(
        self, listing: Listing, state: _State, call: functools.partial[Any], inputs: list[Tensor]
    ) -> Any:
        with listing.paused():
            recording, result = self._record(state, call, inputs)
            if recording:
                listing.wanted += recording.program.layers
                result = call()
        listing.outdated |= state.refused
        return result

    def _refuse(self, state: _State, reason: str) -> None:
        log.info("%s is fused only in parts: %s.", type(self.module).__name__, reason)
        state.refused = True
        state.recordings.clear()


def _is_intercepted() -> bool:
    """Say whether someone must see every module or op of this call."""
    watcher = observer()
    return bool(
        (watcher and not (isinstance(watcher, Listing) and watcher.active))
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or is_transformed()
    )


def _describe(leaves: list[Any]) -> Iterator[Hashable]:
    """Return all that a call may know of its arguments, but for the tensors' elements."""
    identities = list(map(id, leaves))
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            first_use = identities.index(id(leaf))
            yield leaf.shape, leaf.stride(), leaf.dtype, leaf.requires_grad, first_use
        else:
            yield repr(leaf)  # unlike 1 and True, or 0.0 and -0.0, these differ
