"""Ways to hand a kernel its operands. Each returns the result as a tensor."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from convgen import Kernel

# Far longer than a call takes to reach its launch.
_BUSY_CYCLES = 200_000_000


def plain(kernel: Kernel, operands: Sequence[Any], out: Tensor) -> Tensor:
    kernel(*operands, out=out)
    return out


def fresh_result(kernel: Kernel, operands: Sequence[Tensor], out: Tensor) -> Tensor:
    return from_dlpack(kernel(*operands))


def bound(kernel: Kernel, operands: Sequence[Tensor], out: Tensor) -> Tensor:
    return plain(kernel.bind(**{kernel.operands[1].name: operands[1]}), operands[:1], out)


def strided(kernel: Kernel, operands: Sequence[Tensor], out: Tensor) -> Tensor:
    *views, out = (torch.stack([each, each], -1)[..., 1] for each in (*operands, out))
    return plain(kernel, views, out)


def busy_stream(kernel: Kernel, operands: Sequence[Tensor], out: Tensor) -> Tensor:
    """The operands are still NaN when the call begins."""
    late = [torch.full_like(each, torch.nan) for each in operands]
    cuda: Any = torch.cuda
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        cuda._sleep(_BUSY_CYCLES)
        for target, source in zip(late, operands, strict=True):
            target.copy_(source)
        return plain(kernel, late, out)


def cupy(kernel: Kernel, operands: Sequence[Tensor], out: Tensor) -> Tensor:
    shared = importlib.import_module("cupy").from_dlpack
    return from_dlpack(shared(kernel(*map(shared, operands))))


CALLERS: dict[str, Callable[[Kernel, Sequence[Any], Tensor], Tensor]] = {
    each.__name__: each for each in (plain, fresh_result, bound, strided, busy_stream, cupy)
}
