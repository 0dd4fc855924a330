"""Has Inductor generate what lies between the layers of a graph that needs gradients."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

_POOL_GRADIENTS = (
    torch.ops.aten.avg_pool2d_backward.default,
    torch.ops.aten.avg_pool3d_backward.default,
)


class _KeepEagerGradients(CustomGraphPass):
    """Leaves to ATen's kernels the gradients that Inductor gets wrong.

    With `ceil_mode`, an average pool's last window may reach past the padding. It then averages
    fewer elements, but Inductor's gradient divides by the whole window if padding is counted.
    """

    def __call__(self, graph: fx.Graph) -> None:
        for target in _POOL_GRADIENTS:
            for node in graph.find_nodes(op="call_function", target=target):
                ceil_mode, count_include_pad = node.args[5:7]
                if ceil_mode and count_include_pad:
                    node.meta["should_fallback"] = True

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))


def generate(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    options = {
        "disable_progress": not (sys.stderr and sys.stderr.isatty()),
        "post_grad_custom_post_pass": _KeepEagerGradients(),
    }
    compiled: Callable[..., Any] = torch._inductor.compile(module, list(inputs), options)
    return compiled
