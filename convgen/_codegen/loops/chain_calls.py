"""Turns the calls of a chain's layers into calls on one band, with the tensors between in cache."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from convgen._codegen.loops.nest import variables_in
from convgen._graph.bands import BandCall, Cached, CpuChain, Moving
from convgen._graph.graph import Chain, Layer
from convgen._graph.tensor import GraphTensor
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Size, upper_bound
from convgen._program.dispatch import Place
from convgen._program.header import ALIGNMENT
from convgen._program.job import Job
from convgen._program.steps import NativeCall
from convgen._support.integers import round_up


def plan_chain(
    chain: Chain, calls: Sequence[NativeCall], stages_bytes: int
) -> tuple[CpuChain, tuple[Place, ...]]:
    """Return the plan and the places of its job. Its bands follow the kernels' own stages."""
    bands, layers, places = chain.bands, chain.layers, list[Place]()
    window = chain.window
    source = window.operands[0] if window else None
    cached, end = dict[GraphTensor, Cached](), round_up(stages_bytes, ALIGNMENT)
    for tensor in dict.fromkeys(filter(None, (source, *(layer.out for layer in layers[:-1])))):
        cached[tensor] = Cached(end, row := _strides(tensor)[1])
        end += round_up(
            upper_bound(row) * (bands.covered if tensor == source else bands.rows), ALIGNMENT
        )

    def moving(place: Place, image: Size = 0, row: Size = 0) -> Moving:
        places.append(place)
        return Moving(len(places) - 1, image, row)

    def on_band(layer: Layer, call: NativeCall) -> BandCall:
        kinds = [layer.problem.epilogue._operands[spec.name] for spec in layer.problem.operands[2:]]
        data = "cached" if layer is window or layer is not layers[0] else "result"
        roles = data, "weight", *kinds, "result" if layer is layers[-1] else "cached"
        operands: list[Moving | Cached | None] = []
        for place, tensor, role in zip_longest(
            _buffers(layer, call), (*layer.operands, layer.out), roles
        ):
            if role == "cached":
                operands.append(cached[tensor])
            else:
                strides = _strides(tensor) if role == "result" else (0, 0)
                if role == "image_channel":
                    strides = _strides(tensor)[1], 0
                operands.append(place and moving(place, *strides))
        slopes = [0] * len(layer.extents)
        if not bands.is_even and (layer is window or layer is not layers[0] or not window):
            slopes[len(slopes) > 1] = bands.stride if layer is window else 1
        extents = tuple(zip(layer.extents, slopes, strict=True))
        return BandCall(moving(Place("code", call.code)), call.rounds, tuple(operands), extents)

    on_bands = list(map(on_band, layers, calls))
    maker: BandCall | Moving | None = None
    if source and window and window is layers[0]:
        maker = moving(_buffers(window, calls[0])[0], *_strides(source))
    elif source:
        maker = on_bands.pop(0)
    tensors = [x for layer in layers for x in (*layer.reads, layer.out)]
    how = tuple(on_bands), end, tuple(variables_in(tensors))
    return CpuChain(bands, cached[source] if source else None, maker, *how), tuple(places)


def _buffers(layer: Layer, call: NativeCall) -> Any:
    """Return the places of a layer's buffers, which lie between its extents."""
    return call.words[Job.BUFFERS - Job.EXTENT : len(call.words) - len(layer.extents[1:])]


def _strides(tensor: GraphTensor) -> tuple[Size, Size]:
    """Return the bytes from one image of a tensor to the next, and from one row to the next."""
    pitch = (tensor.pitch or 0) * itemsize(tensor.buffer.dtype)
    if tensor.rank == 2:
        return 0, pitch
    _, height, width, _ = tensor.shape
    return height * width * pitch, width * pitch
