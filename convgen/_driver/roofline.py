"""The least time that a layer or a step can take, at a machine's peak rates."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from convgen._codegen.backends import search_space
from convgen._codegen.cpu.arithmetic import dot_for
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.gpu.instructions import instruction
from convgen._graph.attention import Attention
from convgen._graph.graph import Chain, Layer, Region, Step
from convgen._graph.sizes import Sizes
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Size
from convgen._target import Target
from convgen._target.gpu import WGMMA_PRODUCTS, model_of

# A CPU target names no clock and no memory, so these stand for one core's.
_CORE_GIGAHERTZ, _CORE_BYTES_PER_SECOND = 3, 15e9
# The 32-bit words of operands that AMX multiplies in a cycle, and a gaming GPU's f64 multiply-adds.
_AMX_WORDS, _SLOW_F64_LANES = 256, 2


class Work(NamedTuple):
    """The multiplications and additions that a method does, and the bytes that it must touch."""

    flops: float
    # Constants come from memory in every call of a network. Other tensors may stay in cache.
    constant_bytes: int
    tensor_bytes: tuple[int, ...]


class Roofline(NamedTuple):
    """A machine's peak rates, and the size up to which a tensor stays in its caches."""

    flops_per_second: float
    bytes_per_second: float
    cache_bytes: int = 0

    def traffic(self, work: Work) -> int:
        return work.constant_bytes + sum(n for n in work.tensor_bytes if n > self.cache_bytes)

    def seconds(self, work: Work) -> float:
        return max(work.flops / self.flops_per_second, self.traffic(work) / self.bytes_per_second)


def nominal_roofline(
    problem: Problem, blueprint: Blueprint, target: Target
) -> tuple[Roofline, str]:
    """Return the data sheet's peaks for a blueprint's instructions, and whose they are."""
    if target.kind == "cpu":
        dot = dot_for(problem, target)
        machine = Machine.of(target, problem, dot)
        products = machine.costs.fmas_per_cycle * machine.lanes * machine.group
        products = _AMX_WORDS * machine.group if blueprint.tile_kind == "mma" else products
        rates = Roofline(2 * products * _CORE_GIGAHERTZ * 1e9, _CORE_BYTES_PER_SECOND)
        return rates, f"one core at {_CORE_GIGAHERTZ} GHz"
    model, kind = model_of(target.model), blueprint.tile_kind or "register"
    if problem.accumulator == "f64":
        products = (
            model.f32_lanes / (1 + (kind == "register")) if model.fast_f64 else _SLOW_F64_LANES
        )
    elif kind == "register":
        products = model.f32_lanes
    else:
        in_f16 = WGMMA_PRODUCTS if kind == "wgmma" else model.products
        products = in_f16 * 2 / instruction(blueprint, problem, target).itemsize
    flops = 2 * products * model.cores * model.gigahertz * 1e9
    return Roofline(flops, model.gigabytes_per_second * 1e9), f"one {model.largest}"


def multiplied_share(problem: Problem, blueprint: Blueprint, target: Target) -> float:
    """Return the share of the direct algorithm's products that a blueprint's method does."""
    if not (blueprint.winograd and problem.flops):
        return 1
    typical = problem._typical
    tiles = search_space(typical, target).facts(blueprint).winograd
    assert tiles
    products = tiles["m"] * tiles["n"] * tiles["k"] * tiles["points"] * (1 - tiles["dropped"])
    return min(1, 2 * products * getattr(problem, "groups", 1) / max(typical.flops, 1))


def work_of(step: Step, sizes: Sizes, blueprints: Mapping[str, Blueprint], target: Target) -> Work:
    """Count a step's work in the typical call. Only the flops of products count."""

    def flops(part: Step) -> float:
        if isinstance(part, Chain):
            return sum(map(flops, part.layers))
        if isinstance(part, Region):
            return sum(sizes.typical(t.count) * flops(s) for t in part.tasks for s in t.steps)
        if isinstance(part, Attention):
            return 2 * sizes.typical((part.query.size + part.out.size) * part.key.shape[-2])
        if not isinstance(part, Layer):
            return 0
        problem = part.problem._typical
        share = multiplied_share(part.problem, blueprints[part.name], target)
        return share * problem.flops / max(problem.result.size, 1) * sizes.typical(part.out.size)

    nbytes = {}
    for x in step.reads + step.writes:
        lengths: list[Size] = [n for n, stride in zip(x.shape, x.strides, strict=True) if stride]
        count = min(sizes.typical(math.prod(lengths)), sizes.typical(x.buffer.size))
        nbytes[x.buffer] = count * itemsize(x.buffer.dtype)
    constants = sum(n for buffer, n in nbytes.items() if buffer.is_constant)
    return Work(flops(step), constants, tuple(n for b, n in nbytes.items() if not b.is_constant))
