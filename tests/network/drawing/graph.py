"""What all drawn graphs share: their values, and the steps that suit a tensor of any shape."""

import contextlib
import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tests.network.drawing.opsets import TooOldError, spelled

_OPSET = 21
_UNKNOWN = (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.NotImplemented)
_UNARY = (
    *("Relu", "Relu", "Sigmoid", "Tanh", "Abs", "Neg", "LeakyRelu", "HardSwish", "Erf", "Elu"),
    *("HardSigmoid", "Softplus", "Softsign", "Selu", "Mish", "Gelu", "Sin", "Identity"),
)


def evaluate(proto, inputs):
    """ONNX Runtime's results, node by node. The reference evaluator gets some pooling wrong."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


class Graph:
    """A subclass lists its `steps`, which take a value and its shape and may return a new one."""

    # The most elements of a value that a step may still enlarge.
    room = 3000
    # The chance of one more step.
    goes_on = 0.85
    # How far any result may be from the reference, if that is more than a rounding in f32.
    slack = 0
    opsets = (*[_OPSET] * 8, 18, 17, 14, 13, 12, 11, 10, 9, 8, 7)

    def __init__(self, seed):
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.arrays, self.inputs, self.values = [], [], {}, [], []
        self.opset = self.pick(*self.opsets)
        self.start()
        while len(self.values) < len(self.inputs) + 2 or self.chance(self.goes_on):
            x = self.draw.choice([*self.values[-3:], self.values[-1], self.values[-1]])
            with contextlib.suppress(TooOldError):
                y = self.draw.choice(self.steps())(x, *self.arrays[x].shape)
                self.values += [y] if y else []
        *others, last = self.values[len(self.inputs) :]
        self.outputs = [last, *self.draw.sample(others, min(len(others), self.draw.randint(0, 2)))]

    def model(self):
        ports = [helper.make_tensor_value_info(name, 1, axes) for name, axes in self.inputs]
        return _model(self.opset, self.nodes, ports, self.outputs, self.weights)

    def input(self, axes, shape):
        """Add an input, whose `axes` have names in the place of the sizes that may vary."""
        self.inputs.append((name := f"x{len(self.inputs)}", axes))
        self.values.append(name)
        self.arrays[name] = np.ones(shape, np.float32)

    def node(self, op, *inputs, count=1, **attributes):
        """Add a node, and return one of its `count` results. What is no name is a constant."""
        rank = self.arrays[inputs[0]].ndim if isinstance(inputs[0], str) else 0
        op, inputs, attributes = spelled(self.opset, op, rank, inputs, attributes)
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"v{len(self.nodes)}_{number}" for number in range(count)]
        node = helper.make_node(op, names, results, results[0], **attributes)
        feeds = {each: self.arrays[each] for each in names if each}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ]
        try:
            arrays = evaluate(_model(self.opset, [node], ports, results), feeds)
        except _UNKNOWN as error:
            if self.opset == _OPSET:
                raise
            raise TooOldError from error
        self.nodes.append(node)
        self.arrays.update(zip(results, arrays, strict=True))
        return self.draw.choice(results)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        self.arrays[self.weights[-1].name] = np.asarray(array)
        return self.weights[-1].name

    def random(self, *shape):
        numbers = self.numbers.standard_normal(shape) / np.prod(shape[1:]) ** 0.5
        return np.asarray(numbers, np.float32)

    def chance(self, share):
        return self.draw.random() < share

    def pick(self, *choices):
        return self.draw.choice(choices)

    def is_large(self, x):
        return self.arrays[x].size > self.room

    def sibling(self, x, free=None):
        """A value with the shape of x, except along the axis `free`."""

        def others(name):
            shape = self.arrays[name].shape
            return len(shape), [n for axis, n in enumerate(shape) if axis != free]

        return self.draw.choice([each for each in self.values if others(each) == others(x)])

    def broadcast_to(self, *shape):
        """A constant that broadcasts to a shape."""
        axes = [n if self.chance(0.4) else 1 for n in shape[self.draw.randint(0, len(shape)) :]]
        return self.numbers.standard_normal(axes, np.float32)

    def unary(self, x, *_):
        if self.chance(0.15):
            low, high = np.float32(self.pick(0, -0.5)), np.float32(self.pick(6, 0.75))
            return self.node("Clip", x, *self.pick((low, high), (low,), ("", high)))
        if self.chance(0.1):
            # ONNX Runtime's sigmoid is coarse near zero, where a root would magnify its error.
            base = self.node("Add", self.node("Sigmoid", x), np.float32(0.125))
            return self.node("Pow", base, np.float32(self.pick(2, 3, 0.5)))
        return self.node(self.pick(*_UNARY), x)

    def binary(self, x, *shape):
        other = self.pick(self.sibling(x), self.sibling(x), self.random(), self.operand(*shape))
        pair = self.draw.sample([x, other], 2)
        match op := self.pick("Add", "Add", "Mul", "Mul", "Sub", "Max", "Mean", "Div", "Where"):
            case "Div":
                divisor = self.node("Add", self.node("Abs", pair[1]), np.float32(0.5))
                return self.node(op, pair[0], divisor)
            case "Where":  # The two sides meet where the choice turns, so rounding cannot matter.
                turn = self.node(self.pick("Less", "GreaterOrEqual"), *pair)
                return self.node(op, self.pick(turn, self.broadcast_to(*shape) > 0), *pair)
        return self.node(op, *pair)

    def operand(self, *shape):
        return self.broadcast_to(*shape)

    def concat(self, x, *shape):
        if self.is_large(x):
            return None
        axis = self.axis(shape)
        parts = [x, *(self.sibling(x, axis) for _ in range(self.draw.randint(1, 2)))]
        return self.node("Concat", *self.draw.sample(parts, len(parts)), axis=axis)

    def slice(self, x, *shape):
        length = shape[axis := self.axis(shape)]
        if length > 1 and self.chance(0.25):
            cut = self.draw.randrange(1, length)
            return self.node("Split", x, [cut, length - cut], axis=axis, count=2)
        first = self.draw.randrange(length)
        last, step = self.draw.randrange(first, length), self.pick(1, 1, 1, 2, 3)
        if self.chance(0.25):
            ends = [last - length], [first - 1 if first else -(2**40)]
            return self.node("Slice", x, *ends, [axis], [-step])
        return self.node("Slice", x, [first], [self.pick(last + 1, 2**40)], [axis], [step])

    def pad(self, x, *shape, axes=None):
        if self.is_large(x):
            return None
        axes = axes or [self.axis(shape)]
        mode = self.pick("constant", "constant", "reflect", "edge", "wrap")
        pads = [min(self.pick(0, 1, 1, 2), shape[axis] - 1) for axis in [*axes, *axes]]
        pads[0] = -pads[0] if mode == "constant" and self.chance(0.2) else pads[0]
        fill = self.random() if mode == "constant" and self.chance(0.3) else ""
        return self.node("Pad", x, pads, fill, axes, mode=mode)

    def softmax(self, x, *shape):
        return self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(shape))

    def axis(self, shape):
        return self.draw.randrange(len(shape))


def _model(opset, nodes, inputs, outputs, weights=()):
    outputs = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "drawn", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
