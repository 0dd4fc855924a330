"""Graphs of pointwise and depthwise layers that outgrow a small L2, so that chains form."""

from tests.network.drawing.images import Images
from tests.network.drawing.quantised import Quantised


class Blocks(Images):
    opsets, room, goes_on = (21,), 60_000, 0.2
    # The channels between two layers of a block, and those between blocks.
    wide, narrow = (21, 24, 32), (3, 8, 16, 20)

    def start(self):
        self.rank, channels = 2, self.pick(*self.narrow)
        size = self.pick(18, 24, 32, 33, 40), self.pick(25, 31, 48, 50, 57, 64)
        self.input(["n", channels, "h", "w"], (self.draw.randint(1, 3), channels, *size))

    def steps(self):
        return [*[self.block] * 4, self.concat]

    def block(self, x, *shape):
        for kind in self.pick("PDP", "PDP", "PD", "DP", "PP"):
            _, channels, *size = self.arrays[x].shape
            if kind == "P":
                filters = self.pick(*self.wide if channels <= 20 else [shape[1], *self.narrow])
                y = self.layer(x, (filters, channels, 1, 1))
            else:
                kernel = self.each_axis(3, 3, 5, 7, 2)
                how = self.window(size, kernel, self.each_axis(1, 1, 2))
                y = self.layer(x, (channels, 1, *kernel), group=channels, **how)
            x = self.finished(y, *self.arrays[y].shape)
        return x

    def layer(self, x, shape, **how):
        return self.node("Conv", x, self.random(*shape), self.random(shape[0]), **how)

    def finished(self, y, *shape):
        """A layer's result after its epilogue, which may read earlier values."""
        y = self.unary(y) if self.chance(0.6) else y
        same = [x for x in self.values if self.arrays[x].shape == shape]
        if same and self.chance(0.3):
            mean = self.node("GlobalAveragePool", self.pick(*same))
            y = self.node("Mul", y, self.node("Sigmoid", mean))
        return self.node("Add", y, self.pick(*same)) if same and self.chance(0.6) else y


class QuantisedBlocks(Blocks, Quantised):
    # A depthwise layer joins a chain only with no zero points.
    wide, zero_points = (48, 64, 72), 0.1

    def start(self):
        super().start()
        self.values[0] = self.rounded(self.values[0])

    def steps(self):
        return [self.block]

    def layer(self, x, shape, **how):
        return self.node("Conv", x, self.weight(shape, 0), **how)

    def finished(self, y, *_):
        return self.rounded(self.node("Add", y, self.sibling_or(y)) if self.chance(0.3) else y)
