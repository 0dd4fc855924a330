"""A layer with its neighbours folded in, and a packed snapshot of its weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from convgen._problem import Epilogue, Gemm, Problem
from convgen.torch._kernels import family
from convgen.torch._launcher import Launcher
from convgen.torch._layout import in_layout
from convgen.torch._passes import Pass


class Norm(NamedTuple):
    """These are the tensors of a batch norm in eval mode."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float


class BoundLayer:
    """This serves every batch size. It reads the tensors when it first meets each kernel."""

    def __init__(
        self, each: Pass, epilogue: Epilogue, weight: Tensor, bias: Tensor | None, norm: Norm | None
    ) -> None:
        self.family = family(each.problem(epilogue))
        self._pass, self._weight, self._bias, self._norm = each, weight, bias, norm
        self._kernels: dict[Launcher, Launcher] = {}

    def kernel(self, batch: int) -> Launcher | None:
        unbound = self.family.kernel(batch)
        if unbound and unbound not in self._kernels:
            operands = self._operands(unbound.kernel.problem)
            self._kernels[unbound] = Launcher(unbound.kernel.bind(**operands), unbound.size)
        return unbound and self._kernels[unbound]

    def _operands(self, problem: Problem) -> dict[str, Tensor]:
        weight, bias = self._folded()
        weight = weight.to(self._pass.dtype)
        if isinstance(problem, Gemm):
            operands = {"b": weight.T}
        elif self._pass.channels_last:
            operands = {"weight": in_layout(weight, channels_last=True).movedim(1, -1)}
        else:
            operands = {"weight": weight}
        return operands if bias is None else operands | {"bias": bias.to(self._pass.dtype)}

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = self._weight.detach(), None if self._bias is None else self._bias.detach()
        if not self._norm:
            return weight, bias
        mean, variance, gain, shift = (
            None if each is None else each.detach().double() for each in self._norm[:4]
        )
        assert mean is not None
        assert variance is not None
        scale = (1 if gain is None else gain) * torch.rsqrt(variance + self._norm.eps)
        bias = ((0 if bias is None else bias) - mean) * scale + (0 if shift is None else shift)
        scale = scale.to(torch.promote_types(weight.dtype, torch.float32))
        # A transposed layer's weight has each group's output channels on its second axis.
        if self._pass.op == "backward_data":
            groups = self._pass.window.groups
            scale = scale.view(groups, -1).repeat_interleave(len(weight) // groups, dim=0)
        return weight * scale.view(*scale.shape, *[1] * (weight.dim() - scale.dim())), bias
