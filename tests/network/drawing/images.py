"""Graphs whose every value is a batch of images, as in a convolutional network."""

import math

import numpy as np

from tests.network.drawing.sizes import Sized

CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 40)


class Images(Sized):
    room = 12000

    def start(self):
        self.rank = self.pick(1, 2, 2, 2, 3)
        size = [self.draw.randint(3, {1: 40, 2: 13, 3: 6}[self.rank]) for _ in range(self.rank)]
        batch, channels = self.draw.randint(1, 3), self.pick(*CHANNELS)
        self.input(["n", channels, *"abc"[: self.rank]], (batch, channels, *size))

    def steps(self):
        return [
            *[self.conv] * 6,
            *[self.unary, self.binary] * 3,
            *[self.concat, self.slice, self.pool, self.norm, self.resize] * 2,
            *(self.gate, self.transposed, self.linear, self.shuffle, self.spread, self.softmax),
            *self.sized_steps(),
            self.resize_like,
        ]

    def axis(self, shape):
        return 1 if self.chance(0.7) else super().axis(shape)

    def operand(self, *shape):
        if self.chance(0.8):
            return self.random(shape[1], *[1] * self.rank)
        return super().operand(*shape)

    def each_axis(self, *choices):
        """A choice for each spatial axis. They are mostly the same."""
        if self.chance(0.7):
            return [self.pick(*choices)] * self.rank
        return [self.pick(*choices) for _ in range(self.rank)]

    def window(self, size, kernel, dilations):
        """Attributes for a window that fits the size."""
        how = {"strides": self.each_axis(1, 1, 1, 2, 2, 3), "dilations": dilations}
        if max(dilations) == 1 and self.chance(0.15):
            return how | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        pads = [span // 2 for span in spans * 2]
        if self.chance(0.3):
            pads = [self.draw.randrange(k) for k in kernel * 2]
        for axis, (length, span) in enumerate(zip(size, spans, strict=True)):
            pads[axis] = max(pads[axis], span - length - pads[axis + self.rank])
        return how | {"pads": pads}

    def filters(self, channels, kernel):
        """The shape of a weight, and its groups."""
        groups = self.pick(1, 1, 1, channels, math.gcd(channels, 4))
        count = groups * self.pick(1, 1, 2, 3) if groups > 1 else self.pick(*CHANNELS, channels)
        return (count, channels // groups, *kernel), groups

    def conv(self, x, *shape):
        padded = self.chance(0.25) and self.pad(x, *shape, axes=list(range(2, len(shape))))
        _, channels, *size = self.arrays[x := padded or x].shape
        kernel = self.each_axis(1, 1, 3, 3, 3, 2, 5 if self.rank < 3 else 3)
        weight, groups = self.filters(channels, kernel)
        how = self.window(size, kernel, self.each_axis(1, 1, 1, 1, 2))
        if padded and min(np.subtract(size, kernel)) >= 0 and self.chance(0.7):
            how = {"strides": how["strides"]}
        operands = self.random(*weight), self.random(weight[0])
        return self.node("Conv", x, *operands[: self.pick(1, 2)], group=groups, **how)

    def transposed(self, x, _, channels, *size):
        if math.prod(size) > 60:
            return None
        kernel, strides = self.each_axis(1, 2, 3, 4), self.each_axis(2, 2, 1, 3)
        groups = self.pick(1, 1, 1, channels, math.gcd(channels, 2))
        filters = self.pick(*CHANNELS) if groups == 1 else self.pick(1, 3)
        how = {
            "strides": strides,
            "dilations": self.each_axis(1, 1, 1, 2),
            "pads": [self.pick((k - 1) // 2, 0) for k in kernel * 2],
            "output_padding": [self.pick(0, 0, stride - 1) for stride in strides],
        }
        operands = self.random(channels, filters, *kernel), self.random(groups * filters)
        return self.node("ConvTranspose", x, *operands[: self.pick(1, 2)], group=groups, **how)

    def linear(self, x, _, channels, *size):
        last = self.node("Transpose", x, perm=[0, *range(2, self.rank + 2), 1])
        if channels > 2 and self.chance(0.5):
            last = self.node("LayerNormalization", last, self.random(channels), epsilon=0.1)
        y = self.node("MatMul", last, self.random(channels, self.pick(*CHANNELS)))
        return self.node("Transpose", y, perm=[0, self.rank + 1, *range(1, self.rank + 1)])

    def gate(self, x, _, channels, *size):
        axes = self.pick([1], *[list(range(2, self.rank + 2))] * 2, [0, -1])
        reduced = self.node(self.pick("ReduceMean", "ReduceMax"), self.sibling(x), axes)
        if axes[0] == 2 and self.chance(0.5):
            reduced = self.node("Conv", reduced, self.random(channels, channels, *[1] * self.rank))
        return self.node("Mul", x, self.node("Sigmoid", reduced))

    def shuffle(self, x, _, channels, *size):
        if channels % 2:
            return None
        split = self.node("Reshape", x, [0, 2, channels // 2, -1])
        turned = self.node("Transpose", split, perm=[0, 2, 1, 3])
        return self.node("Reshape", turned, self.node("Shape", x))

    def spread(self, x, _, channels, *size):
        if self.rank == 2 and channels % 4 == 0:
            return self.node("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
        if self.rank == 2 and size[0] % 2 == size[1] % 2 == 0:
            return self.node("SpaceToDepth", x, blocksize=2)
        return self.node("Transpose", x, perm=[0, 1, *range(self.rank + 1, 1, -1)])

    def pool(self, x, _, channels, *size):
        kernel = [min(k, n) for k, n in zip(self.each_axis(2, 3, 3, 5), size, strict=True)]
        how = self.window(size, kernel, [1] * self.rank) | {"kernel_shape": kernel}
        if "auto_pad" in how:  # ONNX Runtime crops where a stride is longer than the window.
            how["strides"] = list(map(min, how["strides"], kernel))
        else:
            how["ceil_mode"] = self.pick(0, 0, 1)
        if self.chance(0.5):
            return self.node("MaxPool", x, **how)
        return self.node("AveragePool", x, count_include_pad=self.pick(0, 1), **how)

    def norm(self, x, _, channels, *size):
        gain, bias, mean, deviation = (self.random(channels) for _ in range(4))
        match self.pick("instance", "group", "slope", "local", "batch", "batch", "batch"):
            case "local" if self.rank == 2:
                return self.node("LRN", x, size=self.pick(3, 5), alpha=0.1, beta=0.75)
            case "instance":
                return self.node("InstanceNormalization", x, gain, bias, epsilon=0.1)
            case "group":
                how = {"num_groups": math.gcd(channels, self.pick(1, 2, 4)), "epsilon": 0.1}
                return self.node("GroupNormalization", x, gain, bias, **how)
            case "slope":
                return self.node("PRelu", x, gain.reshape(-1, *[1] * self.rank))
        return self.node("BatchNormalization", x, gain, bias, mean, deviation**2 + 0.5)

    def resize(self, x, _, channels, *size):
        if math.prod(size) > 60:
            return None
        mode = self.pick("nearest", "nearest", "linear")
        scales = self.each_axis(2, 2, 2, 3, 1, 1.5, 0.5 if min(size) > 1 else 4)
        placings = ["half_pixel", "pytorch_half_pixel", "asymmetric", "asymmetric"]
        placings += ["align_corners"] * (mode == "linear" and not any(s % 1 for s in scales))
        # Between two pixels, f32 may round a runtime's position to either side.
        roundings = ["round_prefer_floor", "round_prefer_ceil", "ceil"] * (not {3, 1.5} & {*scales})
        how = {
            "mode": mode,
            "coordinate_transformation_mode": self.pick(*placings),
            "nearest_mode": self.pick("floor", "floor", *roundings),
        }
        return self.node("Resize", x, "", np.float32([1, 1, *scales]), **how)

    def resize_like(self, x, *shape):
        """Resize to an earlier value's size, as the decoder of a segmenter does."""
        other = self.pick(*self.values)
        if self.is_large(x) or self.is_large(other) or self.rank > 2:
            return None
        parts = self.node("Shape", x, end=2), self.node("Shape", other, start=2)
        how = {"coordinate_transformation_mode": self.pick("half_pixel", "align_corners")}
        # Abs keeps ONNX Runtime from inferring the sizes, at which it can fail.
        sizes = self.node("Abs", self.node("Concat", *parts, axis=0))
        return self.node("Resize", x, "", "", sizes, mode="linear", **how)
