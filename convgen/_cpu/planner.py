"""Plans for CPUs: weighs every method's choices by their estimated time, and checks the winner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from convgen._blueprint import Blueprint
from convgen._core.integers import ceil_div, round_up
from convgen._core.lowering import contractions
from convgen._core.split_k import MAX_PARTIAL_BYTES, partial_bytes
from convgen._core.view import extent
from convgen._cpu.arithmetic import dot_for
from convgen._cpu.machine import Machine
from convgen._cpu.method import Method
from convgen._cpu.methods.depthwise.method import Depthwise
from convgen._cpu.methods.direct.gemv import Gemv
from convgen._cpu.methods.direct.method import Direct
from convgen._cpu.methods.implicit_gemm.method import ImplicitGemm
from convgen._cpu.methods.implicit_gemm.vnni import VnniGemm
from convgen._cpu.methods.winograd.method import Winograd
from convgen._cpu.steps import Choice, PackWeights, SplitKReduce, Step
from convgen._errors import BlueprintError
from convgen._header import Header
from convgen._problem import Gemm, Problem
from convgen._problem.dtypes import itemsize
from convgen._target import Target

_METHODS: dict[str, type[Method]] = {
    "implicit_gemm": ImplicitGemm,
    "direct": Direct,
    "depthwise": Depthwise,
    "winograd": Winograd,
}
_GEMM_METHODS = _METHODS | {"direct": Gemv}

# A thread's stages. Far past any L2, so only a mistaken partition meets it.
MAX_SCRATCH_BYTES = 8 * 2**20
# A result of this many times L2 is past a few cores' share of any L3.
_STREAMED_L2_MULTIPLE = 8
# Less work than this is done before another thread could be of use.
_CYCLES_PER_THREAD = 10_000
# This much work is worth 64 cores at almost any price in stages and partial results.
_BIG_CYCLES = 50_000_000

_GPU_ONLY = {
    "algorithm": "a thread fills its own stages with ordinary loads",
    "stage": "one thread owns a whole block",
    "swizzle": "caches have no banks to spread accesses over",
    "depth": "there is no ring of stages",
    "prefetch": "no fill is held in registers",
    "fillers": "there are no warps",
    "partition_buffering": "the core renames its registers itself",
    "persistent": "threads always stay and take block after block",
}


@dataclass(frozen=True)
class CpuPlan:
    problem: Problem
    blueprint: Blueprint
    target: Target
    steps: tuple[Step, ...]

    @cached_property
    def rounds(self) -> list[list[int]]:
        """The steps' numbers, grouped. Every item of a round is done before the next one starts."""
        rounds: list[list[int]] = []
        for number, step in enumerate(self.steps):
            if rounds and step.interleaves and type(step) is type(self.steps[number - 1]):
                rounds[-1].append(number)
            else:
                rounds.append([number])
        return rounds

    def streamed_bytes(self, step: Step) -> int | None:
        """From what size the result is stored past the cache, so that no line is read first.

        That pays once the result is too large to be in cache for its next reader anyway.
        """
        least = _STREAMED_L2_MULTIPLE * step.machine.l2
        as_wide = itemsize(self.problem.out_dtype) == step.machine.itemsize
        can = as_wide and step.stores_whole_lines and not self.problem.epilogue.beta
        return least if can and self.problem.result.nbytes >= least else None

    @property
    def scratch_bytes(self) -> int:
        return max((step.stage_offsets["end"] for step in self.steps), default=0)

    @property
    def packings(self) -> list[PackWeights]:
        return [step for step in self.steps if isinstance(step, PackWeights)]

    @property
    def workspaces(self) -> dict[str, int]:
        """Bytes that the threads share, by name."""
        splits = self.blueprint.split_k or 1
        sizes = {
            "packed": sum(step.size * step.machine.itemsize for step in self.packings),
            "partials": splits * partial_bytes(self.problem) if splits > 1 else 0,
        }
        return {name: round_up(size, 64) for name, size in sizes.items() if size}

    @property
    def header(self) -> Header:
        items = max((extent(step.grid) for step in self.steps), default=1)
        busy = int(sum(step.cycles for step in self.steps)) // _CYCLES_PER_THREAD
        dynamic = self.problem._dynamic
        launch: dict[str, Any] = {
            "rounds": len(self.rounds),
            "packed_operand": self.problem.operands[1].name if self.packings else None,
            "scratch_bytes": self.scratch_bytes,
            "workspaces": self.workspaces,
            "useful_threads": max(1, min(items, busy)),
            "threads_per_extent": dynamic and busy / dynamic.max,
        }
        return Header(self.problem, self.blueprint, self.target, launch)


def plan(problem: Problem, asked: Blueprint, target: Target) -> CpuPlan:
    _check_fields(problem, asked)
    if not problem.result.size:
        return CpuPlan(problem, replace(asked, tile_size=None, preset_name=None), target, ())
    times = _weigh(problem, asked, target)
    name, choice = min(times, key=times.__getitem__)
    filled = Blueprint(method=name, tile_kind="register", **choice._asdict())
    _check_fields(problem, filled)
    ((_, method),) = _eligible(problem, filled, target)
    return CpuPlan(problem, filled, target, tuple(_steps(method, choice)))


def ranked(problem: Problem, asked: Blueprint, target: Target) -> dict[Blueprint, float]:
    """The estimated cycles of every blueprint that `plan` weighs, the least first."""
    times = _weigh(problem, asked, target)
    return {
        Blueprint(method=name, tile_kind="register", **choice._asdict()): times[name, choice]
        for name, choice in sorted(times, key=times.__getitem__)
    }


def _weigh(problem: Problem, asked: Blueprint, target: Target) -> dict[tuple[str, Choice], float]:
    times: dict[tuple[str, Choice], float] = {}
    refusals: list[BlueprintError] = []
    for name, method in _eligible(problem, asked, target):
        try:
            for choice in method.model.choices(asked):
                steps = _steps(method.model, choice)
                if refusal := _oversized(choice, steps):
                    refusals.append(refusal)
                else:
                    times[name, choice] = _estimate(method, steps)
        except BlueprintError as error:
            refusals.append(error)
    if not times:
        raise refusals[0]
    return times


def _steps(method: Method, choice: Choice) -> list[Step]:
    summing = [SplitKReduce(method.machine, method.problem, choice.split_k)] * (choice.split_k > 1)
    return [*method.steps(choice), *summing]


def _check_fields(problem: Problem, asked: Blueprint) -> None:
    for field, reason in _GPU_ONLY.items():
        if (value := getattr(asked, field)) is not None:
            raise BlueprintError(
                f"{field}={value!r} means nothing on a CPU: {reason}. Leave {field}=None."
            )
    if asked.tile_kind not in (None, "register"):
        raise BlueprintError(
            f"tile_kind={asked.tile_kind!r} needs a GPU's tensor cores. Use tile_kind='register'."
        )
    if asked.winograd and asked.method not in (None, "winograd"):
        raise BlueprintError(
            f"winograd={asked.winograd} does not apply to method={asked.method!r}. "
            "Leave winograd=None, or use method='winograd'."
        )
    splits, size = asked.split_k or 1, partial_bytes(problem)
    if splits > 1 and splits * size > MAX_PARTIAL_BYTES:
        raise BlueprintError(
            f"split_k={splits} needs {splits * size:,} bytes of partial results, and the limit "
            f"is {MAX_PARTIAL_BYTES:,}. Use split_k={max(1, MAX_PARTIAL_BYTES // size)}."
        )


def _eligible(problem: Problem, asked: Blueprint, target: Target) -> Iterator[tuple[str, Method]]:
    parts, machine = contractions(problem), Machine.of(target, problem)
    dot = dot_for(problem, target)
    wanted = asked.method or ("winograd" if asked.winograd else None)
    for name in [wanted] if wanted else _METHODS:
        if name == "implicit_gemm" and dot and not (asked.tile and asked.tile[2] % dot.group):
            yield name, VnniGemm(problem, parts, Machine.of(target, problem, dot))
            if asked.tile:
                continue
        method = (_GEMM_METHODS if isinstance(problem, Gemm) else _METHODS)[name](
            problem, parts, machine
        )
        if not (reason := method.refusal()):
            yield name, method
        elif wanted:
            raise BlueprintError(f"method={name!r} {reason}. Use method='implicit_gemm'.")


def _oversized(choice: Choice, steps: list[Step]) -> BlueprintError | None:
    needed = max(step.stage_offsets["end"] for step in steps)
    if needed <= MAX_SCRATCH_BYTES:
        return None
    return BlueprintError(
        f"partition={choice.partition} with tile={choice.tile} needs {needed:,} bytes of stages "
        f"for each thread, and the limit is {MAX_SCRATCH_BYTES:,}. Use a smaller partition, "
        "such as (1, 1, 32) with method='implicit_gemm'."
    )


def _estimate(method: Method, steps: list[Step]) -> float:
    """Cycles of work, plus those that cores would idle for want of items.

    The core count is never read, so that a plan is the same on every machine. The grid must share
    out evenly on a few cores, and should feed 64 where each then still has a fair piece of work.
    """
    total, is_big = 0.0, sum(step.cycles for step in steps) > _BIG_CYCLES
    for step in steps:
        if isinstance(step, PackWeights) and method.weights_are_bound:
            continue
        items, cycles = extent(step.grid), step.cycles
        for weight, cores in (0.94, 2), (0.05, 8), (0.01, 64):
            cores = max(1, min(cores, int(cycles) // (_CYCLES_PER_THREAD * cores.bit_length())))
            total += weight * cycles * ceil_div(items, cores) * cores / items
        if items < 64 and is_big:
            total += cycles / 4
    return total
