"""Compiles kernels: answers from the cache, or has a worker run the compiler."""

import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from threading import Event

from convgen._driver import cache, isolation
from convgen._driver.artifacts import kernel_artifact
from convgen._driver.cache import folder, records
from convgen._driver.cache.build import Build
from convgen._driver.cache.key import Request
from convgen._driver.workers import pool
from convgen._problem import Problem
from convgen._problem.blueprint import Blueprint
from convgen._runtime.artifact import Artifact
from convgen._support.checks import Checks
from convgen._support.errors import BlueprintError, ConvgenError, ProblemError, TargetError
from convgen._support.progress import progress
from convgen._target import Target, as_target


def compile_many(
    problems: Iterable[Problem],
    *,
    target: str | Target = "cpu",
    tuned: bool = True,
    executor: Executor | None = None,
) -> list[Artifact]:
    """Return each problem's artifact, in order. They compile on `executor`, or on all cores."""
    return compile_each(problems, None, target, tuned, executor)


def compile_each(
    problems: Iterable[Problem],
    blueprint: Blueprint | None,
    target: str | Target,
    tuned: bool,
    executor: Executor | None = None,
) -> list[Artifact]:
    target = as_target(target)  # here, so that "cpu" is the caller's and not a remote worker's
    asked = [resolve(problem, blueprint, target, tuned) for problem in listed(problems, executor)]
    wanted = {request.key: request for request, _ in asked}
    builds = {key: build for key in wanted if (build := cache.get(key)) and build.vmfb}

    def keep(request: Request, build: Build) -> None:
        if not getattr(cache.get(request.key), "vmfb", None):  # it came from another machine
            cache.put(request.key, build)
        builds[request.key] = build
        bar.advance()

    missing = [request for key, request in wanted.items() if key not in builds]
    with progress("Compiling", len(missing)) as bar:
        pool.spread(_cached_or_blamed, missing, executor, keep)
    return [
        kernel_artifact(builds[r.key], origin, preset=r.blueprint.preset_name)
        for r, origin in asked
    ]


def cached(request: Request, stop: Event | None = None, is_linked: bool = True) -> Build:
    """Return a build from the cache, or compile it. Of all who ask at once, one compiles.

    A network needs only a layer's code. A kernel also needs it linked, which may be done later.
    """
    key = request.key
    if (build := cache.get(key)) and (build.vmfb or not is_linked):
        return build
    with folder.lock(key, stop):
        if not (build := cache.get(key)):
            cache.put(key, build := isolation.build(request, stop, is_linked))
        elif is_linked and not build.vmfb:
            cache.put(key, build := isolation.run("link_kernel", build, stop=stop))
    return build


def checked(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise ProblemError(f"problem={problem!r} must be a Conv or a Gemm.")
    return problem


def listed(problems: Iterable[Problem], executor: object) -> list[Problem]:
    """Check the arguments that `compile_many` and `tune_many` share."""
    if not isinstance(problems, Iterable):
        raise ProblemError(f"problems={problems!r} must be a list of problems.")
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor={executor!r} must be a concurrent.futures.Executor. "
            "A Dask client has one: client.get_executor()."
        )
    return [checked(problem) for problem in problems]


def resolve(
    problem: Problem, blueprint: object, target: Target, tuned: bool
) -> tuple[Request, str]:
    """Return what to compile, and the origin of its blueprint."""
    checked(problem)
    if not isinstance(blueprint, Blueprint | None):
        raise BlueprintError(f"blueprint={blueprint!r} must be a Blueprint or None.")
    tuned = Checks(BlueprintError).flag("tuned", tuned)
    if blueprint and blueprint != Blueprint():
        return Request(problem, blueprint, target), "given"
    if tuned and (record := records.find(problem, target)):
        request = Request(problem, record.blueprint, target)
        if cache.get(request.key) or is_legal(request):
            return request, "tuned"
    return Request(problem, Blueprint(), target), "inferred"


def is_legal(request: Request) -> bool:
    """Say whether a tuning record can be used, and warn if not: it may be another release's."""
    from convgen._codegen.backends import (
        search_space,  # here, as a hit in the cache needs no planner
    )

    try:
        space = search_space(request.problem, request.target)
        if not space.may_replace_inferred(space.best(request.blueprint)[0]):
            raise BlueprintError("It sums in another order, which strict=True rules out.")
    except (BlueprintError, TargetError) as error:
        message = f"The tuning record of {request.problem} is not used. Tune it again. {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    return True


def _cached_or_blamed(request: Request, stop: Event | None) -> Build:
    try:
        return cached(request, stop)
    except ConvgenError as error:
        raise type(error)(f"{request.problem}: {error}") from None
