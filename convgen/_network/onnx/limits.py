"""The limits of a model, which are checked before anything large is made of it."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir

from convgen._errors import ProblemError

# With every call of a function replaced by its body.
MAX_NODES = 50_000
# Of subgraphs and functions within each other.
MAX_DEPTH = 24
# Of the weights in the file, and again of the constants that are computed from them.
MAX_WEIGHT_BYTES = 2**32
# An input this small may be a shape, whose values decide the size of the result.
_SHAPE_ELEMENTS = 64


def check_model(model: onnx.ModelProto, name: str) -> None:
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @functools.cache
    def inlined(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise ProblemError(f"{name} nests subgraphs or functions over {MAX_DEPTH} deep.")
        total = len(nodes)
        for node in nodes if total <= MAX_NODES else ():
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                total += inlined(key, depth + 1)
            total += sum(count(graph.node, depth + 1) for graph in _subgraphs(node))
        if total > MAX_NODES:
            raise ProblemError(f"{name} has over {MAX_NODES:,} nodes, with its functions inlined.")
        return total

    count(model.graph.node, 0)
    if (
        total := sum(_nbytes(t.dims, t.data_type) for t in _tensors(model.graph))
    ) > MAX_WEIGHT_BYTES:
        raise ProblemError(
            f"{name} has {total:,} bytes of weights, and may have {MAX_WEIGHT_BYTES:,}."
        )


class Folding:
    """This counts the bytes of the constants that a model computes as it is read."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets, self._spent = opsets, 0

    def reserve(self, proto: onnx.NodeProto, feeds: Mapping[str, Any]) -> None:
        """Have ONNX infer the sizes of a node's results, before they are computed."""
        arrays = {name: np.asarray(each) for name, each in feeds.items()}
        types = {
            name: onnx.helper.make_tensor_type_proto(onnx_ir.DataType.from_numpy(a.dtype), a.shape)
            for name, a in arrays.items()
        }
        small = {
            n: onnx.numpy_helper.from_array(a, n)
            for n, a in arrays.items()
            if a.size <= _SHAPE_ELEMENTS
        }
        try:
            schema = onnx.defs.get_schema(proto.op_type, self.opsets[proto.domain], proto.domain)
            results = onnx.shape_inference.infer_node_outputs(schema, proto, types, small).values()
        except Exception:  # The evaluator then says what is wrong, or the node is not folded.
            return
        for tensor in (each.tensor_type for each in results):
            self._spent += _nbytes((each.dim_value for each in tensor.shape.dim), tensor.elem_type)
        if self._spent > MAX_WEIGHT_BYTES:
            raise ProblemError(f"The model's computed constants pass {MAX_WEIGHT_BYTES:,} bytes.")


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for each in node.attribute:
        yield from [each.g] if each.HasField("g") else each.graphs


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (each.t for each in node.attribute if each.HasField("t"))
        for subgraph in _subgraphs(node):
            yield from _tensors(subgraph)


def _nbytes(shape: Iterable[int], kind: int) -> int:
    try:
        return math.prod(map(abs, shape)) * onnx_ir.DataType(kind).bitwidth // 8
    except (TypeError, ValueError):  # a string, or a damaged type
        return 0
