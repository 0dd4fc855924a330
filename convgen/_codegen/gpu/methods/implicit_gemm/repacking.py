"""Rewrites contractions to read workspaces that asynchronous copies can fetch from.

Such a copy moves 16 aligned bytes. An operand that does not lie in such vectors is repacked first:
its channels go innermost, and are padded with zeros to whole vectors. If there are few channels, as
in an image, the taps of the window's last axis join them in one row, so that little of the row is
padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convgen._codegen.core.contraction import Contraction
from convgen._codegen.core.view import Affine, Axes, Axis, Bound, View, extent, is_dynamic, size_of
from convgen._codegen.gpu.access import lanes_of
from convgen._codegen.gpu.launch import Setting
from convgen._codegen.gpu.matrix import operand_matrix, orders, pad_channels
from convgen._codegen.gpu.repack import Repacking
from convgen._problem import dtypes
from convgen._support.integers import round_up

# Taps join channels that fill fewer than `_FEW_VECTORS`, if the row then fits `_JOINED_VECTORS`.
_FEW_VECTORS, _JOINED_VECTORS = 2, 8
# Repacking pays from this many products in the problem, and this many per repacked element.
_LEAST_PRODUCTS, _LEAST_USES = 2**24, 16


@dataclass(frozen=True)
class Repacked:
    """Contractions that read the workspaces of `setting`, and the repackings that fill those."""

    setting: Setting
    parts: Sequence[Contraction]
    repackings: Sequence[Repacking] = ()

    @property
    def pays(self) -> bool:
        """Say whether repacking should beat loading single elements in the main loop."""
        products = sum(part.products for part in self.parts)
        moved = sum(spec.size for spec in self.setting.workspaces)
        return not moved or products >= max(_LEAST_PRODUCTS, _LEAST_USES * moved)


def repacked(setting: Setting, parts: Sequence[Contraction]) -> Repacked:
    """Rewrite the parts to read repacked operands, unless that is needless or would not help."""
    problem, operands = setting.problem, setting.problem.operands[:2]
    width = lanes_of(operands[0].dtype)
    is_plain = not any(dtypes.packing(s.dtype) or problem._pitch(s.name) for s in operands)
    is_plain &= dtypes.bits(operands[0].dtype) == dtypes.bits(operands[1].dtype) >= 8
    # A workspace's rows have one length in all calls.
    is_plain &= not any(is_dynamic(part.n + part.k) for part in parts if not part.sliding)
    if not is_plain or all(_is_whole(setting, pad_channels(part, width), width) for part in parts):
        return Repacked(setting, parts)
    rewritten = [_rewritten(part, width, may_join=len(parts) == 1) for part in parts]
    repackings = list({copy.target: copy for _, copies in rewritten for copy in copies}.values())
    workspaces = tuple(
        setting.workspace(
            copy.target,
            size_of(copy.rows) * round_up(extent(copy.columns), width),
            setting.specs[copy.source.tensor].dtype,
        )
        for copy in repackings
    )
    return Repacked(replace(setting, workspaces=workspaces), [p for p, _ in rewritten], repackings)


def _is_whole(setting: Setting, part: Contraction, width: int) -> bool:
    layout = orders(part)
    sides = (part.lhs, layout.lhs), (part.rhs, layout.rhs)
    return all(operand_matrix(part, v, setting.specs, order, width).whole for v, order in sides)


def _rewritten(
    part: Contraction, width: int, may_join: bool
) -> tuple[Contraction, list[Repacking]]:
    tap = _joined_tap(part, width) if may_join else None
    # The axis along which each operand's rows will lie, and the padded axis that replaces it.
    inner = [_inner_axis(part, view, width) for view in (part.lhs, part.rhs)]
    columns = {
        axis: (tap, axis) if tap and axis == part.window.data_channel else (axis,) for axis in inner
    }
    new = {axis: Axis(axis.name, round_up(extent(axes), width)) for axis, axes in columns.items()}

    def renamed(view: View) -> View:
        for axis, joined in columns.items():
            # A weight gradient, whose taps and channels are already adjacent.
            if len(joined) > 1 and view.offset[axis]:
                view = view.substitute(joined[0], Affine()).substitute(axis, new[axis].index)
                kept = (bound for bound in view.dimensions if not bound.index[new[axis]])
                view = replace(view, dimensions=(*kept, Bound(new[axis].index, extent(joined))))
            elif view.offset[axis] or Bound.of(axis) in view.dimensions:
                view = view.bounded(axis).substitute(axis, new[axis].index)
        return view

    def reordered(axes: Axes) -> Axes:
        channels = (part.window.data_channel, part.window.plain_channel) if part.sliding else ()
        kept = sorted((axis for axis in axes if axis != tap), key=channels.__contains__)
        return tuple(new.get(axis, axis) for axis in kept)

    operands, repackings = [], []
    for view, axis in zip((part.lhs, part.rhs), inner, strict=True):
        if len(columns[axis]) > 1 or not _lies_in_vectors(view, axis, width):
            view, repacking = _in_workspace(view, columns[axis], new[axis])
            repackings.append(repacking)
            for other in columns.keys() - {axis}:
                view = view.substitute(other, new[other].index)
            operands.append(view)
        else:
            operands.append(renamed(view))
    (lhs, rhs), broadcasts = operands, tuple(map(renamed, part.broadcasts))
    m, n, k = map(reordered, (part.m, part.n, part.k))
    return Contraction(lhs, rhs, renamed(part.out), broadcasts, part.batch, m, n, k), repackings


def _joined_tap(part: Contraction, width: int) -> Axis | None:
    """Return the tap axis that joins the data's channels in one row, if any does."""
    if not (window := part.sliding) or extent(window.phases) > 1:
        return None
    tap, channel = window.taps[-1], window.data_channel
    is_few = tap.extent > 1 and channel.extent < _FEW_VECTORS * width and channel.extent % width
    follows = part.out.offset[tap] == part.out.offset[channel] * channel.extent
    is_short = tap.extent * channel.extent <= _JOINED_VECTORS * width
    return tap if is_few and is_short and (follows or not part.sums_positions) else None


def _inner_axis(part: Contraction, view: View, width: int) -> Axis:
    """Choose the axis along which an operand's rows will lie.

    Its innermost axis is kept if that is suitable. Otherwise it is the summed channels, or K.
    """
    if not (window := part.sliding):
        innermost = view.dimensions[-1].index.terms[0][0]
        return part.k[0] if innermost.is_dynamic else innermost
    if view == part.data:
        return window.data_channel
    if part.sums_positions:
        return window.plain_channel
    serves = _lies_in_vectors(view, window.plain_channel, width)
    is_aligned = serves and not window.data_channel.extent % width
    return window.plain_channel if is_aligned else window.data_channel


def _lies_in_vectors(view: View, axis: Axis, width: int) -> bool:
    others = (factor for other, factor in view.offset.terms if other != axis and other.extent > 1)
    steps = (axis.size, view.offset.constant, *others)
    return view.offset[axis] == 1 and all(step % width == 0 for step in steps)


def _in_workspace(view: View, columns: Axes, row: Axis) -> tuple[View, Repacking]:
    """Plan a workspace whose rows, along the axis `row`, hold a tensor's `columns`."""
    read, kept, rows = list[Bound](), list[Bound](), list[Axis]()
    for number, bound in enumerate(view.dimensions):
        if any(bound.index[axis] for axis in columns):
            # A window's dimension becomes its positions. Its taps and its padding move into the
            # row.
            positions = [a for a, _ in bound.index.terms if a not in columns and a.extent > 1]
            read.append(bound)
            rows += positions
            kept += map(Bound.of, positions)
        else:
            rows.append(Axis(f"dimension_{number}", bound.size))
            read.append(Bound.of(rows[-1]))
            kept.append(bound)
    name = f"repacked_{view.tensor}"
    repacking = Repacking(View.dense(view.tensor, read), name, tuple(rows), columns)
    return View.dense(name, [*kept, Bound.of(row)]), repacking
