"""Fused layers that follow one another, run back to back.

A kernel pushes the interpreter and PyTorch out of the caches, and both are several times slower
after it. So a sequence allocates its memory and readies all its calls before it starts the first.
"""

import math
from collections.abc import Collection, Hashable, MutableMapping, Sequence

from torch import Tensor

from convgen._problem import Epilogue
from convgen.torch._bound import BoundLayer
from convgen.torch._layout import readable, strides
from convgen.torch._patterns import Chain
from convgen.torch._trace import Tensors, TracedTensor


class FusedLayer:
    """This runs a chain as one kernel. If `pinned`, its result has the recorded strides."""

    def __init__(
        self, chain: Chain, known: MutableMapping[Hashable, BoundLayer], pinned: bool
    ) -> None:
        each, (self.result,) = chain.computes, chain.results
        self.chain, self.pinned, self.batch = chain, pinned, each.batch
        channels_last = bool(each.window.stride) and (each.channels_last or not pinned)
        self._pass = each = each._replace(channels_last=channels_last)
        self._reshaped = len(self.result.shape) != len(each.shapes[2])
        self._strides = strides(each.shapes[2], channels_last)
        biased = chain.bias is not None or chain.norm is not None
        epilogue = Epilogue(
            beta=float(bool(chain.residual)), bias=biased, activation=chain.activation
        )
        bound = BoundLayer(each, epilogue, chain.weight, chain.bias, chain.norm)
        sources = chain.weight, chain.bias, *(chain.norm or ())[:4]
        key = bound.family, *map(id, sources), chain.norm and chain.norm.eps
        self.bound = known.setdefault(key, bound)

    @property
    def form(self) -> Hashable:
        """Return a key that layers share if they can read each other's results as they lie."""
        return self if self._reshaped else (self._pass.dtype, self._pass.channels_last)

    def operand(self, tensor: Tensor, value: TracedTensor) -> Tensor:
        each = self._pass
        if tensor.dtype != each.dtype:
            tensor = tensor.to(each.dtype)  # as autocast would
        if self._reshaped:
            tensor = tensor.reshape(each.shapes[0 if value is self.chain.input else 2])
        return readable(tensor, each.channels_last)

    def new_result(self, like: Tensor) -> Tensor:
        return like.new_empty_strided(self._pass.shapes[2], self._strides)

    def finished(self, result: Tensor) -> Tensor:
        if self._reshaped:
            result = result.view(self.result.shape)
        return self.result.laid_out(result) if self.pinned else result


class LayerSequence:
    """These layers have one form, and kernels. Later steps see only their results in `wanted`."""

    def __init__(self, layers: Sequence[FusedLayer], wanted: Collection[TracedTensor]) -> None:
        made = {layer.result for layer in layers}
        self._calls = [(layer, [*layer.chain.reads, layer.result]) for layer in layers]
        self._readers = {v: each for each in layers for v in each.chain.reads if v not in made}
        self._makers = {layer.result: layer for layer in layers if layer.result in wanted}
        self._slots, self._sizes = _share_memory(layers, made - set(self._makers))
        self.reads, self.results = list(self._readers), list(self._makers)

    def __call__(self, tensors: Tensors) -> None:
        held = {v: layer.operand(tensors[v], v) for v, layer in self._readers.items()}
        like = held[self.reads[0]]
        held |= {value: layer.new_result(like) for value, layer in self._makers.items()}
        slots = [like.new_empty(size) for size in self._sizes]
        starts = [slot.data_ptr() for slot in slots]
        addresses = {value: starts[slot] for value, slot in self._slots.items()}
        addresses |= {value: tensor.data_ptr() for value, tensor in held.items()}
        ready = []
        for layer, values in self._calls:
            launcher = layer.bound.kernel(layer.batch)
            assert launcher
            ready += launcher.slices([addresses[value] for value in values], layer.batch)
        for start in ready:
            start()
        for value, layer in self._makers.items():
            tensors[value] = layer.finished(held[value])


def _share_memory(
    layers: Sequence[FusedLayer], inner: set[TracedTensor]
) -> tuple[dict[TracedTensor, int], list[int]]:
    """Give each inner value a slot until its last reader, and return each slot's size too."""
    last = {value: layer for layer in layers for value in layer.chain.reads}
    slots: dict[TracedTensor, int] = {}
    sizes: list[int] = []
    free: list[int] = []
    for layer in layers:
        chain, result = layer.chain, layer.result
        dead = [v for v in dict.fromkeys(chain.reads) if v in inner and last[v] is layer]
        if result in inner and chain.residual in dead and chain.residual is not chain.input:
            dead.remove(chain.residual)
            slots[result] = slots[chain.residual]  # a kernel may write over its residual
        elif result in inner:
            size = math.prod(result.shape)
            if not free:
                free.append(len(sizes))
                sizes.append(0)
            slot = min(free, key=lambda each: (max(0, size - sizes[each]), sizes[each]))
            free.remove(slot)
            slots[result], sizes[slot] = slot, max(size, sizes[slot])
        free += [slots[value] for value in dead]
    return slots, sizes
