"""Chooses what to compile for each layer of a network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from convgen._codegen.backends import search_space
from convgen._driver.cache.key import Request
from convgen._driver.kernels import resolve
from convgen._driver.network_tuning import gains_in_network
from convgen._frontends.network import Network
from convgen._graph.graph import Chain, Graph, Layer
from convgen._graph.passes.chain import chain
from convgen._graph.passes.place import placement
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError
from convgen._target import Target


class LayerRequest(NamedTuple):
    """What to compile for a layer, and where its blueprint came from."""

    request: Request
    origin: str


def checked_blueprints(network: Network, blueprints: object) -> Mapping[str, Blueprint]:
    """Return the user's blueprints, which are for some layers by name."""
    if not isinstance(blueprints, Mapping | None):
        raise BlueprintError(f"blueprint={blueprints!r} must map names of layers to blueprints.")
    for name in (given := blueprints or {}).keys() - network.layers.keys():
        raise BlueprintError(f"The network has no layer {name!r}. See network.layers.")
    return given


def layer_requests(
    graph: Graph, given: Mapping[str, Blueprint], target: Target, tuned: bool
) -> dict[Layer, LayerRequest]:
    """Resolve each layer of a placed graph."""
    layers = (step for step in graph.all_steps if isinstance(step, Layer))
    return {layer: _request(layer, given.get(layer.name), target, tuned) for layer in layers}


def with_chains(
    graph: Graph, asked: Mapping[Layer, LayerRequest], target: Target
) -> tuple[Graph, dict[Layer, LayerRequest]]:
    """Chain the layers whose blueprints are open. One thread runs a band, so none splits K.

    A tuned layer may join too. Its record is of the whole layer, and says nothing of its bands.
    """
    assert target.caches
    graph = chain(graph, target.caches[1], lambda layer: asked[layer].origin != "given")
    kept = {}
    for step in graph.all_steps:
        if isinstance(step, Layer):
            kept[step] = asked[step]
        for layer in step.layers if isinstance(step, Chain) else ():
            kept[layer] = _request(layer, Blueprint(split_k=1), target, False)._replace(
                origin="inferred"
            )
    return graph, kept


def without_tma(request: Request) -> Request:
    """Return the request itself, or if it would use TMA, one for the best blueprint that does not.

    A tensor map holds an address within the arena, which only convgen's own runtime knows. So the
    function `main`, which plain IREE runs, needs other code for such a layer.
    """
    space = search_space(request.problem, request.target)
    if "tma" not in (space.best(request.blueprint)[0].algorithm or ""):
        return request
    others = (
        filled for filled in space.ranked(Blueprint()) if "tma" not in (filled.algorithm or "")
    )
    return replace(request, blueprint=next(others))


def _request(
    layer: Layer, blueprint: Blueprint | None, target: Target, tuned: bool
) -> LayerRequest:
    request, origin = resolve(layer.problem, blueprint, target, tuned)
    if origin == "tuned" and not gains_in_network(layer, target):
        request, origin = resolve(layer.problem, None, target, tuned=False)
    return LayerRequest(replace(request, placement=placement(layer, target.kind == "cpu")), origin)
