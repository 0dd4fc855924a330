"""Turns a problem into contractions. This is the only place where the passes differ."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from convgen._codegen.core.borders import borders_of, image_dimensions
from convgen._codegen.core.contraction import Contraction, SlidingWindow
from convgen._codegen.core.phases import Phases, phase_combinations
from convgen._codegen.core.view import Affine, Axes, Axis, Bound, View, Wrap, extent
from convgen._problem import Conv, Dynamic, Gemm, Problem, TensorSpec
from convgen._problem.dynamic import as_size


@functools.lru_cache(maxsize=8)  # every method that the planner weighs asks for them
def contractions(problem: Problem) -> tuple[Contraction, ...]:
    """Return contractions that together write each result once, the largest first.

    Only a strided data gradient has more than one, and an empty result has none. K may be 0.
    """
    if not problem.result.size:
        return ()
    if isinstance(problem, Gemm):
        return (_gemm(problem),)
    views = _ConvViews(problem)
    if problem.op != "backward_data":
        return (views.forward() if problem.op == "forward" else views.weight_gradient(),)
    windows = [window.with_padding if window.repeats else window for window in problem._windows]
    parts = (views.data_gradient(phases) for phases in phase_combinations(windows))
    return tuple(sorted((part for part in parts if extent(part.m)), key=lambda c: -c.products))


def sides(problem: Problem) -> tuple[TensorSpec, TensorSpec]:
    """Return the left and the right operand of the problem's contractions."""
    first, second = problem.operands[:2]
    return (second, first) if problem._is_weight_gradient else (first, second)


def broadcast_views(problem: Problem, image: Axis, channels: Axes) -> tuple[View, ...]:
    """View the per-channel vector, and each other kind of broadcast epilogue operand."""
    kinds = {"channel": channels, "image_channel": (image, *channels), "scalar": ()}
    return tuple(
        View.dense(kind, list(map(Bound.of, axes))) if axes else View(kind, Affine(), ())
        for kind, axes in kinds.items()
        if kind == "channel" or problem.epilogue._of_kind(kind)
    )


def at_its_pitch(problem: Problem, dense: View, channels: Axes) -> View:
    """Spread out the pixels of a dense view, if its tensor lies in a wider buffer."""
    if not (pitch := problem._pitch(dense.tensor)):
        return dense
    channel = View.dense("channel", list(map(Bound.of, channels))).offset
    return dense.repitched(channel, extent(channels), pitch)


def _gemm(gemm: Gemm) -> Contraction:
    batch, m, n, k = (Axis(name, gemm._size(name)) for name in ("batch", "m", "n", "k"))

    def matrix(spec: TensorSpec, row: Axis, column: Axis) -> View:
        order = (batch, column, row) if spec.column_major else (batch, row, column)
        return View.dense(spec.name, [Bound.of(axis) for axis in order])

    a, b = gemm.operands[:2]
    views = matrix(a, m, k), matrix(b, k, n), matrix(gemm.result, m, n)
    return Contraction(*views, broadcast_views(gemm, batch, (n,)), (batch,), (m,), (n,), (k,))


class _ConvViews:
    """A convolution's named axes, and its three tensors as views over them."""

    def __init__(self, conv: Conv) -> None:
        self.conv = conv
        self.image = Axis("image", as_size(0, conv.batch))
        self.group = Axis("group", conv.groups)
        self.c = Axis("in_channel", conv.in_channels // conv.groups)
        self.k = Axis("out_channel", conv.out_channels // conv.groups)
        names = "zyx"[-len(conv.size) :]
        self.positions = tuple(map(Axis, names, (w.live_out_size for w in conv._windows)))
        self.taps = tuple(map(Axis, (f"tap_{name}" for name in names), conv.kernel))

    def forward(self) -> Contraction:
        x, w, y = self._windowed()
        m, k = (self.image, *self.positions), self._in_memory_order(self.taps, self.c)
        return Contraction(x, w, y, self._per(self.k), (self.group,), m, (self.k,), k, self._slid())

    def weight_gradient(self) -> Contraction:
        x, w, y = self._windowed()
        n, k = self._in_memory_order(self.taps, self.c), (self.image, *self.positions)
        return Contraction(y, x, w, self._per(self.k), (self.group,), (self.k,), n, k, self._slid())

    def data_gradient(self, along: Sequence[Phases]) -> Contraction:
        pairs = list(zip(along, self.conv._windows, strict=True))
        inputs = [phase.input - w.before * w.repeats for phase, w in pairs]
        x, w, y = self._tensors(inputs, [a.weight for a in along], [a.output for a in along])
        beside = self._per(self.c)
        for border in borders_of(self.conv):
            x = replace(x, dimensions=x.dimensions + border.interior(inputs[border.axis]))
            padded = [index + w.before for index, (_, w) in zip(inputs, pairs, strict=True)]
            beside += tuple(border.stores(self.image, padded, (self.group, self.c)))
        positions, taps = tuple(a.position for a in along), tuple(a.tap for a in along)
        phases = tuple(axis for phase in along for axis in phase.phases)
        geometry = (1,) * len(along), tuple(phase.dilation for phase in along)
        sliding = SlidingWindow(
            self.image, self.group, self.k, self.c, positions, taps, phases, *geometry
        )
        m = (self.image, *positions)
        n, k = self._in_memory_order(phases, self.c), self._in_memory_order(taps, self.k)
        return Contraction(y, w, x, beside, (self.group,), m, n, k, sliding)

    def _slid(self) -> SlidingWindow:
        axes = self.image, self.group, self.c, self.k, self.positions, self.taps
        return SlidingWindow(*axes, (), self.conv.stride, self.conv.dilation)

    def _windowed(self) -> tuple[View, View, View]:
        axes = zip(self.conv._windows, self.positions, self.taps, strict=True)
        met = [y.index * w.stride + tap.index * w.dilation - w.before for w, y, tap in axes]
        return self._tensors(met, [t.index for t in self.taps], [y.index for y in self.positions])

    def _tensors(
        self, inputs: Sequence[Affine], taps: Sequence[Affine], outputs: Sequence[Affine]
    ) -> tuple[View, View, View]:
        """View the input, weight and output, or their gradients, at these spatial indices."""
        conv = self.conv
        letters = dict(zip(conv._tap_letters, map(Bound, taps, conv.kernel), strict=True))
        letters |= {"g": Bound.of(self.group), "f": Bound.of(self.k), "c": Bound.of(self.c)}
        reads, windows = conv.op != "backward_data", conv._windows
        wraps = (Wrap(w.mode, w.before) if w.repeats and reads else None for w in windows)
        return (
            self._images(
                "input", map(Bound, inputs, (w.live_size for w in windows), wraps), self.c
            ),
            self._tensor("weight", [letters[letter] for letter in conv._grouped_weight_order]),
            self._images("output", map(Bound, outputs, (w.live_out_size for w in windows)), self.k),
        )

    def _images(self, role: str, spatial: Iterable[Bound], channel: Axis) -> View:
        channels = self.group, channel
        view = self._tensor(role, image_dimensions(self.conv, self.image, list(spatial), channels))
        return at_its_pitch(self.conv, view, channels)

    def _tensor(self, role: str, dimensions: Sequence[Bound]) -> View:
        specs = (*self.conv.operands[:2], self.conv.result)
        return View.dense(next(s.name for s in specs if s.name.endswith(role)), dimensions)

    def _per(self, channel: Axis) -> tuple[View, ...]:
        return broadcast_views(self.conv, self.image, (self.group, channel))

    def _in_memory_order(self, spatial: Axes, channel: Axis) -> Axes:
        return (*spatial, channel) if self.conv.layout == "channels_last" else (channel, *spatial)


def typical_problem(problem: Problem) -> Problem:
    """Return the problem with each `Dynamic` cut down to its `typical`, where it has one."""
    allowed = (dynamic.allowed for dynamic in problem._extents)
    return problem._with_extents(
        [Dynamic(n.typical) if isinstance(n, Dynamic) and n.typical else n for n in allowed]
    )
