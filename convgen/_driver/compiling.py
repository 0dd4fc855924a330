"""`compile`: a kernel or a network, from the cache or from the compiler."""

from collections.abc import Mapping, Sequence

from convgen._driver import kernels
from convgen._driver.artifacts import kernel_artifact
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime.artifact import Artifact
from convgen._support.errors import TargetError
from convgen._target import Target, as_target
from convgen._target.cpu import instruction_set


def compile(
    problem: Problem | Network,
    blueprint: Blueprint | Mapping[str, Blueprint] | None = None,
    *,
    target: str | Target | Sequence[str | Target] = "cpu",
    tuned: bool = True,
) -> Artifact:
    """Generate a kernel for `problem`, or take it from the cache.

    Whatever `blueprint` leaves open is inferred. If it sets nothing, a tuning record is used.
    For a network it maps the names of some layers to their blueprints.
    With a list of CPUs as `target`, one file holds code for each, and a machine takes the best.
    """
    targets = _best_first(target) if isinstance(target, list | tuple) else [as_target(target)]  # type: ignore[arg-type]
    if isinstance(problem, Network):
        from convgen._driver.networks import compile_network  # here, as it needs the planners

        return compile_network(problem, blueprint, targets, tuned)
    (request, origin), *others = (kernels.resolve(problem, blueprint, t, tuned) for t in targets)
    with pool.interruptible():
        build, preset = kernels.cached(request), request.blueprint.preset_name
        alternatives = [kernels.cached(other, is_linked=False) for other, _ in others]
    return kernel_artifact(build, origin, preset=preset, alternatives=alternatives)


def _best_first(given: Sequence[str | Target]) -> list[Target]:
    """Order some CPUs of one architecture by their vectors' width, and then by their features."""
    targets = list(dict.fromkeys(map(as_target, given)))
    if len(targets) == 1:
        return targets
    sets = {t: instruction_set(t.features) for t in targets if t.kind == "cpu"}
    if len(sets) < len(targets) or len({isa.architecture for isa in sets.values()}) != 1:
        raise TargetError(f"target={given!r} must list CPUs of one architecture.")
    if len({target.features for target in targets}) < len(targets):
        raise TargetError(f"target={given!r} has two CPUs with the same features. Drop one.")
    return sorted(targets, key=lambda t: (sets[t].vector_bytes, len(t.features)), reverse=True)
