"""The tuning records that a network uses: its own, and those of layers alone that hold in it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from convgen._codegen.cpu.planner import plan
from convgen._driver.cache import records
from convgen._driver.cache.key import Request, digest
from convgen._driver.kernels import is_legal
from convgen._frontends.network import Network
from convgen._graph.graph import Layer
from convgen._problem import Problem, to_record
from convgen._problem.blueprint import Blueprint
from convgen._target import Target

# The rate at which a layer reads weights that the other layers have pushed out of the caches.
_COLD_BYTES_PER_SECOND = 1e10


class LayerChoice(NamedTuple):
    """What was found for a layer in place. `Record` describes the fields."""

    blueprint: Blueprint = Blueprint()
    rows: int | None = None


Chooser = Callable[[Problem], LayerChoice | None]


def network_key(network: Network) -> str:
    """Name a network by its layers' problems, so that new weights keep its records."""
    return digest(*map(to_record, network.layers.values()))


def recorded_choices(network: Network, target: Target) -> Chooser:
    key = network_key(network)

    @functools.cache
    def choice(problem: Problem) -> LayerChoice | None:
        record = records.find(problem, target, network=key)
        is_usable = record and is_legal(Request(problem, record.blueprint, target))
        return LayerChoice(record.blueprint, record.rows) if record and is_usable else None

    return choice


def gains_in_network(layer: Layer, target: Target) -> bool:
    """Say whether the winner's gain is more than the difference in packed weights can explain.

    Alone, a layer's weights stay in cache, which flatters a winner that packs them larger. And if
    they were packed in every timed call, which a network does once, that flatters a smaller one.
    """
    problem, record = layer.problem, records.find(layer.problem, target)
    if not record or target.kind != "cpu" or not layer.has_constant_weights:
        return True
    winner, inferred = (
        plan(problem, blueprint, target).workspaces.get("packed", 0)
        for blueprint in (record.blueprint, Blueprint())
    )
    unpacked = problem.operands[1].nbytes
    cold = max(winner, unpacked) - max(inferred, unpacked)
    spared = 0 if problem._is_timed_bound else inferred - winner
    doubt = max(cold, spared, 0) / _COLD_BYTES_PER_SECOND
    return record.inferred_seconds - record.seconds >= doubt
