"""The equal forms of a problem that a peer may choose between. Converting is not timed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from convgen import Conv, TensorSpec
from scripts.bench.tensors import to_numpy, to_torch
from scripts.compiling import Array, Problem

# Each dtype's type and range. Without VNNI, oneDNN's sums saturate on weights of all 8 bits.
_DRAWN = {
    "f32": (torch.float32, -1, 1),
    "bf16": (torch.bfloat16, -1, 1),
    "u8": (torch.uint8, 0, 256),
    "i8": (torch.int8, -64, 64),
}


@dataclass(frozen=True)
class Form:
    name: str
    problem: Problem
    operands: tuple[Array, ...]
    # Views this form's result as the original problem's.
    restore: Callable[[Array], Array] = lambda result: result
    # Whether this layout is the only one on offer.
    imposed: bool = False


def random_operands(problem: Problem) -> tuple[Array, ...]:
    """Uniform operands on cache lines, where PyTorch puts its own."""
    generator = torch.Generator().manual_seed(0)

    def draw(spec: TensorSpec) -> Array:
        dtype, low, high = _DRAWN[spec.dtype]
        numbers = torch.empty(spec.storage_shape).uniform_(low, high, generator=generator)
        if spec.name == "scale":  # so that the results spread over the range of a byte
            terms = problem.flops / 2 / problem.result.size
            numbers = (numbers + 2) / (200 * math.sqrt(terms))
        elif spec.name == "bias":
            numbers = 128 + 32 * numbers
        stored = to_numpy(numbers.to(dtype))
        return stored.mT if spec.column_major else stored

    return tuple(map(draw, problem.operands))


def forms(problem: Problem, operands: tuple[Array, ...]) -> Iterator[Form]:
    """Channels-last may also run as channels-first, and 1-D as 2-D."""
    if not isinstance(problem, Conv):
        yield Form("as given", problem, operands)
        return
    layouts = [Form(problem.layout, problem, operands, imposed=problem.layout == "channels_first")]
    if problem.layout == "channels_last":
        moved = (*map(_channels_first, operands[:2]), *operands[2:])
        other = replace(problem, layout="channels_first")
        layouts.append(Form(other.layout, other, moved, lambda result: np.moveaxis(result, 1, -1)))
    yield from layouts
    if len(problem.size) == 1:
        yield from map(_as_2d, layouts)


def is_pointwise(conv: Conv) -> bool:
    """Whether the convolution is one matrix product over the channels."""
    plain = math.prod((*conv.kernel, *conv.stride, conv.groups)) == 1
    return plain and conv.size == conv.out_size


def output_padding(conv: Conv) -> list[int]:
    """The inputs past the last window, which a transposed convolution must be told to add."""
    return [(each.padded - each.span) % each.stride for each in conv._windows]


def _channels_first(array: Array) -> Array:
    return to_numpy(to_torch(array).movedim(-1, 1).clone(memory_format=torch.contiguous_format))


def _as_2d(form: Form) -> Form:
    line = form.problem
    assert isinstance(line, Conv)
    plane = replace(
        line,
        size=(1, *line.size),
        kernel=(1, *line.kernel),
        stride=(1, *line.stride),
        padding=((0, 0), *line.padding),
        dilation=(1, *line.dilation),
    )
    pairs = zip(form.operands, plane.operands, strict=True)
    return replace(
        form,
        name=f"{form.name}, 2-D",
        problem=plane,
        operands=tuple(array.reshape(spec.shape) for array, spec in pairs),
        restore=lambda result: form.restore(result.reshape(line.result.shape)),
    )
