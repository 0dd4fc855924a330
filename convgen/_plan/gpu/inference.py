"""Completes a blueprint for a GPU, or refuses it and says what would work."""

from collections.abc import Sequence
from dataclasses import replace

from convgen._blueprint import Blueprint
from convgen._errors import BlueprintError
from convgen._plan.contraction import Contraction
from convgen._plan.gpu import depthwise_rules, presets, rules
from convgen._plan.gpu.candidates import Shape, candidates
from convgen._plan.gpu.launch import Setting
from convgen._plan.gpu.matrix import Orders, orders, pad_channels
from convgen._plan.gpu.rules import Broken
from convgen._plan.gpu.splits import infer_splits, is_weight_gradient
from convgen._plan.gpu.stage import Staging
from convgen._plan.view import extent
from convgen._problem import Conv


def complete(setting: Setting, parts: Sequence[Contraction], given: Blueprint) -> Blueprint:
    """`parts` are the contractions that have something to sum, the largest first."""
    outcome = _attempt(setting, parts, given)
    if isinstance(outcome, Blueprint):
        return outcome
    blamed = _blamed(outcome, given)
    if not blamed:
        raise BlueprintError(
            f"{given} does not fit {setting.target!r}: {outcome.rule}. Use a larger device."
        )

    def mend(names: Sequence[str]) -> str | None:
        """The values that inference finds for these fields, once they are left to it."""
        mended = _attempt(setting, parts, replace(given, **dict.fromkeys(names)))
        if isinstance(mended, Broken):
            return None
        return _spell(mended, [n for n in names if getattr(mended, n) != getattr(given, n)])

    singly = ", or ".join(filter(None, (mend([name]) for name in blamed)))
    advice = singly or mend(blamed) or mend(list(given._given())) or "a larger device"
    raise BlueprintError(f"{_spell(given, blamed)}: {outcome.rule}. Use {advice}.")


def _blamed(broken: Broken, given: Blueprint) -> list[str]:
    return [name for name in broken.fields if getattr(given, name) is not None]


def _spell(blueprint: Blueprint, names: Sequence[str]) -> str:
    return " with ".join(f"{name}={getattr(blueprint, name)!r}" for name in names)


def _attempt(
    setting: Setting, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Broken:
    if broken := next(rules.unsupported(given, setting.target), None):
        return broken
    if depthwise_rules.is_depthwise(setting.problem):
        open_to_it = not given.method and not depthwise_rules.staged_fields(given)
        if open_to_it or given.method == "depthwise":
            return _depthwise(setting.problem, setting.widest, parts, given)
    elif given.method == "depthwise":
        return Broken(("method",), "that method needs a convolution with groups = in_channels > 1")
    return _implicit_gemm(setting, [pad_channels(part, setting.widest) for part in parts], given)


def _depthwise(
    conv: Conv, widest: int, parts: Sequence[Contraction], given: Blueprint
) -> Blueprint | Broken:
    if broken := next(depthwise_rules.broken_by(given, conv), None):
        return broken
    splits = parts and is_weight_gradient(conv)
    return Blueprint(
        method="depthwise",
        tile_kind="register",
        tile=given.tile or depthwise_rules.infer_tile(conv, widest, given.tile_size),
        split_k=given.split_k or (infer_splits(conv, parts[0]) if splits else 1),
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
    # The best candidate may have failed for a choice of ours, and others for one of the caller's.
    return next((each for each in faults if _blamed(each, given)), faults[0])
