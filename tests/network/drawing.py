"""Draws ONNX graphs with shared inputs, broadcasts, and outputs that are intermediates too."""

import random
import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import convgen
from tests.network.models import assert_close, random_inputs, reference, run

_UNARY = ("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "LeakyRelu", "HardSwish", "Erf", "Elu")
_CHANNELS = (1, 2, 3, 5, 8, 16, 17, 24, 40)


class Graph:
    """Each value is a batch of images. `shapes` has them at the least size that is run."""

    def __init__(self, seed):
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.rank = self.draw.choice((1, 2, 2, 2, 3))
        side = {1: 40, 2: 13, 3: 6}[self.rank]
        size = [self.draw.randint(3, side) for _ in range(self.rank)]
        self.shape = (self.draw.randint(1, 3), self.draw.choice(_CHANNELS), *size)
        self.nodes, self.weights, self.arrays = [], [], {"x": np.ones(self.shape, np.float32)}
        # Values of one lineage have the same size of image in every call.
        self.lineage = {"x": "x"}
        steps = [self.conv] * 5 + [self.unary, self.binary, self.concat] * 3
        steps += [
            self.pool,
            self.norm,
            self.resize,
            self.slice,
            self.gate,
            self.transposed,
            self.linear,
            self.shuffle,
        ]
        for _ in range(self.draw.randint(2, 10)):
            recent = list(self.lineage)[-3:]
            x = self.draw.choice([*recent, recent[-1], recent[-1]])
            y, keeps_size = self.draw.choice(steps)(x, *self.arrays[x].shape[1:])
            self.lineage[y] = self.lineage[x] if keeps_size else y
        *others, last = list(self.lineage)[1:] or ["x"]
        self.outputs = [last, *self.draw.sample(others, min(len(others), self.draw.randint(0, 2)))]

    def model(self):
        x = helper.make_tensor_value_info("x", 1, ["n", self.shape[1], *"abc"[: self.rank]])
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "drawn", [x], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])

    def node(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(
            helper.make_node(op, names, [name := f"v{len(self.nodes)}"], **attributes)
        )
        feeds = {each: self.arrays[each] for each in names if each}
        self.arrays[name] = ReferenceEvaluator(self.nodes[-1], opsets={"": 19}).run(None, feeds)[0]
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        self.arrays[self.weights[-1].name] = np.asarray(array)
        return self.weights[-1].name

    def random(self, *shape):
        return np.asarray(
            self.numbers.standard_normal(shape) / np.prod(shape[1:]) ** 0.5, np.float32
        )

    def sibling(self, x, channels=None):
        same = [name for name, own in self.lineage.items() if own == self.lineage[x]]
        return self.draw.choice([n for n in same if channels in (None, self.arrays[n].shape[1])])

    def conv(self, x, channels, *size):
        draw, groups = self.draw, self.draw.choice((1, 1, 1, channels))
        filters = channels if groups > 1 else draw.choice((*_CHANNELS, channels, channels))
        kernel, stride = draw.choice((1, 3, 3)), draw.choice((1, 1, 1, 2))
        pads = [kernel // 2] * 2 * self.rank
        if kernel > 1 and min(size) > 1 and draw.random() < 0.2:
            mode = draw.choice(("constant", "reflect", "edge", "wrap"))
            x, pads = (
                self.node("Pad", x, [0, 0, *pads[: self.rank]] * 2, mode=mode),
                [0] * len(pads),
            )
        weights = (
            self.random(filters, channels // groups, *[kernel] * self.rank),
            self.random(filters),
        )
        how = {"pads": pads, "strides": [stride] * self.rank, "group": groups}
        return self.node("Conv", x, *weights[: draw.randint(1, 2)], **how), stride == 1

    def transposed(self, x, channels, *size):
        if np.prod(size) > 60:
            return self.unary(x)
        kernel = self.draw.choice((2, 3, 4))
        w = self.random(channels, self.draw.choice(_CHANNELS), *[kernel] * self.rank)
        how = {"strides": [2] * self.rank, "pads": [(kernel - 1) // 2] * 2 * self.rank}
        return self.node("ConvTranspose", x, w, **how), False

    def linear(self, x, channels, *_):
        last = self.node("Transpose", x, perm=[0, *range(2, self.rank + 2), 1])
        if channels > 2 and self.draw.random() < 0.5:
            last = self.node("LayerNormalization", last, self.random(channels), epsilon=0.1)
        y = self.node("MatMul", last, self.random(channels, self.draw.choice(_CHANNELS)))
        return self.node("Transpose", y, perm=[0, self.rank + 1, *range(1, self.rank + 1)]), True

    def unary(self, x, *_):
        return self.node(self.draw.choice(_UNARY), x), True

    def binary(self, x, channels, *_):
        others = self.sibling(x, channels), self.random(channels, *[1] * self.rank), self.random()
        pair = self.draw.sample([x, self.draw.choice((others[0], *others))], 2)
        return self.node(self.draw.choice(("Add", "Add", "Mul", "Sub", "Max")), *pair), True

    def gate(self, x, channels, *_):
        axes = self.draw.choice(([1], list(range(2, self.rank + 2)), [0, -1]))
        reduced = self.node(
            self.draw.choice(("ReduceMean", "ReduceMax")), self.sibling(x, channels), axes
        )
        return self.node("Mul", x, self.node("Sigmoid", reduced)), True

    def concat(self, x, *_):
        parts = [x, *(self.sibling(x) for _ in range(self.draw.randint(1, 2)))]
        return self.node("Concat", *self.draw.sample(parts, len(parts)), axis=1), True

    def slice(self, x, channels, *size):
        if self.draw.random() < 0.3 and size[-1] > 2:
            return self.node(
                "Slice", x, [-2], [-(2**40)], [-1], [self.draw.choice((-1, -2))]
            ), False
        start = self.draw.randrange(channels)
        return self.node("Slice", x, [start], [self.draw.randint(start + 1, channels)], [1]), True

    def shuffle(self, x, channels, *_):
        if channels % 2:
            return self.node("Softmax", x, axis=self.draw.choice((1, -1))), True
        split = self.node("Reshape", x, [0, 2, channels // 2, -1])
        turned = self.node("Transpose", split, perm=[0, 2, 1, 3])
        return self.node("Reshape", turned, self.node("Shape", x)), True

    def pool(self, x, *_):
        stride = self.draw.choice((1, 2))
        how = {
            "kernel_shape": [3] * self.rank,
            "strides": [stride] * self.rank,
            "pads": [1] * 2 * self.rank,
        }
        if stride == 2 and self.draw.random() < 0.7:  # the evaluator's own fails at stride 1
            return self.node("MaxPool", x, **how), False
        return self.node(
            "AveragePool", x, count_include_pad=self.draw.randint(0, 1), **how
        ), stride == 1

    def norm(self, x, channels, *_):
        gain, bias, mean, deviation = (self.random(channels) for _ in range(4))
        if self.draw.random() < 0.4:
            return self.node("InstanceNormalization", x, gain, bias, epsilon=0.1), True
        return self.node("BatchNormalization", x, gain, bias, mean, deviation**2 + 0.5), True

    def resize(self, x, _, *size):
        if np.prod(size) > 60:
            return self.unary(x)
        mode, scale = self.draw.choice(("nearest", "linear")), self.draw.choice((2, 2, 3, 1.5))
        placing = self.draw.choice(
            ("half_pixel", "asymmetric", "align_corners" * (mode == "linear" and scale != 1.5))
        )
        how = {
            "mode": mode,
            "coordinate_transformation_mode": placing or "asymmetric",
            "nearest_mode": "floor",
        }
        return self.node("Resize", x, "", np.float32([1, 1, *[scale] * self.rank]), **how), False


def check(seed, target="cpu"):
    """Every third graph has a dynamic batch and size, and runs at two."""
    graph = Graph(seed)
    proto, (batch, channels, *size) = graph.model(), graph.shape
    shapes, allowed = [graph.shape], graph.shape
    if seed % 3 == 0:
        shapes.append((batch + 1, channels, *(n + 1 + axis for axis, n in enumerate(size))))
        allowed = (convgen.Dynamic(5), channels, *(convgen.Dynamic(4 * n, n) for n in size))
    network = convgen.Network.from_onnx(proto, shapes={"x": allowed})
    artifact = convgen.compile(network, target=target)
    for shape in shapes:
        inputs = random_inputs(network.inputs, shape)
        results, expected = run(artifact, inputs), reference(proto, inputs)
        results = results if isinstance(results, tuple) else (results,)
        nudged = reference(proto, [each * np.float32(1 + 2**-22) for each in inputs])
        for result, wanted, other in zip(results, expected, nudged, strict=True):
            # The norm of equal numbers is all rounding, in the reference too.
            if abs(other - wanted).max() <= abs(wanted).max() / 2:
                assert_close(result, [wanted], 1e-4)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[2:])):
        try:
            check(seed, sys.argv[1])
        except Exception as error:
            print(seed, type(error).__name__, *str(error).split()[:40], flush=True)
