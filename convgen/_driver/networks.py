"""Compiles a network: its steps on all cores and through the cache, then one file of them all."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from convgen._codegen.loops.modules import LoopModules
from convgen._driver import isolation, kernels
from convgen._driver.artifacts import kernel_artifact
from convgen._driver.cache.build import Build, split_code
from convgen._driver.cache.key import Request
from convgen._driver.network_artifact import NetworkArtifact, network_stages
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
from convgen._link.lowering import LayerCode, Weights, lower
from convgen._problem import Conv
from convgen._problem.formula import largest
from convgen._problem.placement import AS_A_KERNEL
from convgen._program.header import WEIGHTS_MARK
from convgen._program.steps import Compiled
from convgen._runtime import container
from convgen._runtime.arrays import aligned_bytes
from convgen._runtime.artifact import Artifact
from convgen._support.checks import printable
from convgen._support.errors import BlueprintError, CompileError, ProblemError
from convgen._support.progress import Bar, progress
from convgen._target import Target

# Some work for a worker process. Setting the event cancels it.
Job = Callable[[Event | None], Any]


class _ForTarget(NamedTuple):
    """A network that is compiled for one target, and not yet linked."""

    compiled: Compiled
    graph: Graph
    layers: dict[str, Artifact]
    texts: dict[str, Callable[[], str]]


def compile_network(
    network: Network,
    blueprints: object,
    targets: Sequence[Target],
    tuned: bool,
    chosen: Chooser | None = None,
) -> NetworkArtifact:
    """Compile a network, for one target or for some CPUs with the best first.

    The tuner passes its trial as `chosen`, in place of the records.
    """
    weights = Weights()
    with pool.interruptible():
        builds = [_for_target(network, blueprints, t, tuned, chosen, weights) for t in targets]
        variants = [_with_weights(build.compiled, weights.end) for build in builds]
        vmfb = _linked(variants, weights)
    _, graph, layers, texts = builds[0]
    texts["host"] = functools.partial(isolation.run, "host_text", variants)
    return NetworkArtifact(network, variants, container.seal(vmfb), graph, layers, texts)


def _for_target(
    network: Network,
    blueprints: object,
    target: Target,
    tuned: bool,
    chosen: Chooser | None,
    weights: Weights,
) -> _ForTarget:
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
    with progress("Compiling", len(jobs) + 1) as bar:
        done = _on_all_cores(jobs, bar)
        codes = {request: LayerCode(n, done[request].info) for n, request in enumerate(requests)}
        with_tma = {layer: codes[r] for layer, r in launched.items() if r != portable[layer]}
        layers = {layer: codes[request] for layer, request in portable.items()}
        program, chains = lower(graph, target, layers, loops, with_tma, weights)
        modules = [done[request].code for request in requests]
        modules += [done[number] for number in range(len(loops.modules))]
        modules += [_loop_code(chains, target, None)] if chains else []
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
    }
    return _ForTarget(Compiled(program, modules), graph, artifacts, texts)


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


def _with_weights(compiled: Compiled, nbytes: int) -> Compiled:
    program = compiled.program
    header = replace(program.header, weights_bytes=nbytes)
    return compiled._replace(program=replace(program, header=header))


def _linked(variants: Sequence[Compiled], weights: Weights) -> memoryview:
    """Return the vmfb. It is linked with no weights, so that the cache has it apart from them."""
    module = isolation.remembered("link_program", variants)
    hole, start = weights.end - len(WEIGHTS_MARK), module.find(WEIGHTS_MARK)
    cut, vmfb = start + len(WEIGHTS_MARK), aligned_bytes(len(module) + hole, np.zeros)
    vmfb.data[:cut], vmfb.data[cut + hole :] = module[:cut], module[cut:]
    for buffer, span in weights.places.values():
        assert buffer.values is not None
        vmfb[start + largest(span.offset) :][: buffer.values.nbytes] = buffer.values.view(np.uint8)
    return vmfb.data
