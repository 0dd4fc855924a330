"""`compile`: a kernel or a network, from the cache or from the compiler."""

from collections.abc import Mapping

from convgen._driver import kernels
from convgen._driver.artifacts import kernel_artifact
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime.artifact import Artifact
from convgen._target import Target, as_target


def compile(
    problem: Problem | Network,
    blueprint: Blueprint | Mapping[str, Blueprint] | None = None,
    *,
    target: str | Target = "cpu",
    tuned: bool = True,
) -> Artifact:
    """Generate a kernel for `problem`, or take it from the cache.

    Whatever `blueprint` leaves open is inferred. If it sets nothing, a tuning record is used.
    For a network it maps the names of some layers to their blueprints.
    """
    if isinstance(problem, Network):
        from convgen._driver.networks import compile_network  # here, as it needs the planners

        return compile_network(problem, blueprint, as_target(target), tuned)
    request, origin = kernels.resolve(problem, blueprint, as_target(target), tuned)
    with pool.interruptible():
        return kernel_artifact(
            kernels.cached(request), origin, preset=request.blueprint.preset_name
        )
