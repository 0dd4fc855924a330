"""Completes a blueprint for a GPU, or refuses it and says what would work."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from convgen._blueprint import Blueprint
from convgen._core.contraction import Contraction
from convgen._errors import BlueprintError
from convgen._gpu import rules
from convgen._gpu.launch import Setting
from convgen._gpu.matrix import Dim, Orders
from convgen._gpu.methods.depthwise import method
from convgen._gpu.methods.implicit_gemm import presets
from convgen._gpu.methods.implicit_gemm.arrangement import arrange, staging_of
from convgen._gpu.methods.implicit_gemm.candidates import candidates
from convgen._gpu.methods.implicit_gemm.families import families, shape_of
from convgen._gpu.methods.implicit_gemm.warp_candidates import WarpCandidates
from convgen._gpu.reduction import infer_splits
from convgen._gpu.rules import Violation
from convgen._problem import Conv

# A fault that names no other field holds for every block of its family.
_FAMILY = {"algorithm", "tile_kind"}
# The blocks of a family that are tried. If so many fail, the given fields are to blame.
_PATIENCE = 12


def ranked(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint, each: int = 1
) -> Iterator[Blueprint]:
    """Complete blueprints, the best first: up to `each` for a tile kind and an algorithm.

    `parts` are the contractions that have something to sum, the largest first.
    """
    faults, found = [], False
    for outcome in _outcomes(setting, parts, given, each):
        if isinstance(outcome, Violation):
            faults.append(outcome)
        else:
            found = True
            yield outcome
    if not found:
        raise _refusal(setting, parts, given, faults)


def _refusal(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint, faults: Sequence[Violation]
) -> BlueprintError:
    # The best candidate may have failed for a choice of ours, and others for one of the caller's.
    fault = max(faults, key=lambda each: len(_blamed(each, given)))
    if not (blamed := _blamed(fault, given)):
        return BlueprintError(
            f"{given} does not fit {setting.target!r}: {fault.rule}. Use a larger device."
        )

    def mend(names: Sequence[str]) -> str | None:
        """The values that inference finds for these fields, once they are left to it."""
        outcomes = _outcomes(setting, parts, replace(given, **dict.fromkeys(names)), 1)
        if not (mended := next((each for each in outcomes if isinstance(each, Blueprint)), None)):
            return None
        return _spell(mended, [n for n in names if getattr(mended, n) != getattr(given, n)])

    singly = ", or ".join(filter(None, (mend([name]) for name in blamed)))
    advice = singly or mend(blamed) or mend(list(given._given())) or "a larger device"
    return BlueprintError(f"{_spell(given, blamed)}: {fault.rule}. Use {advice}.")


def _blamed(violation: Violation, given: Blueprint) -> list[str]:
    return [name for name in violation.fields if getattr(given, name) is not None]


def _spell(blueprint: Blueprint, names: Sequence[str]) -> str:
    return " with ".join(f"{name}={getattr(blueprint, name)!r}" for name in names)


def _outcomes(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint, each: int
) -> Iterator[Blueprint | Violation]:
    """What becomes of each candidate that is tried."""
    problem = setting.problem
    open_to_it = not given.method and not method.staged_fields(given)
    if violation := next(rules.unsupported(given, setting), None):
        yield violation
    elif method.is_depthwise(problem) and (open_to_it or given.method == "depthwise"):
        yield _depthwise(problem, setting.widest, parts, given)
    elif given.method == "depthwise":
        yield Violation(
            ("method",), "that method needs a convolution with groups = in_channels > 1"
        )
    else:
        split_k = given.split_k or (infer_splits(problem, parts[0]) if parts else 1)
        for family in families(setting, parts, replace(given, split_k=split_k)):
            yield from _within(setting, parts, family, each)


def _depthwise(
    conv: Conv, widest: int, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Violation:
    if violation := next(method.violations(given, conv), None):
        return violation
    splits = parts and conv._is_weight_gradient
    return Blueprint(
        method="depthwise",
        tile_kind="register",
        tile=given.tile or method.infer_tile(conv, widest, given.tile_size),
        split_k=given.split_k or (infer_splits(conv, parts[0]) if splits else 1),
        persistent=False,
    )


def _within(
    setting: Setting, parts: Sequence[Contraction], family: Blueprint, wanted: int
) -> Iterator[Blueprint | Violation]:
    """The first legal ring of each of the family's best blocks, and the faults on the way."""
    shape = shape_of(setting, parts, family)
    blocks: Iterable[Iterable[Blueprint]]
    if family.tile_kind != "register":
        blocks = WarpCandidates(setting, family, shape)
    elif family.preset_name:
        blocks = [[presets.fit(setting, family, shape.orders)]]
    else:
        blocks = candidates(family, shape, setting.target)
    offered = set()
    for rings in itertools.islice(filter(None, blocks), _PATIENCE):
        for option in rings:
            staging = staging_of(setting, option, shape.orders)
            if (sides := (staging.block(Dim.M), staging.block(Dim.N))) in offered:
                break
            fault = next(_faults(setting, parts, option), None)
            yield fault or option
            wanted -= not fault
            if not wanted or (fault and _FAMILY.issuperset(fault.fields)):
                return
            if not fault:
                offered.add(sides)
                break


def _faults(
    setting: Setting, parts: Sequence[Contraction], option: Blueprint
) -> Iterator[Violation]:
    if not parts:
        yield from rules.violations(staging_of(setting, option, Orders()))
    for part in parts:
        padded, staging = arrange(setting, part, option)
        yield from rules.violations(staging)
        yield from rules.unreachable(setting, padded, staging)
