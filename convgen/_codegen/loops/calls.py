"""How a program calls a loop's code: the job on a CPU, and the dispatch on a GPU."""

from collections.abc import Sequence
from enum import IntEnum

from convgen._codegen.loops.gpu_plan import LOOP_THREADS, LOOP_WORKGROUPS, GpuLoop
from convgen._problem.formula import Size
from convgen._program.dispatch import Dispatch, Place
from convgen._program.job import Job
from convgen._program.steps import NativeCall
from convgen._support.errors import ProblemError
from convgen._support.integers import ceil_div

# A dispatch passes each size variable in 4 bytes, and Vulkan promises room for 128.
_MAX_GPU_VARIABLES = 32


class LoopJob(IntEnum):
    """The words of the job of a loop or a chain, after those that every job has."""

    VARIABLES = Job.EXTENT  # the address of the program's size variables
    ITEMS = Job.BUFFERS
    EXPECTED_ITEM = Job.BUFFERS + 1  # in a chain, the item after this thread's last one
    PLACES = Job.BUFFERS + 2


def native_call(code: int, items: Size, places: Sequence[Place]) -> NativeCall:
    return NativeCall(code, (0, 1), (Place("variables"), items, 0, *places))


def dispatch(
    plan: GpuLoop, module: int, number: int, places: Sequence[Place], variables: Sequence[Size]
) -> Dispatch:
    """Launch the loop that has this number in its compiled module."""
    grid = ((plan.workgroups, LOOP_WORKGROUPS), (1, 1), (1, 1))
    passed = tuple(variables[variable] for variable in plan.nest.variables)
    if len(passed) > _MAX_GPU_VARIABLES:
        raise ProblemError(
            f"One step depends on {len(passed)} dynamic axes, and on a GPU it may depend on "
            f"{_MAX_GPU_VARIABLES}. Fix some of them."
        )
    sizes = grid, LOOP_THREADS, plan.shared_bytes
    return Dispatch(f"loop_{number}", tuple(places), passed, *sizes, kernel=module)


def iterations(plan: GpuLoop) -> Size:
    """Bound the iterations of a GPU thread's loops."""
    iterations: Size = plan.nest.iterations * ceil_div(plan.workgroups, LOOP_WORKGROUPS)
    return iterations
