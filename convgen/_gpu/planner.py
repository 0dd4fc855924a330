"""Plans a problem for a GPU: a complete blueprint, and the kernels that run one after another."""

from collections.abc import Iterator
from dataclasses import dataclass

from convgen._blueprint import Blueprint
from convgen._core.contraction import Contraction
from convgen._core.lowering import contractions
from convgen._errors import TargetError
from convgen._gpu.inference import ranked
from convgen._gpu.launch import GRID_LIMITS, TENSOR_MAPS, Launch, Setting
from convgen._gpu.matrix import orders
from convgen._gpu.methods.depthwise.kernel import DepthwiseKernel, plan_depthwise
from convgen._gpu.methods.implicit_gemm.arrangement import arrange
from convgen._gpu.methods.implicit_gemm.kernel import GemmKernel, plan_gemm
from convgen._gpu.split_k_reduce import SplitKReduceKernel, plan_split_k_reduce
from convgen._header import Header
from convgen._problem import Problem
from convgen._target import Target

Kernel = GemmKernel | DepthwiseKernel | SplitKReduceKernel

# Vulkan counts a buffer's bytes in 32 bits.
_VULKAN_BUFFER_BYTES = 2**32 - 1


@dataclass(frozen=True)
class GpuPlan:
    header: Header
    kernels: dict[str, Kernel]


def blueprints(
    problem: Problem, given: Blueprint, target: Target, each: int = 1
) -> Iterator[Blueprint]:
    """Ways to complete `given`, the best first: up to `each` for a tile kind and an algorithm."""
    return ranked(Setting(problem, target), _summing(problem), given, each)


def plan(problem: Problem, given: Blueprint, target: Target) -> GpuPlan:
    setting, summing = Setting(problem, target), _summing(problem)
    blueprint = next(ranked(setting, summing, given))
    kernels = [
        kernel
        for number, part in enumerate(summing)
        for kernel in _kernels(setting, part, blueprint, number)
    ]
    empty = (part for part in contractions(problem) if part not in summing)
    kernels += [plan_split_k_reduce(setting, part, orders(part).out, splits=0) for part in empty]
    buffers: dict[str, int] = {}
    for kernel in kernels:
        launch = kernel.launch
        for name, each in (launch.inputs | launch.outputs).items():
            buffers[name] = max(buffers.get(name, 0), each.spec.nbytes)
        _check_addressable(launch, buffers, target)
    named = {f"{_NAMES[type(each)]}_{number}": each for number, each in enumerate(kernels)}
    rings = (ring for each in kernels if isinstance(each, GemmKernel) for ring in each.rings)
    maps = [ring.boxes.description for ring in rings if ring.boxes]
    facts = {"buffer_bytes": buffers} | ({TENSOR_MAPS: maps} if maps else {})
    return GpuPlan(Header(problem, blueprint, target, facts), named)


_NAMES = {GemmKernel: "implicit_gemm", DepthwiseKernel: "depthwise", SplitKReduceKernel: "finish"}


def _summing(problem: Problem) -> list[Contraction]:
    has_data = all(spec.size for spec in problem.operands[:2])
    return [part for part in contractions(problem) if has_data and part.products]


def _kernels(
    setting: Setting, part: Contraction, blueprint: Blueprint, number: int
) -> Iterator[Kernel]:
    split_k = blueprint.split_k or 1
    if blueprint.method == "depthwise":
        order = orders(part).out
        yield plan_depthwise(setting, part, blueprint)
    else:
        part, staging = arrange(setting, part, blueprint)
        order = staging.orders.out
        yield plan_gemm(setting, part, staging, split_k, number)
    if split_k > 1:
        yield plan_split_k_reduce(setting, part, order, split_k)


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
