"""Chooses what to compile for each layer of a network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from convgen._codegen.backends import search_space
from convgen._driver.cache.key import Request
from convgen._driver.kernels import resolve
from convgen._driver.network_tuning import Chooser, LayerChoice, gains_in_network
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
    graph: Graph, given: Mapping[str, Blueprint], target: Target, tuned: bool, chosen: Chooser
) -> dict[Layer, LayerRequest]:
    """Resolve each layer of a placed graph."""
    layers = (step for step in graph.all_steps if isinstance(step, Layer))
    return {
        layer: _request(layer, given.get(layer.name), target, tuned, chosen) for layer in layers
    }


def with_chains(
    graph: Graph, asked: Mapping[Layer, LayerRequest], target: Target, chosen: Chooser
) -> tuple[Graph, dict[Layer, LayerRequest]]:
    """Chain the layers whose blueprints are open. One thread runs a band, so none splits K.

    A layer that was tuned alone may join too, as that record says nothing of its bands.
    """
    assert target.caches
    choices = ((layer.name, chosen(layer.problem) or LayerChoice()) for layer in asked)
    rows = {name: choice.rows for name, choice in choices if choice.rows is not None}
    graph = chain(graph, target.caches[1], lambda layer: asked[layer].origin != "given", rows)
    kept = {}
    for step in graph.all_steps:
        if isinstance(step, Layer):
            kept[step] = asked[step]
        for layer in step.layers if isinstance(step, Chain) else ():
            request, origin = _request(layer, None, target, False, chosen)
            unsplit = replace(request.blueprint, split_k=1)
            kept[layer] = LayerRequest(replace(request, blueprint=unsplit), origin)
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
    layer: Layer, blueprint: Blueprint | None, target: Target, tuned: bool, chosen: Chooser
) -> LayerRequest:
    request, origin = resolve(layer.problem, blueprint, target, tuned)
    choice = origin != "given" and chosen(layer.problem)
    if choice and choice.blueprint != Blueprint():
        request, origin = replace(request, blueprint=choice.blueprint), "tuned"
    elif origin == "tuned" and not gains_in_network(layer, target):
        request, origin = resolve(layer.problem, None, target, tuned=False)
    return LayerRequest(replace(request, placement=placement(layer, target.kind == "cpu")), origin)
