"""What the code of one item can reach: the job's buffers and its thread's stages."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from convgen._codegen.core.borders import BORDERS, borders_size
from convgen._codegen.core.view import View
from convgen._codegen.cpu.emit.codec import coded
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.cpu.emit.ranges import IndexRange, Piece
from convgen._codegen.cpu.emit.result import Result
from convgen._codegen.cpu.emit.stages import Stage
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point
from convgen._codegen.cpu.emit.vnni import VnniBuffer, VnniTensor, repeated_byte
from convgen._codegen.cpu.machine import Machine, vnni_name
from convgen._codegen.cpu.matrix import Matrix
from convgen._codegen.cpu.planner import CpuPlan
from convgen._codegen.cpu.steps import BlockedStep, Step
from convgen._codegen.ir.build import element_type
from convgen._codegen.ir.value import Condition, Index, Value, constant, minimum, select
from convgen._codegen.mlir.codec import storage_type
from convgen._codegen.mlir.extents import live, live_at, live_extent, live_point
from convgen._problem import Epilogue, Problem
from convgen._problem.dtypes import itemsize
from convgen._program.job import Job
from convgen._target import Target


def buffer_names(plan: CpuPlan) -> list[str]:
    """List a kernel's buffers in the order of their addresses in a job."""
    problem = plan.problem
    return [*(spec.name for spec in problem.operands), problem.result.name, *plan.workspaces]


@dataclass(frozen=True)
class Frame:
    """The tensors, workspaces and stages that the code of one item can use."""

    plan: CpuPlan
    step: Step
    number: Value
    buffers: Mapping[str, Buffer]
    stages: Mapping[str, Buffer]

    @classmethod
    def enter(cls, plan: CpuPlan, step: Step, job: Word, scratch: Value, item: Value) -> "Frame":
        element, offsets = element_type(step.machine.dtype), step.stage_offsets
        names = buffer_names(plan)
        addresses = {name: (job + Job.BUFFERS + slot).get() for slot, name in enumerate(names)}
        buffers = {name: Buffer.at(addresses[name], element, name) for name in plan.workspaces}
        buffers |= tensor_buffers(plan.problem, plan.target, step.machine, addresses)
        stages = {
            name: Buffer.at(scratch + offsets[name], element, f"{name}_stage")
            for name in step.stages
        }
        return cls(plan, step, item, buffers, stages)

    @property
    def lanes(self) -> int:
        return self.step.machine.lanes

    def item(self) -> Point:
        """Return this item's place in the grid."""
        return live_point(self.step.grid, self.number)

    def item_ahead(self, count: Index) -> Point:
        """Return the place of the item `count` further on, clamped to the last item."""
        grid = self.step.grid
        return live_point(grid, minimum(self.number + count, live_extent(*grid) - 1))

    def tensor(self, view: View) -> KernelOperand:
        buffer, machine = self.buffers[view.tensor], self.step.machine
        if isinstance(buffer, VnniBuffer):
            element = element_type(machine.dtype)
            return VnniTensor(buffer, view, self.lanes, within=machine.within, element=element)
        return KernelOperand(buffer, view, self.lanes)

    def in_place(self, matrix: Matrix, at: Point) -> Stage:
        """Return a plain row-major matrix as a `Stage`, without copying it."""
        assert matrix.pitch is not None
        return Stage(
            self.buffers[matrix.view.tensor], matrix.pitch, live_at(matrix.view.offset, at)
        )

    def zeros(self) -> Value:
        return constant(0, element_type(self.step.machine.dtype), self.lanes)

    def result(self, out: View, broadcasts: Sequence[View], split: Index | None = None) -> Result:
        """Return where sums go: the problem's result, or with split-K this split's partials."""
        problem, borders = self.plan.problem, tuple(v for v in broadcasts if v.tensor == BORDERS)
        pitches = self._pitches()
        if split is None or "partials" not in self.buffers:
            whole = replace(self.tensor(out), streams=self._streams())
            kinds = {*problem.epilogue._operands.values(), *["channel"] * bool(pitches)}
            used = tuple(view for view in broadcasts if view.tensor in kinds)
            exact = problem.accumulator == "i32" and problem.epilogue.trivial
            views = used + borders
            result = Result(whole, problem.epilogue, views, self.buffers, problem.out_dtype, exact)
            return replace(result, pitches=pitches)
        if pitches:
            out = out.repitched(broadcasts[0].offset, pitches[out.tensor], pitches["partials"])
        start = split * live(problem.result._live_size)
        partial = KernelOperand(self.buffers["partials"], out, self.lanes, start)
        result = Result(partial, Epilogue(), borders, self.buffers, self.step.machine.dtype)
        return replace(result, borders_start=split * live(borders_size(problem)))

    def _pitches(self) -> dict[str, int]:
        """Return the pitch of each tensor that has the result's shape, unless all are dense."""
        problem = self.plan.problem
        names = problem.result.name, *problem.epilogue._of_kind("result"), "partials"
        if not any(map(problem._pitch, names)):
            return {}
        return {name: problem._pitch(name) or problem.result.shape[-1] for name in names}

    def _streams(self) -> Condition:
        least, spec = self.plan.streamed_bytes(self.step), self.plan.problem.result
        streams: Condition = least is not None and live(spec._live_size) >= least // itemsize(
            spec.dtype
        )
        return streams


@functools.singledispatch
def emit_item(step: Step, frame: Frame, item: Point) -> None:
    """Emit the code of one item. Each kind of step registers its own function."""
    raise NotImplementedError(f"{type(step).__name__} has no function under @emit_item.register.")


class GemmBlock:
    """The rows, the columns and the interval of K of one item of a `BlockedStep`."""

    def __init__(self, step: BlockedStep, item: Point) -> None:
        c, number = (
            step.contraction,
            {axis.name: item[axis] for axis in step.grid if axis not in step.contraction.batch},
        )
        self.split, self.at = item[step.grid[0]], {axis: item[axis] for axis in c.batch}
        self.rows = IndexRange.whole(*c.m).piece(number["m"], step.block[0])
        self.columns = IndexRange.whole(*c.n).piece(number["n"], step.block[1])
        self.interval = IndexRange.whole(*c.k).split(self.split, step.choice.splits)

    @staticmethod
    def after(frame: Frame, step: BlockedStep, ks: Piece) -> tuple["GemmBlock", IndexRange]:
        """Return the block and the piece of K that this thread will most likely multiply next."""
        block = GemmBlock(step, frame.item_ahead(select(ks.is_last, 1, 0)))
        return block, block.interval.piece(select(ks.is_last, 0, ks.number + 1), step.block[2])


def tensor_buffers(
    problem: Problem, target: Target, machine: Machine, addresses: Mapping[str, Value]
) -> dict[str, Buffer]:
    """Make each tensor's buffer. The two factors load the dtype that `machine` multiplies."""
    first, second, *others = (*problem.operands, problem.result)
    buffers: dict[str, Buffer] = {}
    for spec in others:
        raw = Buffer.at(addresses[spec.name], storage_type(spec.dtype), spec.name)
        buffers[spec.name] = coded(raw, spec, target.features)
    for spec, zero in (first, problem.input_zero_point), (second, 0):
        address = addresses[spec.name]
        raw = replace(Buffer.at(address, storage_type(spec.dtype), spec.name), blank=zero)
        if staged := dict(machine.staged).get(spec.name):
            buffers[spec.name] = VnniBuffer(raw.memref, zero, stored=spec.dtype, staged=staged)
            words = Buffer.at(address, element_type(machine.dtype))
            buffers[vnni_name(spec.name)] = replace(words, blank=repeated_byte(zero))
        elif spec.name in machine.undecoded:
            buffers[spec.name] = raw
        else:
            buffers[spec.name] = coded(raw, spec, target.features, machine.dtype)
    return buffers
