"""Lowers a graph to a program: gives each tensor a place, and each step a call of its code."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from convgen._codegen.loops import calls as loop_calls
from convgen._codegen.loops.attention import CpuAttention
from convgen._codegen.loops.chain_calls import plan_chain
from convgen._codegen.loops.gpu_plan import GpuLoop
from convgen._codegen.loops.modules import LoopModules
from convgen._graph.attention import Attention
from convgen._graph.bands import CpuChain
from convgen._graph.graph import Chain, Graph, Layer, Loop, Region, Step, Task, buffers
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem import TensorSpec
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Formula, Size, from_json, largest
from convgen._program.dispatch import Dispatch, Place, Repeat
from convgen._program.header import ALIGNMENT, STATUS_BYTES, Header, LayerMaps, SizeVariable
from convgen._program.layer import PACKED, LayerInfo
from convgen._program.memory import BufferUses, plan_memory
from convgen._program.steps import (
    NativeCall,
    NativeRegion,
    NativeTask,
    PlacedLayer,
    Program,
    StepCall,
    workspace_sizes,
)
from convgen._program.table import WORD_BYTES
from convgen._support.integers import round_up
from convgen._target import Target


class LayerCode(NamedTuple):
    """A compiled layer, and the number of its module. Layers come before loops and chains."""

    module: int
    info: LayerInfo


@dataclass
class Weights:
    """The layout of a network's block of constants, which starts with `WEIGHTS_MARK`."""

    # The programs for several CPUs share it.
    places: dict[Hashable, tuple[GraphBuffer, Place]] = field(default_factory=dict)
    end: int = ALIGNMENT

    def place(self, buffer: GraphBuffer) -> Place:
        """Return a constant's place. Those that the model shares between its nodes get one."""
        if buffer.memory not in self.places:
            nbytes = largest(buffer.nbytes)
            self.places[buffer.memory] = buffer, Place("weights", 0, self.end, nbytes)
            self.end += round_up(max(nbytes, 1), ALIGNMENT)
        return self.places[buffer.memory][1]


class Lowered(NamedTuple):
    """A network's program, and the chains that it calls, in order."""

    program: Program
    chains: list[CpuChain]


def lower(
    graph: Graph,
    target: Target,
    layers: Mapping[Layer, LayerCode],
    loops: LoopModules,
    with_tma: Mapping[Layer, LayerCode],
    weights: Weights,
) -> Lowered:
    """Lay out a placed graph. `with_tma` has the code that convgen's own launches use instead."""
    return _Lowering(graph, target, layers, loops, with_tma, weights).run()


class _Lowering:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        layers: Mapping[Layer, LayerCode],
        loops: LoopModules,
        with_tma: Mapping[Layer, LayerCode],
        weights: Weights,
    ) -> None:
        self._graph, self._target, self._on_cpu = graph, target, target.kind == "cpu"
        self._layers, self._loops, self._with_tma = layers, loops, with_tma
        self._first_loop = 1 + max(
            (n for n, _ in (*layers.values(), *with_tma.values())), default=-1
        )
        self._weights, self._packed, self._packed_bytes = weights, dict[Layer, Place](), 0
        derived = (loop.out.buffer for loop in loops.at_load)
        self._derived = {buffer: self._at_load(largest(buffer.nbytes)) for buffer in derived}
        self._chains: dict[CpuChain, int] = {}
        ports = (*graph.inputs.values(), *graph.outputs.values())
        self._ports = {tensor.buffer: number for number, tensor in enumerate(ports)}
        uses = list(map(self._uses, graph.steps))
        self._memory = plan_memory(uses, graph.sizes.typical, graph.sizes.latest)

    def run(self) -> Lowered:
        calls = tuple(map(self._call, self._graph.steps))
        variants = (self._packing(),) if self._packed or self._derived else ()
        header = self._header()
        if self._target.kind == "cuda":
            header = self._with_launches(header, calls)
        code_count = self._first_loop + len(self._loops.plans) + len(self._chains)
        return Lowered(Program(header, calls, variants, code_count), list(self._chains))

    def _packing(self) -> Program:
        """Make the program that derives constants, and then packs the layers' weights."""
        calls = list(map(self._loop, self._loops.at_load))
        for layer, place in self._packed.items():
            module, info = self._layers[layer]
            unused = dict.fromkeys(workspace_sizes(info, layer.extents))
            placed = PlacedLayer(info, module, (), [None] * (len(layer.operands) + 1), unused)
            calls.append(placed.packing_call(self._place(layer.operands[1]), place))
        launches = (self._layers[layer].info.launch for layer in self._packed)
        scratch = max((launch["scratch_bytes"] for launch in launches), default=0)
        names = (*(loop.name for loop in self._loops.at_load), *(x.name for x in self._packed))
        header = Header(self._target, (), (), (), (), (), names, {}, scratch_bytes=scratch)
        return Program(header, tuple(calls))

    def _at_load(self, nbytes: int) -> Place:
        """Set aside some of the memory that is written once, as the program is loaded."""
        place = Place("packed", 0, self._packed_bytes, nbytes)
        self._packed_bytes += round_up(nbytes, ALIGNMENT)
        return place

    def _header(self) -> Header:
        graph, infos = self._graph, [info for _, info in self._layers.values()]
        inputs, outputs = (
            tuple(
                TensorSpec._of(name, tensor.shape, tensor.dtype) for name, tensor in ports.items()
            )
            for ports in (graph.inputs, graph.outputs)
        )
        scratch = [info.launch.get("scratch_bytes", 0) for info in infos]
        staged = [plan for plan in self._loops.plans if isinstance(plan, CpuAttention)]
        scratch += [plan.scratch_bytes for plan in staged] + [c.scratch_bytes for c in self._chains]
        on_gpu = [plan for plan in self._loops.plans if isinstance(plan, GpuLoop)]
        iterations: list[Size] = [largest(from_json(i.launch.get("iterations", ()))) for i in infos]
        iterations += map(loop_calls.iterations, on_gpu)
        launched = {**self._layers, **self._with_tma}
        return Header(
            self._target,
            inputs,
            outputs,
            self._variables(inputs),
            tuple(graph.sizes.requirements.items()),
            tuple(map(tuple, self._memory.slots)),
            tuple(step.name for step in graph.steps),
            {layer.name: (info.problem, info.blueprint) for layer, (_, info) in launched.items()},
            weights_bytes=self._weights.end,
            packed_bytes=self._packed_bytes,
            packing_steps=len(self._derived) + len(self._packed),
            call_bytes=ALIGNMENT * bool(self._loops.faults),
            faults=tuple(fault.message for fault in self._loops.faults),
            is_random=graph.is_random,
            scratch_bytes=max(scratch, default=0),
            dtypes=tuple(sorted({dtype for plan in on_gpu for dtype in plan.nest.dtypes})),
            iterations=tuple(dict.fromkeys(iterations)) if self._target.kind == "vulkan" else (),
        )

    def _variables(self, inputs: Sequence[TensorSpec]) -> tuple[SizeVariable, ...]:
        """Describe the variables. One of the inputs' is read from the first axis that has it."""
        told = {
            min(size.variables): (number, axis)
            for number, spec in reversed(list(enumerate(inputs)))
            for axis, size in enumerate(spec._sizes)
            if isinstance(size, Formula)
        }
        set_by = {step.writes[0].buffer.variable: n for n, step in enumerate(self._graph.steps)}
        return tuple(
            SizeVariable.of_axis(inputs, *told[number], allowed)
            if number in told
            else SizeVariable(f"s{number}", allowed, allowed.max, 0, step=set_by.get(number))
            for number, allowed in enumerate(self._graph.sizes.allowed)
        )

    def _with_launches(self, header: Header, calls: Sequence[Any]) -> Header:
        """Add what convgen launches through CUDA's driver. Only there can a layer use TMA."""
        dispatches: list[tuple[Dispatch | Repeat, ...]] = []
        maps: list[LayerMaps] = []
        for step, call in zip(self._graph.steps, calls, strict=True):
            if isinstance(step, Layer) and step in self._with_tma:
                placed = self._placed(step, self._with_tma[step])
                call = placed.dispatches(len(maps))
                maps += placed.tensor_maps
            dispatches.append(call)
        return replace(header, dispatches=tuple(dispatches), tensor_maps=tuple(maps))

    def _uses(self, step: Step) -> BufferUses:
        used = (buffer for buffer in buffers(step.reads + step.writes) if buffer.is_temporary)
        sizes: dict[Hashable, Sequence[Size]] = {buffer: [buffer.nbytes] for buffer in used}
        for inner in step.steps if isinstance(step, Region) else ():
            sizes |= self._uses(inner).sizes
        if isinstance(step, Layer):
            # Only one of a layer's two codes runs, so they share workspaces.
            for _, info in filter(None, (self._layers[step], self._with_tma.get(step))):
                for name, needed in workspace_sizes(info, step.extents).items():
                    if name != PACKED or not step.has_constant_weights:
                        sizes[step, name] = [*sizes.get((step, name), ()), *needed]
        overwritable = _overwritable(step) if self._on_cpu else []
        return BufferUses(sizes, {step.writes[0].buffer: overwritable})

    def _call(self, step: Step) -> StepCall:
        if isinstance(step, Loop | Attention):
            return self._loop(step)
        if isinstance(step, Chain):
            return self._chain(step)
        if isinstance(step, Layer):
            return (
                self._layer(step)
                if self._on_cpu
                else self._placed(step, self._layers[step]).dispatches()
            )
        tasks = tuple(map(self._task, step.tasks))
        return NativeRegion(tasks) if self._on_cpu else tasks

    def _task(self, task: Task) -> Any:
        calls: Any = tuple(map(self._call, task.steps))
        if not self._on_cpu:
            return Repeat(task.variable, task.count, sum(calls, ()))
        condition = self._place(task.condition) if task.condition else None
        return NativeTask(task.variable, task.count, condition, calls)

    def _place(self, tensor: GraphTensor) -> Place:
        buffer = tensor.buffer
        if buffer.is_port:
            start = Place("port", self._ports[buffer])
        elif buffer.variable is not None:
            start = Place("variables", offset=buffer.variable * WORD_BYTES)
        elif buffer in self._derived:
            start = self._derived[buffer]
        elif buffer.values is None:
            start = Place("slot", self._memory.slot_of[buffer])
        else:
            start = self._weights.place(buffer)
        width = itemsize(buffer.dtype)
        return start._replace(
            offset=start.offset + tensor.offset * width, nbytes=tensor.size * width
        )

    def _loop(self, loop: Loop | Attention) -> StepCall:
        number, plan, tensors, has_checks = self._loops.loops[loop]
        places = [*map(self._place, tensors), *[Place("status", nbytes=STATUS_BYTES)] * has_checks]
        if not isinstance(plan, GpuLoop):
            return loop_calls.native_call(self._first_loop + number, plan.items, places)
        module, number = self._loops.locate(number)
        variables = self._graph.sizes.variables
        return (loop_calls.dispatch(plan, self._first_loop + module, number, places, variables),)

    def _chain(self, chain: Chain) -> NativeCall:
        calls = [self._layer(layer, chain.between) for layer in chain.layers]
        scratch = max(self._layers[layer].info.launch["scratch_bytes"] for layer in chain.layers)
        plan, places = plan_chain(chain, calls, scratch)
        number = len(self._loops.plans) + self._chains.setdefault(plan, len(self._chains))
        return loop_calls.native_call(self._first_loop + number, plan.items, places)

    def _layer(self, layer: Layer, cached: Collection[GraphBuffer] = ()) -> NativeCall:
        """Call a layer on a CPU. The `cached` buffers lie in a thread's scratch memory."""
        code = self._layers[layer]
        packed_bytes = code.info.launch["workspaces"].get(PACKED)
        if is_packed := bool(packed_bytes) and layer.has_constant_weights:
            self._packed[layer] = self._at_load(packed_bytes)
        return self._placed(layer, code, cached).native_call(is_packed)

    def _placed(
        self, layer: Layer, code: LayerCode, cached: Collection[GraphBuffer] = ()
    ) -> PlacedLayer:
        packed = self._packed.get(layer)
        tensors = [
            None if (packed and number == 1) or tensor.buffer in cached else self._place(tensor)
            for number, tensor in enumerate((*layer.operands, layer.out))
        ]
        workspaces = {
            name: packed
            if packed and name == PACKED
            else Place("slot", self._memory.slot_of[layer, name])
            for name in workspace_sizes(code.info, layer.extents)
        }
        return PlacedLayer(code.info, code.module, layer.extents, tensors, workspaces)


def _overwritable(step: Step) -> list[GraphBuffer]:
    """List the buffers of which a step reads each element just before it writes that position."""
    if isinstance(step, Layer) and step.problem.epilogue.beta:
        names = [spec.name for spec in step.problem.operands]
        sources = [step.operands[names.index("residual")]]
    elif isinstance(step, Loop) and step.is_pointwise:
        sources = step.reads
    else:
        return []
    out = step.out
    return [
        source.buffer
        for source in sources
        if out.is_whole and source.is_whole and source.strides == out.strides
        if itemsize(source.buffer.dtype) == itemsize(out.buffer.dtype)
        if sum(read.buffer is source.buffer for read in step.reads) == 1
    ]
