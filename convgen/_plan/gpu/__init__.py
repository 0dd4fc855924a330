"""Plans a problem for a GPU: a complete blueprint, and the kernels that run one after another."""

from collections.abc import Iterator
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._errors import TargetError
from convgen._header import Header
from convgen._plan.contraction import Contraction
from convgen._plan.gpu.depthwise import Depthwise, plan_depthwise
from convgen._plan.gpu.finish import Finish, plan_finish
from convgen._plan.gpu.gemm import ImplicitGemm, plan_gemm
from convgen._plan.gpu.inference import complete
from convgen._plan.gpu.launch import GRID_LIMITS, Launch, Setting
from convgen._plan.gpu.matrix import pad_channels
from convgen._plan.lowering import contractions
from convgen._problem import Problem
from convgen._target import Target

__all__ = ["Depthwise", "Finish", "ImplicitGemm", "Kernel", "Plan", "plan"]

Kernel = ImplicitGemm | Depthwise | Finish

# Vulkan counts a buffer's bytes in 32 bits.
_VULKAN_BUFFER_BYTES = 2**32 - 1


@dataclass(frozen=True)
class Plan:
    header: Header
    kernels: dict[str, Kernel]


def plan(problem: Problem, given: Blueprint, target: Target) -> Plan:
    setting, parts = Setting(problem, target), contractions(problem)
    has_data = all(spec.size for spec in problem.operands[:2])
    summing = [part for part in parts if has_data and part.products]
    blueprint = complete(setting, summing, given)
    kernels = [kernel for part in summing for kernel in _kernels(setting, part, blueprint)]
    kernels += [plan_finish(setting, part, splits=0) for part in parts if part not in summing]
    buffers: dict[str, int] = {}
    for kernel in kernels:
        launch = kernel.launch
        for name, each in (launch.inputs | launch.outputs).items():
            buffers[name] = max(buffers.get(name, 0), each.spec.nbytes)
        _check_addressable(launch, buffers, target)
    named = {f"{_NAMES[type(each)]}_{number}": each for number, each in enumerate(kernels)}
    return Plan(Header(problem, blueprint, target, {"buffer_bytes": buffers}), named)


_NAMES = {ImplicitGemm: "implicit_gemm", Depthwise: "depthwise", Finish: "finish"}


def _kernels(setting: Setting, part: Contraction, blueprint: Blueprint) -> Iterator[Kernel]:
    if blueprint.method == "depthwise":
        yield plan_depthwise(setting, part, blueprint)
    else:
        part = pad_channels(part, setting.widest)
        yield plan_gemm(setting, part, blueprint)
    if blueprint.split_k and blueprint.split_k > 1:
        yield plan_finish(setting, part, blueprint.split_k)


def _check_addressable(launch: Launch, buffers: dict[str, int], target: Target) -> None:
    advice = "Use a smaller batch or split_k"
    if target.kind == "vulkan":
        for name, size in buffers.items():
            if size > _VULKAN_BUFFER_BYTES:
                raise TargetError(
                    f"{name} has {size:,} bytes, and a Vulkan buffer at most "
                    f"{_VULKAN_BUFFER_BYTES:,}. {advice}, or a CUDA target."
                )
        if launch.index_bits > 32:
            raise TargetError(
                f"The problem has indices past 2³¹, and Vulkan's are 32 bits wide. {advice}, "
                "less stride, dilation or padding, or a CUDA target."
            )
    if launch.grid(target)[2] > GRID_LIMITS[target.kind][1]:
        raise TargetError(f"{target} cannot launch {launch.workgroups:,} workgroups. {advice}.")
