"""Respells tiled loops for stock IREE, which takes only `scf.for`s whose shapes it is told."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, scf, tensor

from convgen._codegen.ir.build import find
from convgen._frontends.linalg.writing.function import PREFIX


def serialise(module: ir.Module) -> None:
    """Turn each `scf.forall` into `scf.for`s, whose attribute `parallel` holds the mapping."""
    while loops := find(module, "scf.forall"):
        _replace(loops[0].operation)


def tie_shapes(module: ir.Module) -> None:
    """Say that a tensor of a dynamic shape keeps that shape through the loop that carries it."""
    for loop in (op.opview for op in find(module, "scf.for")):
        (first,), kind = loop.initArgs, loop.results[0].type
        if not isinstance(kind, ir.RankedTensorType) or kind.has_static_shape:
            continue
        with ir.InsertionPoint(loop):
            axes = filter(kind.is_dynamic_dim, range(kind.rank))
            sizes = [tensor.dim(first, arith.constant(ir.IndexType.get(), axis)) for axis in axes]
        places = ir.InsertionPoint.at_block_begin(loop.body), ir.InsertionPoint.after(loop)
        for value, place in zip((loop.inner_iter_args[0], loop.results[0]), places, strict=True):
            with place:
                tied = flow.TensorTieShapeOp(value, sizes)
            value.replace_all_uses_except(tied.result, tied.operation)


def _replace(forall: Any) -> None:
    *indices, shared = (body := forall.regions[0].blocks[0]).arguments
    *dynamic, sums = forall.operands
    sizes, attributes, nest = iter(dynamic), _attributes(forall), list[Any]()

    def bounds(name: str) -> list[Any]:
        is_dynamic = ir.ShapedType.is_dynamic_size
        with ir.InsertionPoint(forall):
            return [
                next(sizes) if is_dynamic(n) else arith.constant(ir.IndexType.get(), n)
                for n in attributes[f"static{name}"]
            ]

    ranges = zip(*map(bounds, ("LowerBound", "UpperBound", "Step")), strict=True)
    for number, (index, (start, end, step)) in enumerate(zip(indices, ranges, strict=True)):
        with ir.InsertionPoint(nest[-1].body if nest else forall):
            loop = scf.ForOp(start, end, step, [nest[-1].inner_iter_args[0] if nest else sums])
            if nest:
                scf.YieldOp(loop.results)
        is_mapped = "mapping" in attributes
        loop.attributes["parallel"] = (
            attributes["mapping"][number] if is_mapped else ir.UnitAttr.get()
        )
        index.replace_all_uses_with(loop.induction_variable)
        nest.append(loop)
    for name, value in attributes.items():
        if name.startswith(PREFIX):
            nest[0].attributes[name] = value

    shared.replace_all_uses_with(nest[-1].inner_iter_args[0])
    *ops, ending = body.operations
    for op in ops:
        nest[-1].body.append(op)
    (insert,) = ending.regions[0].blocks[0].operations
    with ir.InsertionPoint(nest[-1].body):
        like = [sums.type], list(insert.operands), _attributes(insert)
        scf.YieldOp(ir.Operation.create("tensor.insert_slice", *like).results)
    forall.results[0].replace_all_uses_with(nest[0].results[0])
    forall.erase()


def _attributes(op: Any) -> dict[str, Any]:
    entries = (op.attributes[number] for number in range(len(op.attributes)))
    return {entry.name: entry.attr for entry in entries}
