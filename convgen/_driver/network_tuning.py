"""Decides whether a tuning record, which timed a layer alone, holds for it within a network."""

from convgen._codegen.cpu.planner import plan
from convgen._driver.cache import records
from convgen._graph.graph import Layer
from convgen._problem.blueprint import Blueprint
from convgen._target import Target

# The rate at which a layer reads weights that the other layers have pushed out of the caches.
_COLD_BYTES_PER_SECOND = 1e10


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
