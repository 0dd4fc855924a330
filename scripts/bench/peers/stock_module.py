"""A problem as the linalg on tensors that a framework would hand to IREE."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convgen import Conv, Gemm
from scripts.compiling import Array


@dataclass(frozen=True)
class Module:
    source: str
    # The shapes that `main` takes: those of the operands, with channels split into groups.
    shapes: Sequence[Sequence[int]]


@dataclass(frozen=True)
class _Access:
    """A tensor, and its index along each axis in terms of the loops."""

    value: str
    shape: Sequence[int]
    indices: Sequence[str]


def gemm_module(gemm: Gemm) -> Module:
    a, b = (
        _Access(f"%{spec.name}", spec.storage_shape, loops[::-1] if spec.column_major else loops)
        for spec, loops in zip(gemm.operands, ("mk", "kn"), strict=True)
    )
    c = _Access("%c", gemm.result.shape, "mn")
    return _function([a, b], c, _contraction(a, b, c, "k"))


def arranged_weight(conv: Conv, weight: Array) -> Array:
    """Mirrored for a data gradient, and with the taps first if channels are last, as IREE likes."""
    if conv.layout == "channels_first":
        taps = tuple(range(2, weight.ndim))
    else:
        taps = tuple(range(len(conv.size)))
        weight = np.moveaxis(weight, 0, -1 if conv.op == "forward" else -2)
    return weight if conv.op == "forward" else np.flip(weight, taps)


def conv_module(conv: Conv) -> Module:
    """Its weight, where that is an operand, is `arranged_weight`."""
    axes = range(len(conv.size))
    positions, taps = [f"p{axis}" for axis in axes], [f"t{axis}" for axis in axes]
    groups = conv.groups
    # Loops of one step are left out, so that IREE sees a plain or a depthwise convolution.
    g = {"g": groups} if groups > 1 else {}
    c = {} if 1 < groups == conv.in_channels else {"c": conv.in_channels // groups}
    k = {} if 1 < groups == conv.out_channels else {"k": conv.out_channels // groups}

    def access(
        value: str, first: dict[str, int], space: dict[str, int], channels: dict[str, int]
    ) -> _Access:
        if conv.layout == "channels_first":
            extents = first | channels | space
        elif value == "%w" and conv.op != "backward_weight":
            extents = space | channels | first if conv.op == "forward" else space | first | channels
        else:
            extents = first | space | channels
        return _Access(value, list(extents.values()), list(extents))

    def along(indices: Sequence[str], extents: Sequence[int]) -> dict[str, int]:
        return dict(zip(indices, extents, strict=True))

    n = {"n": conv.operands[0].shape[0]}
    x = access("%x", n, along(positions, conv.size), g | c)
    y = access("%y", n, along(positions, conv.out_size), g | k)
    w = access("%w", g | k, along(taps, conv.kernel), c)
    if conv.op == "backward_data":
        # A forward pass with a mirrored kernel, over the gradient spread out with zeros.
        reach = [(size - 1) * d for size, d in zip(conv.kernel, conv.dilation, strict=True)]
        met = [f"p{i} + t{i} * {conv.dilation[i]}" for i in axes]
        extents = [conv.size[i] + reach[i] for i in axes]
        starts = [reach[i] - conv.padding[i][0] for i in axes]
        spread = access("%padded", n, along(met, extents), g | k)
        body = _embed(y, spread, along(positions, starts), along(positions, conv.stride))
        return _function([y, w], x, body + _contraction(spread, w, x, [*taps, *k]))
    met = [f"p{i} * {conv.stride[i]} + t{i} * {conv.dilation[i]}" for i in axes]
    extents = [conv.size[i] + sum(conv.padding[i]) for i in axes]
    padded = access("%padded", n, along(met, extents), g | c)
    body = _embed(x, padded, along(positions, [before for before, _ in conv.padding]), {})
    if conv.op == "forward":
        return _function([x, w], y, body + _contraction(padded, w, y, [*taps, *c]))
    return _function([x, y], w, body + _contraction(padded, y, w, ["n", *positions]))


def _type(tensor: _Access) -> str:
    return f"tensor<{'x'.join(map(str, tensor.shape))}xf32>"


def _zeros(name: str, tensor: _Access) -> str:
    return f"""
  {name}_empty = tensor.empty() : {_type(tensor)}
  {name} = linalg.fill ins(%zero : f32) outs({name}_empty : {_type(tensor)}) -> {_type(tensor)}"""


def _embed(inner: _Access, outer: _Access, starts: dict[str, int], steps: dict[str, int]) -> str:
    """Defines `outer` as zeros that hold `inner`."""
    offsets = [starts.get(index, 0) for index in inner.indices]
    strides = [steps.get(index, 1) for index in inner.indices]
    return f"""{_zeros("%border", outer)}
  {outer.value} = tensor.insert_slice {inner.value} into %border
      {offsets} {list(inner.shape)} {strides} : {_type(inner)} into {_type(outer)}"""


def _contraction(a: _Access, b: _Access, result: _Access, summed: Sequence[str]) -> str:
    loops = ", ".join([*result.indices, *summed])
    maps = (f"affine_map<({loops}) -> ({', '.join(each.indices)})>" for each in (a, b, result))
    kinds = ['"parallel"'] * len(result.indices) + ['"reduction"'] * len(summed)
    return f"""{_zeros("%start", result)}
  {result.value} = linalg.generic
      {{indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(kinds)}]}}
      ins({a.value}, {b.value} : {_type(a)}, {_type(b)}) outs(%start : {_type(result)}) {{
  ^body(%left: f32, %right: f32, %sum: f32):
    %product = arith.mulf %left, %right : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  }} -> {_type(result)}"""


def _function(operands: Sequence[_Access], result: _Access, body: str) -> Module:
    parameters = ", ".join(f"{operand.value}: {_type(operand)}" for operand in operands)
    source = f"""func.func @main({parameters}) -> {_type(result)} {{
  %zero = arith.constant 0.0 : f32{body}
  return {result.value} : {_type(result)}
}}"""
    return Module(source, [operand.shape for operand in operands])
