"""Lowers the operators that read at indices or points that are data, and those that find one."""

from typing import Any

from convgen._frontends.aten.node import AtenNode
from convgen._frontends.registry import lowers
from convgen._graph.builder import Builder, as_tensor
from convgen._graph.operators import indexing, ordering, sampling
from convgen._graph.operators.reductions import running, without
from convgen._graph.terms import as_term, positions, take
from convgen._support.errors import Unsupported

# By the numbers that `grid_sampler` has for them.
_SAMPLING_MODES = "linear", "nearest", "cubic"
_PADDING_MODES = "zeros", "border", "reflection"


@lowers("aten", "gather", "index_select")
def _gather(b: Builder, node: AtenNode) -> Any:
    x, axis, given = node.x, node.axis(), as_tensor(node["index"])
    if not x.rank or not given.rank:
        raise Unsupported("it has a scalar")
    select = indexing.elements if node.kind == "gather" else indexing.slices
    return indexing.gather(b, x, select(b, x, given, axis, wraps=False))


@lowers("aten", "embedding")
def _embedding(b: Builder, node: AtenNode) -> Any:
    table, given = node.floats, as_tensor(node["indices"])
    return indexing.gather(b, table, indexing.slices(b, table, given, 0, wraps=False))


@lowers("aten", "index")
def _index(b: Builder, node: AtenNode) -> Any:
    given = [(axis, as_tensor(at)) for axis, at in enumerate(node["indices"]) if at is not None]
    if [at.dtype for _, at in given] != ["i64"]:
        raise Unsupported("it has a mask, or several tensors of indices")
    ((axis, at),) = given
    return indexing.gather(b, x := node.x, indexing.slices(b, x, at, axis))


@lowers("aten", "scatter", "scatter_add")
def _scatter(b: Builder, node: AtenNode) -> Any:
    if node["reduce"] or node["src"] is None or not as_tensor(node["index"]).rank:
        raise Unsupported("it scatters a number, or has the argument reduce")
    x, given, updates = node.floats, as_tensor(node["index"]), as_tensor(node["src"])
    for axis, length in enumerate(given.shape):
        updates = updates.sliced(axis, 0, length)
    selection = indexing.elements(b, x, given, node.axis(), wraps=False)
    return indexing.scatter(b, x, selection, updates, "add" * (node.kind == "scatter_add"))


@lowers("aten", "topk", "sort")
def _sort(b: Builder, node: AtenNode) -> Any:
    x, axis = node.floats, node.axis()
    if node.kind == "sort":
        return list(ordering.top_k(b, x, axis, x.shape[axis], least=not node["descending"]))
    if not node["sorted"]:
        raise Unsupported("the order of its results is PyTorch's own")
    return list(ordering.top_k(b, x, axis, node["k"], least=not node["largest"]))


@lowers("aten", "tril", "triu")
def _triangle(b: Builder, node: AtenNode) -> Any:
    x, relation = node.floats, ">=" if node.kind == "triu" else "<="
    row, column = (positions(x.shape[-2:], axis, "i64") for axis in (0, 1))
    text = f"where(column - row {relation} k, x, 0)"
    return b.elementwise(text, x=x, row=row, column=column, k=node["diagonal"])


@lowers("aten", "argmax", "argmin", "max", "min")
def _extreme(b: Builder, node: AtenNode) -> Any:
    if node["dim"] is None:
        raise Unsupported("it is not along one axis")
    x, axis = node.floats, node.axis()
    results = [at := ordering.argmax(b, x, axis, least=node.kind.endswith("min"))]
    if not node.kind.startswith("arg"):
        places: list[Any] = [as_term(at) if a == axis else a for a in range(x.rank)]
        results.insert(0, b.stored(take(x, places, at.shape), x.order))
    results = results if node["keepdim"] else [without(result, [axis]) for result in results]
    return results if len(results) > 1 else results[0]


@lowers("aten", "cumsum", "cumprod")
def _running(b: Builder, node: AtenNode) -> Any:
    return running(b, "add" if node.kind == "cumsum" else "multiply", node.floats, node.axis())


@lowers("aten", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(b: Builder, node: AtenNode) -> Any:
    if node.dtype != "f32":
        raise Unsupported("it finds its pixels in a narrow float")
    how = _SAMPLING_MODES[node["interpolation_mode"]], _PADDING_MODES[node["padding_mode"]]
    return sampling.grid_sample(b, node.x, as_tensor(node["grid"]), *how, node["align_corners"])
