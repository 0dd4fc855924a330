"""Plans a graph's loops, and shares the distinct ones out between modules that compile apart."""

from typing import NamedTuple

from convgen._codegen.loops.attention import CpuAttention, plan_attention
from convgen._codegen.loops.gpu_plan import GpuLoop, plan_for_gpu
from convgen._codegen.loops.nest import nest_of
from convgen._codegen.loops.plan import CpuLoop, plan_for_cpu
from convgen._graph.attention import Attention
from convgen._graph.expressions import Fault
from convgen._graph.graph import Graph, Loop
from convgen._graph.passes.derive import loops_at_load
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import walk
from convgen._target import Target
from convgen._target.cpu import instruction_set

# A module has so many loops. With fewer, starting the compiler would take most of the time. With
# more, the cores would not finish together.
_LOOPS_PER_MODULE = 8

Plan = CpuLoop | GpuLoop | CpuAttention


class PlannedLoop(NamedTuple):
    """A loop's plan with its number among the distinct ones, and the tensors that it is passed."""

    number: int
    plan: Plan
    tensors: list[GraphTensor]
    has_checks: bool


class LoopModules:
    """The loops of a graph. They depend on no layer's plan, so they compile beside the layers."""

    def __init__(self, graph: Graph, target: Target) -> None:
        # The loops that derive constants, which run once as the program is loaded.
        self.at_load = loops_at_load(graph) if target.kind == "cpu" else []
        steps = [step for step in graph.all_steps if isinstance(step, Loop)] + self.at_load
        nodes = (node for step in steps for tree in step.trees for node in walk(tree))
        faults = dict.fromkeys(node for node in nodes if isinstance(node, Fault))
        # Each check of the data, with the status that reports it.
        self.faults = {fault: status for status, fault in enumerate(faults, 1)}
        self.loops: dict[Loop | Attention, PlannedLoop] = {}
        numbers: dict[Plan, int] = {}
        for step in steps:
            nest, tensors = nest_of(step, self.faults, for_gpu=target.kind != "cpu")
            plan: Plan
            if target.kind == "cpu":
                vector_bytes = instruction_set(target.features).vector_bytes
                plan = plan_for_cpu(nest, vector_bytes, graph.sizes)
            else:
                plan = plan_for_gpu(nest, graph.sizes)
            number = numbers.setdefault(plan, len(numbers))
            self.loops[step] = PlannedLoop(number, plan, tensors, nest.has_checks)
        for attention in (step for step in graph.all_steps if isinstance(step, Attention)):
            plan, tensors = plan_attention(attention, instruction_set(target.features))
            number = numbers.setdefault(plan, len(numbers))
            self.loops[attention] = PlannedLoop(number, plan, tensors, has_checks=False)
        self.plans = list(numbers)

    @property
    def modules(self) -> list[list[Plan]]:
        starts = range(0, len(self.plans), _LOOPS_PER_MODULE)
        return [self.plans[start : start + _LOOPS_PER_MODULE] for start in starts]

    def locate(self, number: int) -> tuple[int, int]:
        """Return the module that has a plan, and the plan's number within it."""
        return divmod(number, _LOOPS_PER_MODULE)
