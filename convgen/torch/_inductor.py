"""Has Inductor generate what lies between the layers of a graph that needs gradients.

Its faults would be the backend's, so a pass over its last graph repairs those that are known.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

_aten = torch.ops.aten


def _use_eager_pool(node: fx.Node) -> None:
    """Leave to ATen's kernel the gradient of an average pool that Inductor gets wrong.

    With `ceil_mode`, the last window may reach past the padding. It then averages fewer elements,
    but Inductor's gradient divides by the whole window if padding is counted.
    """
    ceil_mode, count_include_pad = node.args[5:7]
    if ceil_mode and count_include_pad:
        node.meta["should_fallback"] = True


def _ask_for_contiguous(node: fx.Node) -> None:
    """Have the gradient of a padding come out contiguous, as Inductor asserts that it does.

    ATen's kernel gives it the memory format of the padding's input, whose values it never reads.
    """
    x: Any = node.args[1]
    form: dict[str, Any] = {"memory_format": torch.contiguous_format}
    with node.graph.inserting_before(node):
        blank = node.graph.call_function(_aten.empty_like.default, (x,), form)
    blank.meta["val"] = _aten.empty_like(x.meta["val"], **form)
    node.update_arg(1, blank)


_REPAIRS = {
    _aten.avg_pool2d_backward.default: _use_eager_pool,
    _aten.avg_pool3d_backward.default: _use_eager_pool,
    _aten.replication_pad2d_backward.default: _ask_for_contiguous,
}


class _Repairs(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for target, repair in _REPAIRS.items():
            for node in graph.find_nodes(op="call_function", target=target):
                repair(node)

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))


def generate(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    options = {
        "disable_progress": not (sys.stderr and sys.stderr.isatty()),
        "post_grad_custom_post_pass": _Repairs(),
    }
    compiled: Callable[..., Any] = torch._inductor.compile(module, list(inputs), options)
    return compiled
