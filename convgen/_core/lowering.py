"""Turns a problem into contractions. This is the only place where the passes differ."""

from collections.abc import Sequence

from convgen._core.contraction import Contraction, SlidingWindow
from convgen._core.phases import Phases, phase_combinations
from convgen._core.view import Affine, Axes, Axis, Bound, View, extent
from convgen._problem import Conv, Gemm, Problem, TensorSpec
from convgen._problem.dynamic import Dynamic, largest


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
    parts = (views.data_gradient(phases) for phases in phase_combinations(problem._windows))
    return tuple(sorted((part for part in parts if extent(part.m)), key=lambda c: -c.products))


def sized_axis(name: str, size: int | Dynamic) -> Axis:
    return Axis(name, largest(size), rate=int(isinstance(size, Dynamic)))


def broadcast_views(problem: Problem, image: Axis, channels: Axes) -> tuple[View, ...]:
    """View a vector along the channels, and each other kind that the epilogue repeats."""
    kinds = {"channel": channels, "image_channel": (image, *channels), "scalar": ()}
    return tuple(
        View.dense(kind, list(map(Bound.of, axes))) if axes else View(kind, Affine(), ())
        for kind, axes in kinds.items()
        if kind == "channel" or problem.epilogue._of_kind(kind)
    )


def _gemm(gemm: Gemm) -> Contraction:
    batch = Axis("batch", 1 if gemm.batch is None else gemm.batch)
    m, n, k = sized_axis("m", gemm.m), Axis("n", gemm.n), Axis("k", gemm.k)

    def matrix(spec: TensorSpec, row: Axis, column: Axis) -> View:
        order = (batch, column, row) if spec.column_major else (batch, row, column)
        return View.dense(spec.name, [Bound.of(axis) for axis in order])

    a, b = gemm.operands[:2]
    views = matrix(a, m, k), matrix(b, k, n), matrix(gemm.result, m, n)
    return Contraction(*views, broadcast_views(gemm, batch, (n,)), (batch,), (m,), (n,), (k,))


class _ConvViews:
    """This names a convolution's axes, and views its three tensors as functions of them."""

    def __init__(self, conv: Conv) -> None:
        self.conv = conv
        self.image, self.group = sized_axis("image", conv.batch), Axis("group", conv.groups)
        self.c = Axis("in_channel", conv.in_channels // conv.groups)
        self.k = Axis("out_channel", conv.out_channels // conv.groups)
        names = "zyx"[-len(conv.size) :]
        self.positions = tuple(map(Axis, names, conv.out_size))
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
        x, w, y = self._tensors(
            [each.input for each in along],
            [each.weight for each in along],
            [each.output for each in along],
        )
        positions, taps = tuple(a.position for a in along), tuple(a.tap for a in along)
        phases = tuple(axis for each in along for axis in each.phases)
        geometry = (1,) * len(along), tuple(each.dilation for each in along)
        sliding = SlidingWindow(
            self.image, self.group, self.k, self.c, positions, taps, phases, *geometry
        )
        m = (self.image, *positions)
        n, k = self._in_memory_order(phases, self.c), self._in_memory_order(taps, self.k)
        return Contraction(y, w, x, self._per(self.c), (self.group,), m, n, k, sliding)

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
        return (
            self._images("input", inputs, conv.size, self.c),
            self._tensor("weight", [letters[each] for each in conv._grouped_weight_order]),
            self._images("output", outputs, conv.out_size, self.k),
        )

    def _images(self, role: str, at: Sequence[Affine], size: Sequence[int], channel: Axis) -> View:
        spatial, across = list(map(Bound, at, size)), [Bound.of(self.group), Bound.of(channel)]
        inner = spatial + across if self.conv.layout == "channels_last" else across + spatial
        return self._tensor(role, [Bound.of(self.image), *inner])

    def _tensor(self, role: str, dimensions: Sequence[Bound]) -> View:
        specs = (*self.conv.operands[:2], self.conv.result)
        return View.dense(next(s.name for s in specs if s.name.endswith(role)), dimensions)

    def _per(self, channel: Axis) -> tuple[View, ...]:
        return broadcast_views(self.conv, self.image, (self.group, channel))

    def _in_memory_order(self, spatial: Axes, channel: Axis) -> Axes:
        return (*spatial, channel) if self.conv.layout == "channels_last" else (channel, *spatial)
