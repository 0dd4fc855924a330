"""Runs a call of a module under `fuse=True`, through PyTorch's own capture and guards.

The `forward` of every module that holds a layer goes through `call`. The outermost module that
Dynamo can capture whole runs as one graph. A module that Dynamo cannot capture runs its own Python,
which calls the modules inside it, and those are then captured in turn.
"""

import functools
import itertools
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from convgen._support.errors import Unsupported
from convgen.torch._calls import is_exported, is_transformed
from convgen.torch._guards import unguarded
from convgen.torch._options import Options
from convgen.torch._report import FallbackWarning, log, report
from convgen.torch._routing import observer

# The name of the attribute in which a module keeps its `CaptureState`.
STATE = "_convgen_state"
# Settings for Dynamo. By default its guards would miss a new hook, a weight whose `.data` has new
# strides, and the state of numpy's random numbers.
_GUARD_ALL = {
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "trace_numpy": False,
}
# With frozen weights, a module's guards are skipped while none of the dicts within it has changed.
_GUARD_FROZEN = _GUARD_ALL | {
    "skip_tensor_guards_with_matching_dict_tags": True,
    "use_recursive_dict_tags_for_guards": True,
}
_REMEMBERED_STRUCTURES = 256

_numbers = itertools.count()


class _ThreadState(threading.local):
    is_calling = False


_thread = _ThreadState()


class Capture:
    """The compiled function of all modules of one structure. Its graphs take their weights."""

    def __init__(self, kind: type, text: str, options: Options) -> None:
        """`kind` and `text` are a module's class and `repr`, by which captures are cached."""
        # What became of each part of the latest graph.
        self.notes: list[str] = []
        self.settings = _GUARD_FROZEN if options.freeze else _GUARD_ALL
        # Dynamo caches only a few graphs per code object, so each structure gets its own object.
        code = _apply.__code__.replace(co_name=f"{kind.__name__}_{next(_numbers)}")
        backend = functools.partial(_compile, options=options, notes=self.notes)
        function = types.FunctionType(code, _apply.__globals__)
        self.run = torch.compile(function, backend=backend, fullgraph=True)


_capture_of = functools.lru_cache(_REMEMBERED_STRUCTURES)(Capture)


def _apply(unfused: Callable[..., Any], *call: Any) -> Any:
    return unfused(*call)


def _compile(graph: torch.fx.GraphModule, inputs: Any, options: Options, notes: list[str]) -> Any:
    from convgen.torch._backend import for_inference  # here, as importing Dynamo takes seconds

    if gap := unguarded():
        raise Unsupported(gap)
    return for_inference(graph, inputs, options, products=False, notes=notes)


class CaptureState:
    """A module's capture, and any reason not to use it. It holds no reference to the module."""

    def __init__(self, module: nn.Module, options: Options) -> None:
        self.capture = _capture_of(type(module), repr(module), options)  # type: ignore[arg-type]
        inner = itertools.islice(module.modules(), 1, None)
        self._hooks = [h for m in inner for h in (m._forward_pre_hooks, m._forward_hooks)]
        self.failure: str | None = None

    @property
    def refusal(self) -> str | None:
        """Say why the module runs its own Python, if it does."""
        return "a module inside it has a hook" if any(self._hooks) else self.failure


def is_capturing() -> bool:
    """Say whether Dynamo is tracing this code for a fused module."""
    return torch.compiler.is_compiling() and _is_calling()


def _is_calling() -> bool:
    return _thread.is_calling


_is_calling._dynamo_marked_constant = True  # type: ignore[attr-defined]


def call(
    unfused: Callable[..., Any], kind: type, role: Any, module: Any, arguments: Any, named: Any
) -> Any:
    """Return `unfused(kind, role, module, arguments, named)`, captured if that is possible."""
    whole = kind, role, module, arguments, named
    if torch.compiler.is_compiling() or module.training or _is_intercepted(arguments):
        return unfused(*whole)
    if torch.is_grad_enabled() and _is_recorded(module, arguments, named):
        report("A fused model runs unfused while autograd records it. Use torch.no_grad().")
        return unfused(*whole)
    if not (state := vars(module).get(STATE)):
        state = vars(module).setdefault(
            STATE, CaptureState(module, Options(role.strict, role.freeze))
        )
    if state.refusal:
        return unfused(*whole)
    try:
        return _captured(state.capture, unfused, *whole)
    except FallbackWarning:
        raise
    except Exception as error:  # Dynamo applies side effects last, so none has happened yet.
        cause = getattr(error, "inner_exception", error)
        failure = str(cause).strip().partition("\n")[0].rstrip(".")
    result = unfused(*whole)  # If this fails too, the call is at fault, and not the capture.
    state.failure = f"PyTorch cannot capture it: {failure}"
    log.info("%s is fused only in parts, as %s.", kind.__name__, state.failure)
    return result


def _captured(capture: Capture, *call: Any) -> Any:
    was_calling, _thread.is_calling = _thread.is_calling, True
    try:
        with torch._dynamo.config.patch(capture.settings):
            if listing := observer():
                with listing.handed_to_regions():
                    return capture.run(*call)
            return capture.run(*call)
    finally:
        _thread.is_calling = was_calling


def _is_intercepted(arguments: tuple[Any, ...]) -> bool:
    """Say whether a hook, a tracer or a transform must see each module or operator of the call."""
    return bool(
        every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or torch._C._len_torch_dispatch_stack()
        or any(isinstance(x, torch.fx.Proxy) for x in arguments)
        or is_exported()
        or is_transformed()
    )


def _is_recorded(module: nn.Module, *arguments: Any) -> bool:
    tensors = itertools.chain(pytree.tree_leaves(arguments), module.parameters())
    return any(isinstance(x, Tensor) and x.requires_grad for x in tensors)
