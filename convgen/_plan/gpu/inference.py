"""Completes a blueprint for a GPU, or refuses it and says what would work."""

from collections.abc import Sequence
from dataclasses import replace

from convgen._blueprint import Blueprint
from convgen._errors import BlueprintError
from convgen._plan.contraction import Contraction
from convgen._plan.gpu import depthwise, presets, rules
from convgen._plan.gpu.candidates import Shape, candidates
from convgen._plan.gpu.launch import Setting
from convgen._plan.gpu.matrix import Orders, orders, pad_channels
from convgen._plan.gpu.rules import Broken
from convgen._plan.gpu.splits import infer_splits, is_weight_gradient
from convgen._plan.gpu.stage import Staging
from convgen._plan.view import extent


def complete(setting: Setting, parts: Sequence[Contraction], given: Blueprint) -> Blueprint:
    """`parts` are the contractions that have something to sum, the largest first."""
    outcome = _attempt(setting, parts, given)
    if isinstance(outcome, Blueprint):
        return outcome
    blamed = [name for name in outcome.fields if getattr(given, name) is not None]
    if not blamed:
        raise BlueprintError(
            f"{given} does not fit {setting.target!r}: {outcome.rule}. Describe a larger device."
        )
    # The values that work are those that inference finds once a field is left to it.
    advice: list[str] = []
    for names in (*([name] for name in blamed), blamed, list(given._given())):
        if len(names) == 1 or not advice:
            mended = _attempt(setting, parts, replace(given, **dict.fromkeys(names)))
            if isinstance(mended, Blueprint):
                changed = [name for name in names if getattr(mended, name) != getattr(given, name)]
                advice.append(_spell(mended, changed))
    raise BlueprintError(
        f"{_spell(given, blamed)}: {outcome.rule}. "
        + (f"Use {', or '.join(advice)}." if advice else "Describe a larger device.")
    )


def _spell(blueprint: Blueprint, names: Sequence[str]) -> str:
    return " with ".join(f"{name}={getattr(blueprint, name)!r}" for name in names)


def _attempt(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Broken:
    if broken := next(rules.unsupported(given, setting.target), None):
        return broken
    suited = depthwise.is_depthwise(setting.problem) and not depthwise.staged_fields(given)
    if given.method == "depthwise" or (suited and not given.method):
        return _depthwise(setting, parts, given)
    return _implicit_gemm(setting, [pad_channels(part, setting.widest) for part in parts], given)


def _depthwise(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Broken:
    if broken := next(depthwise.broken_by(given, setting.problem), None):
        return broken
    splits = parts and is_weight_gradient(setting.problem)
    return Blueprint(
        method="depthwise",
        tile_kind="register",
        tile=given.tile or depthwise.infer_tile(setting, given.tile_size),
        split_k=given.split_k or (infer_splits(setting.problem, parts[0]) if splits else 1),
        persistent=False,
    )


def _implicit_gemm(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Broken:
    target, itemsize = setting.target, setting.itemsize
    layouts = list(dict.fromkeys(map(orders, parts))) or [Orders()]
    split_k = given.split_k or (infer_splits(setting.problem, parts[0]) if parts else 1)
    given = replace(given, split_k=split_k)
    batch, (m, n, k) = (extent(parts[0].batch), parts[0].shape) if parts else (1, (1, 1, 1))
    shape = Shape(batch * split_k, (m, n, max(k // split_k, 1)), layouts[0], itemsize)
    options = (
        [presets.fit(given, target, layouts[0], itemsize)]
        if given.preset_name
        else candidates(given, shape, target)
    )
    faults = []
    for option in options:
        stagings = (Staging.of(option, layout, itemsize) for layout in layouts)
        fault = next((each for s in stagings for each in rules.broken_by(s, target)), None)
        if fault is None:
            return option
        faults.append(fault)
    return faults[0]
