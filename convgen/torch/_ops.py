"""The custom ops `torch.ops.convgen.{forward, backward_data, backward_weight}`, and their autograd.

A layer is linear in each of its tensors, so the derivative of any pass is made of the other two, to
any order. A call that nothing traces or watches goes around the dispatcher, by the same formulas.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convgen.torch._calls import is_transformed
from convgen.torch._layout import in_layout, strides
from convgen.torch._passes import ROLES, Geometry, Pass
from convgen.torch._prepared import Prepared, prepared

# `shape` is the result's. All three tensors are in one layout, or are copied into it.
_SCHEMA = (
    "(Tensor first, Tensor second, Tensor? bias, SymInt[] shape, int[] stride, int[] padding, "
    "int[] dilation, int groups, bool channels_last) -> Tensor"
)
_LIBRARY = torch.library.Library("convgen", "DEF")  # type: ignore[no-untyped-call]
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _plain_keys(inference: bool) -> int:
    with torch.inference_mode(inference):
        return torch._C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr()


_PLAIN_KEYS = _plain_keys(inference=False), _plain_keys(inference=True)


def is_direct(*tensors: Tensor | None) -> bool:
    """Say whether the dispatcher would do nothing with these but autograd and the CPU kernel."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_function_stack()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
        or is_transformed()
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or torch._C._dispatch_keys(tensor).raw_repr() not in _PLAIN_KEYS
        ):
            return False
    return True


def dispatch(each: Pass, first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
    window = each.window
    result: Tensor = _OPS[each.op](first, second, bias, each.shapes[2], *window, each.channels_last)
    return result


def direct(ready: Prepared, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    """Do what `dispatch` does without the dispatcher, where `is_direct` allows it."""
    if not torch.is_grad_enabled():
        return ready(first, second, bias)
    result: Tensor = _apply(first, second, bias, ready)
    return result


def _save(ctx: Any, first: Tensor, second: Tensor, each: Pass) -> None:
    ctx.computes = each
    # Each operand's gradient reads only the other operand.
    wanted = ctx.needs_input_grad
    ctx.save_for_backward(first if wanted[1] else None, second if wanted[0] else None)


def _differentiate(
    ctx: Any, gradient: Tensor, ready: Prepared | None = None
) -> tuple[Tensor | None, ...]:
    each, saved, wanted = ctx.computes, ctx.saved_tensors, ctx.needs_input_grad
    gradient = in_layout(gradient, each.channels_last)  # once for both passes
    if torch.is_grad_enabled() or not is_direct(gradient, *saved):
        ready = None
    tensors = dict(zip(ROLES[each.op], (*saved, gradient), strict=True))
    gradients: list[Tensor | None] = [None] * len(wanted)
    for number in 1, 0:  # the next node reads the first operand's gradient, so it comes last
        if wanted[number]:
            compute: Callable[[Tensor, Tensor], Tensor]
            if ready:
                other, compute = ready.gradients[number].computes, ready.gradients[number]
            else:
                other = each.giving(ROLES[each.op][number])
                compute = functools.partial(dispatch, other)
            first, second, _ = ROLES[other.op]
            gradients[number] = compute(tensors[first], tensors[second])
    if wanted[2]:
        gradients[2] = gradient.sum([0, *range(2, gradient.dim())])
    return tuple(gradients)


class Convgen(torch.autograd.Function):
    """This is the autograd function of a direct call. Its name shows in a result's `grad_fn`."""

    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, bias: Tensor | None, ready: Prepared
    ) -> Tensor:
        ctx.ready = ready
        _save(ctx, first, second, ready.computes)
        return ready(first, second, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, gradient, ctx.ready)


# `Convgen.apply`, without the Python that it has in front for `torch.func`.
_apply: Any = super(torch.autograd.Function, Convgen).apply


def _pass(op: str, first: Tensor, second: Tensor, _: object, shape: Any, *rest: Any) -> Pass:
    stride, padding, dilation, groups, channels_last = rest
    window = Geometry(tuple(stride), tuple(padding), tuple(dilation), groups)
    return Pass(op, (first.shape, second.shape, tuple(shape)), window, channels_last, first.dtype)


def _define(op: str) -> Any:
    def compute(*inputs: Any) -> Tensor:
        return prepared(_pass(op, *inputs), inputs[2] is not None)(*inputs[:3])

    def fake(first: Tensor, _: Tensor, __: object, shape: Sequence[int], *rest: Any) -> Tensor:
        return first.new_empty_strided(shape, strides(shape, channels_last=rest[-1]))

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _save(ctx, inputs[0], inputs[1], _pass(op, *inputs))

    name = f"convgen::{op}"
    torch.library.define(name, _SCHEMA, lib=_LIBRARY, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(op, compute, "CPU")  # type: ignore[no-untyped-call]
    torch.library.register_fake(name, fake, lib=_LIBRARY)
    torch.library.register_autograd(name, _differentiate, setup_context=save, lib=_LIBRARY)
    return getattr(torch.ops.convgen, op).default


_OPS = {op: _define(op) for op in ROLES}
