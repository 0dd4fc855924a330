"""Leaves a node to stock IREE, as a model of its own. ONNX infers the shapes of its results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx import helper, numpy_helper

from convgen._errors import Unsupported
from convgen._network.builder import Builder
from convgen._network.graph import Stock
from convgen._network.onnx.node import Node, Symbolic, name_of
from convgen._network.tensor import Tensor
from convgen._problem.dtypes import STORED
from convgen._problem.formula import Formula, Size

# A constant of at most so many elements is compiled in, as it may be an axis or a shape. A larger
# one is a weight, and is passed.
_INLINED_ELEMENTS = 64
# IREE compiles these, and then gives wrong results in ONNX's own tests.
# An operator is left out whole, or where its test says.
_MISCOMPILED: dict[str, Callable[[Node], object]] = {
    **dict.fromkeys(
        ("AveragePool", "BitShift", "Det", "DynamicQuantizeLinear", "GridSample"), bool
    ),
    **dict.fromkeys(("LogSoftmax", "LpNormalization", "QLinearConv", "QLinearMatMul"), bool),
    "LSTM": lambda node: node.given(7) is not None,  # peepholes
    "ScatterElements": lambda node: node.get("reduction") == "mean",
    "SoftmaxCrossEntropyLoss": lambda node: node.given(2) is not None,  # weights
}


def captured(node: onnx_ir.Node) -> list[onnx_ir.Value]:
    """List the values from outside that the node's graphs use."""
    graphs = [a.value for a in node.attributes.values() if a.type == onnx_ir.AttributeType.GRAPH]
    used = [
        value
        for graph in graphs
        for value in (*(v for own in graph for v in (*own.inputs, *captured(own))), *graph.outputs)
        if value is not None and value.graph is not graph
    ]
    return list(dict.fromkeys(used))


def lowered(
    b: Builder, node: Node, outer: Mapping[onnx_ir.Value, Any], model: onnx_ir.Model, reason: str
) -> list[Any]:
    if node.is_random:
        raise Unsupported("it draws random numbers")
    if node.kind in _MISCOMPILED and _MISCOMPILED[node.kind](node):
        raise Unsupported(f"{reason}, and IREE computes it wrongly")
    given = {raw: value for raw, value in zip(node.raw.inputs, node.inputs, strict=True) if raw}
    proto, dimensions = onnx_ir.serde.serialize_node(node.raw), dict[Size, str]()
    # Names that say nothing of the model let equal nodes share their code.
    names = {raw: raw.name if outer else f"input{n}" for n, raw in enumerate(given | dict(outer))}
    proto.input[:] = [names.get(raw, "") for raw in node.raw.inputs]  # type: ignore[arg-type]
    proto.output[:] = [f"output{n}" * bool(name) for n, name in enumerate(proto.output)]
    for field in "name", "doc_string", "metadata_props":
        proto.ClearField(field)
    graph, reads = helper.make_graph([proto], "main", [], []), []
    for raw, value in (given | dict(outer)).items():
        if isinstance(value, np.ndarray) and value.size <= _INLINED_ELEMENTS:
            graph.initializer.append(numpy_helper.from_array(value, names[raw]))
            continue
        reads.append(x := b.dense(value.computed(b) if isinstance(value, Symbolic) else value))
        shape = [
            dimensions.setdefault(n, f"d{len(dimensions)}") if isinstance(n, Formula) else n
            for n in x.shape
        ]
        element = helper.np_dtype_to_tensor_dtype(STORED[x.dtype])
        graph.input.append(helper.make_tensor_value_info(str(names[raw]), element, shape))
    opsets = [helper.make_opsetid(*each) for each in model.opset_imports.items()]
    alone = _with_outputs(helper.make_model(graph, opset_imports=opsets), reason)
    sizes = {name: size for size, name in dimensions.items()}
    writes = [_result(b, each.type, sizes, reason) for each in alone.graph.output]
    if any(each.size == 0 for each in reads + writes):
        raise Unsupported(f"{reason}, and it has an empty tensor")
    b.steps.append(Stock(*b.label(), alone.SerializeToString(), reads, writes, reason))
    results = iter(writes)
    return [next(results) if name else None for name in proto.output]


def _with_outputs(model: onnx.ModelProto, reason: str) -> onnx.ModelProto:
    try:
        model = onnx.shape_inference.infer_shapes(model, True, True, True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Unsupported(f"{reason}, and ONNX says: {str(error).strip()[:200]}") from None
    inferred = {each.name: each for each in model.graph.value_info}
    for name in filter(None, model.graph.node[0].output):
        model.graph.output.append(inferred.get(name, onnx.ValueInfoProto(name=name)))
    model.graph.ClearField("value_info")
    return model


def _result(b: Builder, kind: onnx.TypeProto, sizes: Mapping[str, Size], reason: str) -> Tensor:
    axes = kind.tensor_type.shape.dim
    shape = [n.dim_value if n.HasField("dim_value") else sizes.get(n.dim_param) for n in axes]
    if not kind.tensor_type.HasField("shape") or None in shape:
        raise Unsupported(f"{reason}, and its result has no shape that is known ahead")
    return b.empty(shape, name_of(onnx_ir.DataType(kind.tensor_type.elem_type)))  # type: ignore[arg-type]
