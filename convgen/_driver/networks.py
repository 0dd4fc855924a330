"""Compiles a network: its steps on all cores and through the cache, then one file of them all."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np

from convgen._codegen.loops.modules import LoopModules
from convgen._driver import isolation, kernels
from convgen._driver.artifacts import NetworkArtifact, kernel_artifact, network_stages
from convgen._driver.cache.build import Build, split_code
from convgen._driver.cache.key import Request
from convgen._driver.network_layers import (
    checked_blueprints,
    layer_requests,
    with_chains,
    without_tma,
)
from convgen._driver.network_tuning import Chooser, recorded_choices
from convgen._driver.rounded_layers import with_winograd
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._graph.graph import Graph, Layer, Region
from convgen._graph.passes.attend import attend
from convgen._graph.passes.place import place
from convgen._graph.printing import graph_text
from convgen._link.lowering import LayerCode, Weights, lower, packing_program
from convgen._problem import Conv
from convgen._problem.placement import AS_A_KERNEL
from convgen._program.header import WEIGHTS_MARK
from convgen._program.job import Table
from convgen._program.steps import Program
from convgen._runtime import container, starting
from convgen._runtime.arrays import address_of, aligned_bytes
from convgen._runtime.starting import open_vmfb
from convgen._support.checks import printable
from convgen._support.errors import BlueprintError, CompileError, ProblemError
from convgen._support.progress import Bar, progress
from convgen._target import Target
from convgen._target.cpu import missing_features

# Some work for a worker process. Setting the event cancels it.
Job = Callable[[Event | None], Any]


def compile_network(
    network: Network, blueprints: object, target: Target, tuned: bool, chosen: Chooser | None = None
) -> NetworkArtifact:
    """Compile a network. The tuner passes its trial as `chosen`, in place of the records."""
    chosen = chosen or (recorded_choices(network, target) if tuned else lambda _: None)
    if target.kind != "cpu":
        _check_for_gpu(network._graph)
    on_cpu, blueprints = target.kind == "cpu", checked_blueprints(network, blueprints)
    graph = network._graph
    graph = with_winograd(attend(graph, blueprints), blueprints, target) if on_cpu else graph
    graphs = network._stages | {"place": place(graph, on_cpu)}
    asked = layer_requests(graphs["place"], blueprints, target, tuned, chosen)
    if target.kind == "cpu":
        graphs["chain"], asked = with_chains(graphs["place"], asked, target, chosen)
    graph = graphs.get("chain", graphs["place"])
    launched, portable = _launched_and_portable(graph, {k: v.request for k, v in asked.items()})
    names = {request: layer.name for layer, request in [*portable.items(), *launched.items()][::-1]}
    requests, loops = sorted(names, key=_effort, reverse=True), LoopModules(graph, target)
    jobs: dict[Hashable, Job] = {
        number: functools.partial(_loop_code, module, target)
        for number, module in enumerate(loops.modules)
    }
    if target.kind == "cpu":
        jobs["entry"] = lambda stop: isolation.remembered("compile_entry", target, stop=stop)
    jobs |= {request: functools.partial(_layer, names[request], request) for request in requests}
    with progress("Compiling", len(jobs) + 1) as bar, pool.interruptible():
        done = _on_all_cores(jobs, bar)
        codes = {request: LayerCode(n, done[request].info) for n, request in enumerate(requests)}
        with_tma = {layer: codes[r] for layer, r in launched.items() if r != portable[layer]}
        layers = {layer: codes[request] for layer, request in portable.items()}
        program, weights, chains = lower(graph, target, layers, loops, with_tma)
        modules = [done[request].code for request in requests]
        modules += [done[number] for number in range(len(loops.modules))]
        modules += [_loop_code(chains, target, None)] if chains else []
        vmfb = _linked(program, modules)
        _fill_weights(vmfb, program, weights, portable)
        bar.advance()
    artifacts = {
        layer.name: kernel_artifact(
            done[r],
            asked[layer].origin,
            functools.partial(_alone, r, done[r]),
            r.blueprint.preset_name,
        )
        for layer, r in launched.items()
    }
    staged = functools.partial(isolation.run, "staged_loops", [*loops.plans, *chains], target)
    texts: dict[str, Callable[[], str]] = {
        **{stage: functools.partial(graph_text, after) for stage, after in graphs.items()},
        "loops": staged,
        **network_stages(artifacts, staged, target),
        "host": functools.partial(isolation.run, "host_text", program, modules),
    }
    return NetworkArtifact(network, target, container.seal(vmfb), graph, artifacts, texts)


def _launched_and_portable(
    graph: Graph, requests: dict[Layer, Request]
) -> tuple[dict[Layer, Request], dict[Layer, Request]]:
    """Return the requests for convgen's own runtime, and for `main`. They differ only in TMA."""
    other = {r: without_tma(r) if r.target.kind == "cuda" else r for r in set(requests.values())}
    portable = {layer: other[request] for layer, request in requests.items()}
    outermost = set(graph.steps)  # A region's layers would need tensor maps for each round.
    launched = {k: r if k in outermost else portable[k] for k, r in requests.items()}
    return launched, portable


def _check_for_gpu(graph: Graph) -> None:
    """Refuse the steps after which the host would have to wait, and look at the data."""
    reasons = {}
    for step in graph.all_steps:
        if step.writes[0].buffer.variable is not None:
            reasons[step.nodes[-1]] = "the shape of its result depends on the data"
        elif isinstance(step, Region) and any(task.condition for task in step.tasks):
            reasons[step.nodes[-1]] = "it loops until a condition on the data fails"
    if reasons:
        listed = "".join(f"\n  {node}: {reason}" for node, reason in reasons.items())
        raise ProblemError(
            f"On a GPU convgen cannot compile these nodes:{listed}\nCompile for a CPU, fix the "
            "inputs that they depend on with constants=, or cut them off the model."
        )


def _effort(request: Request) -> int:
    """Rank layers by how long they take to compile, so that the short ones fill the last gaps."""
    return math.prod(request.problem.kernel) if isinstance(request.problem, Conv) else 0


def _on_all_cores(jobs: Mapping[Hashable, Job], bar: Bar) -> dict[Hashable, Any]:
    results = {}

    def keep(key: Hashable, result: Any) -> None:
        results[key] = result
        bar.advance()

    pool.spread(lambda key, stop: jobs[key](stop), jobs, None, keep)
    return results


def _layer(name: str, request: Request, stop: Event | None) -> Build:
    try:
        return kernels.cached(request, stop, is_linked=False)
    except (BlueprintError, CompileError) as error:
        raise type(error)(f"{printable(name)}: {error}") from None


def _alone(request: Request, build: Build) -> Build:
    """Link a layer as a kernel. Code for tensors with a pitch would overrun dense ones."""
    if request.placement != AS_A_KERNEL:
        request = replace(request, blueprint=build.info.blueprint, placement=AS_A_KERNEL)
    return kernels.cached(request)


def _loop_code(plans: Sequence[Any], target: Target, stop: Event | None) -> dict[str, bytes]:
    return split_code(isolation.remembered("compile_loops", plans, target, stop=stop))


def _linked(program: Program, modules: Sequence[Any]) -> memoryview:
    """Return a program's vmfb, whose weights are zeros. So the cache has it apart from them."""
    module = isolation.remembered("link_program", program, modules)
    hole = max(program.header.weights_bytes - len(WEIGHTS_MARK), 0)
    cut = module.find(WEIGHTS_MARK) + len(WEIGHTS_MARK)
    vmfb = aligned_bytes(len(module) + hole, np.zeros).data
    vmfb[:cut], vmfb[cut + hole :] = module[:cut], module[cut:]
    return vmfb


def _fill_weights(
    vmfb: memoryview, program: Program, weights: Weights, requests: Mapping[Layer, Request]
) -> None:
    """Copy the constants into the file, and have the layers' own code pack their weights there."""
    file, table = open_vmfb(vmfb, container.FORMAT_VERSION, "The network"), Table.PACK
    block = np.frombuffer(vmfb[file.weights], np.uint8)
    for offset, values in weights.arrays.items():
        block[offset:][: values.nbytes] = values.view(np.uint8)
    if not weights.packed:
        return
    if missing_features(program.header.target.features, program.header.uses_amx):
        packer = _packer(weights, requests)
        file, table = open_vmfb(packer, container.FORMAT_VERSION, "The packer"), Table.MAIN
    sources: list[Any] = [layer.operands[1].buffer.values for layer in weights.packed]
    starting.on_cpu(file, None, None).pack(
        list(map(address_of, sources)), block, len(sources), table
    )


def _packer(weights: Weights, requests: Mapping[Layer, Request]) -> memoryview:
    """Link a program that packs the weights on this CPU, for a target whose code it cannot run."""
    here = Target("cpu")
    wanted = {layer: replace(requests[layer], packer=here) for layer in weights.packed}
    jobs: dict[Hashable, Job] = {
        request: functools.partial(_layer, layer.name, request) for layer, request in wanted.items()
    }
    with progress("Compiling", len(jobs)) as bar:
        builds = _on_all_cores(jobs, bar)
    codes = {request: LayerCode(n, builds[request].info) for n, request in enumerate(jobs)}
    program = packing_program(here, weights.packed, {k: codes[r] for k, r in wanted.items()})
    return _linked(program, [builds[request].code for request in jobs])
