"""Removes copies, by making a tensor's producer write straight to the copy's destination.

This is how concatenations are built in place, and how results land directly in the outputs.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from convgen._graph.graph import Graph, Layer, Loop, Region, Step, buffers, throughout
from convgen._graph.passes.fuse import fuse_copies
from convgen._graph.passes.normalise import fuse_statistics
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem import Conv, Gemm
from convgen._problem.formula import Size
from convgen._problem.placement import SMALL_WEIGHT, Placement


def place(graph: Graph, on_cpu: bool) -> Graph:
    """Add the copies that the target's kernels need, and remove every copy that can be avoided."""
    steps = throughout(lambda some: _placed(some, graph.sizes, on_cpu), graph.steps)
    return replace(graph, stage="place", steps=steps)


def _placed(steps: list[Step], sizes: Sizes, on_cpu: bool) -> list[Step]:
    placed = dict(enumerate(expanded for step in steps for expanded in _with_copies(step, on_cpu)))
    users: dict[GraphBuffer, set[int]] = defaultdict(set)
    for number, step in placed.items():
        for buffer in buffers(step.reads + step.writes):
            users[buffer].add(number)
    written = {x.buffer for step in placed.values() for x in step.writes}
    set_by = {step.writes[0].buffer.variable: number for number, step in placed.items()}
    # A scatter or a region goes on to change its copy, which no other reader of the source may see.
    changed = {s.out.buffer for s in steps if isinstance(s, Loop) and s.kind == "scatter"}
    changed |= {x.buffer for s in steps if isinstance(s, Region) for x in s.writes}
    for number in reversed(list(placed)):
        copy = placed[number]
        if not (isinstance(copy, Loop) and copy.is_copy):
            continue
        (source,) = copy.reads
        if not (source.buffer in written and source.buffer.is_temporary and source.is_whole):
            continue
        others = {user: placed[user] for user in users[source.buffer] - {number} if user in placed}
        is_read = any(source.buffer in buffers(step.reads) for step in others.values())
        if is_read and copy.out.buffer in changed:
            continue
        # The target has no place before its size is known.
        needed = sizes.latest(copy.out.buffer.size, copy.out.offset, *copy.out.strides)
        if set_by.get(needed, -1) > min(others, default=number):
            continue
        if moved := _moved(others, source, copy.out, on_cpu):
            placed |= moved
            users[copy.out.buffer] |= moved.keys()
            copy.out.buffer.is_pinned |= source.buffer.is_pinned
            changed |= {copy.out.buffer} if source.buffer in changed else set()
            del placed[number]
    return fuse_statistics(fuse_copies(list(placed.values())), on_cpu)


def placement(layer: Layer, on_cpu: bool) -> Placement:
    pitches = tuple((name, x.pitch or 0) for name, x in _images(layer) if not x.is_dense)
    is_linear = isinstance(layer.problem, Gemm) and layer.has_constant_weights
    weight = layer.operands[1].buffer
    values = weight.values if on_cpu and weight.dtype == "i8" else None
    is_small = values is not None and bool(
        values.min() >= -SMALL_WEIGHT and values.max() <= SMALL_WEIGHT
    )
    return Placement(pitches, on_cpu and is_linear, is_small)


def _images(layer: Layer) -> Iterator[tuple[str, GraphTensor]]:
    """Yield a convolution's input, result and residuals, which may have gaps between pixels."""
    problem = layer.problem
    wanted = problem.operands[0].name, *problem.epilogue._of_kind("result"), problem.result.name
    specs, tensors = (*problem.operands, problem.result), (*layer.operands, layer.out)
    for spec, tensor in zip(specs, tensors, strict=True):
        if isinstance(problem, Conv) and spec.name in wanted:
            yield spec.name, tensor


def _misplaced(step: Step, on_cpu: bool) -> list[GraphTensor]:
    """List the tensors whose strides or offset the step's kernel cannot address."""
    if isinstance(step, Region):
        return [tensor for inner in step.steps for tensor in _misplaced(inner, on_cpu)]
    if not isinstance(step, Layer):
        return []
    images = [tensor for _, tensor in _images(step)] if on_cpu else []
    specs, tensors = (*step.problem.operands, step.problem.result), (*step.operands, step.out)

    def fits(tensor: GraphTensor, by_columns: bool, is_image: bool) -> bool:
        if is_image:
            return tensor.pitch is not None
        *outer, row, column = range(-max(tensor.rank, 2), 0)
        laid = tensor.permuted([*outer, column, row]) if by_columns else tensor
        return laid.is_dense and (on_cpu or not tensor.offset)

    return [
        tensor
        for number, (spec, tensor) in enumerate(zip(specs, tensors, strict=True))
        if not fits(tensor, spec.column_major, number != 1 and tensor in images)
    ]


def _with_copies(step: Step, on_cpu: bool) -> Iterator[Step]:
    """Yield a dense copy of each misplaced operand, and then the step reading those copies."""
    copies = {}
    for number, tensor in enumerate(dict.fromkeys(_misplaced(step, on_cpu))):
        copies[tensor] = GraphTensor.dense(
            GraphBuffer(tensor.buffer.dtype, tensor.size), tensor.shape, tensor.dtype
        )
        yield Loop(f"{step.name}.operand{number}", step.nodes[:1], copies[tensor], tensor)
    yield step.changed(lambda tensor: copies.get(tensor, tensor)) if copies else step


class _Immovable(Exception):
    """A view crosses the rows of its buffer, so gaps cannot be put between those rows."""


def _moved(
    steps: dict[int, Step], source: GraphTensor, target: GraphTensor, on_cpu: bool
) -> dict[int, Step] | None:
    """Redirect the steps from the buffer of `source` to `target`, or return None if one cannot be.

    `target` may have gaps between its rows, as a slice of a concatenation does.
    """
    *rows, (width, stride) = target.permuted(source.order).runs or [(1, 1)]
    if stride != 1:
        rows, width = [*rows, (width, stride)], 1
    if len(rows) > 1 or (rows and not isinstance(width, int)):
        return None

    def spread(distance: Size) -> tuple[Size, Size]:
        """Return a distance with the gaps added, and the part of it that lies within one row."""
        if not rows:
            return distance, 0
        row, column = divmod(distance, width)  # type: ignore[operator]
        return row * rows[0][1] + column, column

    def move(tensor: GraphTensor) -> GraphTensor:
        if tensor.buffer is not source.buffer:
            return tensor
        offset, reach = spread(tensor.offset)
        reach += sum(spread(s)[1] * (n - 1) for n, s in zip(tensor.shape, tensor.strides))  # noqa: B905
        reach += sum(
            spread(coordinate.stride)[1] * (coordinate.size - 1)
            for coordinate in tensor.coordinates
        )
        if rows and not (isinstance(reach, int) and reach < width):  # type: ignore[operator]
            raise _Immovable
        return replace(
            tensor,
            buffer=target.buffer,
            offset=target.offset + offset,
            strides=tuple(spread(stride)[0] for stride in tensor.strides),
            coordinates=tuple(c._replace(stride=spread(c.stride)[0]) for c in tensor.coordinates),
        )

    try:
        moved = {number: step.changed(move) for number, step in steps.items()}
    except _Immovable:
        return None
    return None if any(_misplaced(step, on_cpu) for step in moved.values()) else moved
