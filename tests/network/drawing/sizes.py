"""Steps that compute with the length of an axis, as a model that takes any size does."""

import numpy as np

from tests.network.drawing.graph import Graph


class Sized(Graph):
    def sized_steps(self):
        return [self.pad_by_length, self.crop_by_length, self.add_positions]

    def length(self, x):
        """An axis, its length in the typical call, and the value that holds it in any call."""
        shape = self.arrays[x].shape
        axis = self.draw.randrange(len(shape))
        return axis, shape[axis], self.node("Shape", x, start=axis, end=axis + 1)

    def pad_by_length(self, x, *_):
        """Pad to a multiple, or to a fixed length."""
        if self.is_large(x):
            return None
        axis, typical, length = self.length(x)
        if self.chance(0.7):
            total = self.node("Mod", self.node("Neg", length), [self.pick(2, 3, 4, 8)])
        else:
            total = self.node("Sub", [typical + self.pick(0, 2, 5)], length)
        before = self.node("Div", total, [2]) if self.chance(0.4) else self.constant([0])
        pads = self.node("Concat", before, self.node("Sub", total, before), axis=0)
        repeating = ["reflect", "wrap"] * (typical > 8)
        return self.node("Pad", x, pads, "", [axis], mode=self.pick("constant", "edge", *repeating))

    def crop_by_length(self, x, *_):
        axis, typical, length = self.length(x)
        step = min(self.pick(2, 3, 4), typical)
        rest, half = self.node("Mod", length, [step]), self.node("Div", length, [2])
        margin = self.node("Div", self.node("Sub", length, [step]), [2])
        start, end = self.pick(
            ([0], self.node("Sub", length, rest)),
            (rest, length),
            ([0], self.node("Add", rest, [1])),
            (half, length),
            (margin, self.node("Add", margin, [step])),
            (margin, self.node("Sub", length, margin)),
        )
        return self.node("Slice", x, start, end, [axis])

    def add_positions(self, x, *shape):
        """Add the first rows of a table, or each position over the length."""
        axis, typical, length = self.length(x)
        if self.chance(0.5):
            positions = self.node("Slice", self.random(typical + 4), [0], length)
        else:
            count = self.node("Squeeze", length)
            places = self.node("Range", np.int64(0), count, np.int64(1))
            positions = self.node("Div", *(self.node("Cast", n, to=1) for n in (places, count)))
        along = self.node("Reshape", positions, [-1, *[1] * (len(shape) - axis - 1)])
        return self.node("Add", x, along)
