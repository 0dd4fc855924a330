"""What goes into a bundle: checks, layers and a CPU's scaling, or what failed in an earlier run."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product

from convgen import Blueprint, Target
from convgen._backends import search_space
from scripts.bench.cases import PASSES, Case, Numerics, read_table, select
from scripts.errors import ScriptError
from scripts.gpu_bundle.candidates import candidates
from scripts.gpu_bundle.coverage import Item, coverage
from scripts.gpu_bundle.harness.manifest import PASSED, SKIPPED, Manifest

# NVIDIA's GPUs, with their cooperative matrices.
_COOPERATIVE = Target("vulkan", subgroup_size=32, features=["cooperative_matrix_16x16x16"])
# A run skips those that are more than its cores.
_THREADS = (1, 2, 4, 8, 16, 32, 64)


def chosen(options: Namespace, target: Target) -> list[Item]:
    """List them in the order in which they are checked and timed."""
    listed = [case for table in options.tables for case in read_table(table)]
    return [
        *checks(options.checks, target),
        *on_vulkan(options.vulkan),
        *layers(listed, options, target),
        *scaling(select(listed, PASSES[:1], options.scaling), Target(options.cpu)),
    ]


def unfinished(earlier: Manifest) -> Iterator[Item]:
    """Yield what an earlier run did not find right. A layer is timed if its first one is there."""
    for group in earlier.groups:
        left = [each for each in group.candidates if each.verdict not in (PASSED, SKIPPED)]
        if left:
            blueprints = tuple(Blueprint(**each.blueprint or {}) for each in left)
            suite = group.suite if left[0] is group.candidates[0] else None
            target = Target(**group.target) if group.target else None
            yield Item(
                group.name, group.solved, blueprints, suite, group.caller, target, group.threads
            )


def checks(patterns: list[str], target: Target) -> Iterator[Item]:
    items = list(coverage(target))
    for pattern in patterns:
        if not any(fnmatchcase(item.name, pattern) for item in items):
            kinds = dict.fromkeys(f"{item.name.partition('/')[0]}/*" for item in items)
            raise ScriptError(f"{pattern!r} matches no check. They are {', '.join(kinds)}.")
    for item in items:
        if any(fnmatchcase(item.name, pattern) for pattern in patterns):
            legal = search_space(item.problem, target).legal(item.blueprints)
            yield from [replace(item, blueprints=tuple(legal))] if legal else []


def on_vulkan(patterns: list[str]) -> Iterator[Item]:
    """Register tiles run on any device. One without NVIDIA's matrices skips the rest."""
    for item in checks(patterns, plain := Target("vulkan")):
        yield replace(item, name=f"vulkan/{item.name}", target=plain)
    for item in checks(patterns, _COOPERATIVE):
        if own := tuple(each for each in item.blueprints if each.tile_kind == "cmma"):
            yield replace(
                item, name=f"vulkan/{item.name}/cmma", blueprints=own, target=_COOPERATIVE
            )


def layers(listed: list[Case], options: Namespace, target: Target) -> Iterator[Item]:
    tf32 = options.dtype == "tf32"
    numerics = Numerics(PASSES, "f32" if tf32 else options.dtype)
    chosen = select(listed, options.passes, options.layers)
    for factor, case in product(dict.fromkeys(options.batch_factors), chosen):
        problem = numerics.applied(case.enlarged(factor).problem)
        problem = replace(problem, precision="tf32") if tf32 else problem
        suite = case.pass_name + (f"_x{factor}" if factor > 1 else "")
        blueprints = candidates(search_space(problem, target), options.candidates)
        yield Item(f"{suite}/{case.name}", problem, blueprints, suite)


def scaling(cases: list[Case], target: Target) -> Iterator[Item]:
    for case, threads in product(cases, _THREADS):
        name, suite = f"scaling/{case.name}/{threads}", f"{threads} CPU threads"
        yield Item(name, case.problem, suite=suite, target=target, threads=threads)
