"""Graphs with the forms that quantisers write: tensors on many grids, and narrow weights."""

import numpy as np

from tests.network.drawing.images import Images
from tests.network.drawing.quantised import Quantised


class Requantised(Quantised):
    """Each tensor has a step of its own, or shares the last one's, as around a pool or a split."""

    grid = np.float32(2**-5), np.uint8(128)

    def steps(self):
        more = self.join, self.pool, self.activation, self.activation, self.gate, self.moved
        return [*super().steps(), *more, self.padded]

    def rounded(self, x):
        if self.chance(0.6):
            dtype = self.pick(np.uint8, np.uint8, np.int8)
            self.grid = np.float32(2.0 ** -self.pick(4, 5, 6)), dtype(self.pick(0, 3, 100, 127))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *self.grid), *self.grid)

    def filters(self, channels, kernel):
        """Half of the layers are depthwise, and the others often give the channels for that."""
        if channels >= 16 and self.chance(0.5):
            return (channels, 1, *kernel), channels
        if channels <= 24 and self.chance(0.5):
            return (self.pick(16, 32, 40, 72), channels, *kernel), 1
        return super().filters(channels, kernel)

    def weight(self, shape, axis):
        if self.chance(0.5):
            return super().weight(shape, axis)
        limit, terms = self.pick(64, 7, 1), int(np.prod(shape)) // shape[axis]
        integers = self.numbers.integers(-limit, limit, shape, np.int8, endpoint=True)
        scale = np.float32(2.0 ** -(limit.bit_length() + terms.bit_length() // 2))
        return self.node("DequantizeLinear", integers, scale)

    def pool(self, x, *shape):
        y = super().pool(x, *shape)
        return self.rounded(y) if self.chance(0.7) else y

    def activation(self, x, *_):
        y = self.rounded(self.node(self.pick("Sigmoid", "Tanh", "Softplus", "Relu", "Neg"), x))
        return self.rounded(self.node(self.pick("Mul", "Sub"), x, y)) if self.chance(0.5) else y

    def moved(self, x, *shape):
        y = self.pick(self.shuffle, self.spread)(x, *shape)
        return y and (self.rounded(y) if self.chance(0.7) else y)

    def padded(self, x, _, channels, *size):
        """A layer after a `Pad`, as models from TensorFlow have."""
        mode = self.pick("constant", "constant", "edge", *["reflect"] * (min(size) > 2))
        pads, axes = [*self.each_axis(0, 1, 2), *self.each_axis(0, 1)], [*range(2, self.rank + 2)]
        fill = np.float32(self.pick(0, 0, 0, 0.25))
        y = self.rounded(self.node("Pad", x, pads, fill, axes, mode=mode))
        return self.conv(y, *self.arrays[y].shape) if self.chance(0.8) else y

    def gate(self, x, *_):
        return self.rounded(self.node("Mul", x, self.rounded(self.node("GlobalMaxPool", x))))


class WideLayers(Quantised):
    """Layers side by side that may run as Winograd, and are then within one step."""

    goes_on, slack = 0, 2**-5

    def start(self):
        self.rank, channels = 2, self.pick(32, 48, 67)
        size = self.draw.randint(8, 20), self.draw.randint(8, 20)
        self.input(["n", channels, "h", "w"], (self.draw.randint(1, 2), channels, *size))
        self.values[0] = self.rounded(self.values[0])

    def steps(self):
        return [self.wide]

    def wide(self, *_):
        channels = self.arrays[x := self.values[0]].shape[1]
        weight = self.weight((self.pick(32, 40, 64), channels, 3, 3), 0)
        return self.rounded(self.node("Conv", x, weight, pads=[self.pick(0, 1)] * 4))


class NarrowWeights(Images):
    """Layers in floats, whose weights are dequantised, cast from f16, or shared between them."""

    opsets, room = (21,), 6000

    def start(self):
        self.rank, self.stored = self.pick(1, 2), {}
        size = [self.draw.randint(3, 9) for _ in range(self.rank)]
        channels = self.pick(40, 64, 72)
        self.input(["n", channels, *"ab"[: self.rank]], (self.draw.randint(1, 2), channels, *size))

    def steps(self):
        return [*[self.conv] * 3, self.transposed, self.linear, self.norm, self.unary, self.concat]

    def filters(self, channels, kernel):
        return (
            ((channels, channels, *kernel), 1)
            if self.chance(0.6)
            else super().filters(channels, kernel)
        )

    def node(self, op, *inputs, **attributes):
        if op in ("Conv", "ConvTranspose", "MatMul"):
            data, weight, *others = inputs
            if weight.shape not in self.stored or self.chance(0.3):
                self.stored[weight.shape] = self.narrowed(weight)
            inputs = data, self.stored[weight.shape], *others
        return super().node(op, *inputs, **attributes)

    def narrowed(self, weight):
        match self.pick("whole", "half", "axis", "axis", "blocks"):
            case "whole":
                return self.constant(weight)
            case "half":
                return self.node("Cast", weight.astype(np.float16), to=1)
            case "axis":
                how = {"axis": self.pick(0, 1)}
                shape = [weight.shape[how["axis"]]]
            case _:
                how = {"axis": 1, "block_size": 16}
                shape = [weight.shape[0], -(-weight.shape[1] // 16), *weight.shape[2:]]
        levels = self.pick(256, 256, 16, 4)
        integers = self.numbers.integers(0, levels, weight.shape, np.uint8)
        zero = self.numbers.integers(levels // 2 - 1, levels // 2 + 1, shape, np.uint8)
        scale = self.numbers.uniform(2, 4, shape) * weight.std() / levels
        return self.node("DequantizeLinear", integers, np.float32(scale), zero, **how)
