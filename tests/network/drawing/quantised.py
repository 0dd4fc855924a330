"""Graphs of quantised layers. Their scales are powers of two, so every runtime's sums are exact."""

import math

import numpy as np

from tests.network.drawing.images import CHANNELS, Images

# Each value is a whole number of these, from -255 to 255.
_STEP = np.float32(2**-5)


class Quantised(Images):
    opsets = (21, 13)
    # The chance that a tensor may have a zero point.
    zero_points = 0.9

    def start(self):
        super().start()
        self.values[0] = self.rounded(self.values[0])

    def steps(self):
        return [*[self.conv] * 4, self.add, self.add, self.pool, self.linear, self.join]

    def rounded(self, x):
        dtype = self.pick(np.uint8, np.int8)
        zero = dtype(self.pick(0, 3, 100, np.iinfo(dtype).min) * self.chance(self.zero_points))
        x = self.node("Relu", x) if self.chance(0.3) else x
        integers = self.node("QuantizeLinear", x, _STEP, zero)
        return self.node("DequantizeLinear", integers, _STEP, zero)

    def weight(self, shape, axis):
        """A weight with one scale and zero point, or one for each index of the axis."""
        is_centred, each = not self.chance(self.zero_points), self.pick((), shape[axis : axis + 1])
        dtype = np.int8 if is_centred else self.pick(np.int8, np.int8, np.uint8)
        info, terms = np.iinfo(dtype), math.prod(shape) // shape[axis]
        integers = self.numbers.integers(info.min, info.max, shape, dtype, endpoint=True)
        zero = np.array(self.numbers.integers(-3, 3, each) + (dtype == np.uint8) * 128, dtype)
        scale = 2.0 ** -(self.numbers.integers(6, 8, each) + terms.bit_length() // 2)
        zero *= self.pick(0, not is_centred) if dtype == np.int8 else 1
        return self.node("DequantizeLinear", integers, np.float32(scale), zero, axis=axis)

    def conv(self, x, _, channels, *size):
        kernel = self.each_axis(1, 3, 3, 2) if self.rank < 3 else self.each_axis(1, 2)
        shape, groups = self.filters(channels, kernel)
        bias = [np.float32(self.numbers.integers(-40, 40, shape[0])) * _STEP] * self.pick(0, 1)
        how = self.window(size, kernel, self.each_axis(1, 1, 1, 2))
        y = self.node("Conv", x, self.weight(shape, 0), *bias, group=groups, **how)
        return self.rounded(self.node("Add", y, self.sibling_or(y)) if self.chance(0.3) else y)

    def sibling_or(self, y):
        """A value with the shape of y, or else a number."""
        same = [x for x in self.values if self.arrays[x].shape == self.arrays[y].shape]
        return self.pick(*same or [_STEP])

    def linear(self, x, _, channels, *size):
        last = self.node("Transpose", x, perm=[0, *range(2, self.rank + 2), 1])
        y = self.node(
            "MatMul", self.rounded(last), self.weight((channels, self.pick(*CHANNELS)), 1)
        )
        back = [0, self.rank + 1, *range(1, self.rank + 1)]
        return self.rounded(self.node("Transpose", self.rounded(y), perm=back))

    def add(self, x, *_):
        return self.rounded(self.node(self.pick("Add", "Add", "Mul"), x, self.sibling(x)))

    def pool(self, x, _, channels, *size):
        kernel = [min(3, n) for n in size]
        how = {"strides": self.each_axis(1, 2), "pads": [k // 2 for k in kernel * 2]}
        return self.node("MaxPool", x, kernel_shape=kernel, **how)

    def join(self, x, *shape):
        y = self.pick(self.concat, self.concat, self.slice)(x, *shape)
        return y and self.rounded(y)
