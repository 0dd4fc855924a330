"""Graphs on tensors of any rank, where views, reductions and matrix products meet."""

import math

from tests.network.drawing.sizes import Sized

_LENGTHS = (1, 2, 3, 4, 6, 8, 16, 17, 33)
_MAX_RANK = 5
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare")


class Tensors(Sized):
    def start(self):
        shape = [self.pick(*_LENGTHS) for _ in range(self.draw.randint(1, 4))]
        while math.prod(shape) > self.room:
            shape[shape.index(max(shape))] //= 3
        axes = list(shape)
        axes[self.axis(shape)] = "n"
        for _ in range(self.pick(1, 1, 2, 3)):
            self.input(axes, shape)

    def steps(self):
        return [
            *[self.binary, self.transpose, self.reshape, self.matmul] * 3,
            *[self.unary, self.concat, self.slice, self.reduce] * 2,
            *(self.pad, self.softmax, self.repeat, self.gather, self.norm, self.gemm),
            *self.sized_steps(),
        ]

    def transpose(self, x, *shape):
        return self.node("Transpose", x, perm=self.draw.sample(range(len(shape)), len(shape)))

    def reshape(self, x, *shape):
        axis, sizes = self.axis(shape), list(shape)
        match self.pick("join", "split", "both", "flatten", "squeeze"):
            case "flatten":
                return self.node("Flatten", x, axis=axis)
            case "squeeze" if 1 in shape[1:]:
                return self.node("Squeeze", x, [shape.index(1, 1)])
            case "squeeze" if len(shape) < _MAX_RANK:
                return self.node("Unsqueeze", x, [axis])
            case "join":
                sizes[axis : axis + 2] = [-1]
            case how:
                joined = sizes[axis : axis + 1 + (how == "both" or len(shape) == _MAX_RANK)]
                first = math.gcd(math.prod(joined), self.pick(2, 3, 4, 6))
                sizes[axis : axis + len(joined)] = self.draw.sample([first, -1], 2)
        return self.node("Reshape", x, [0] * axis + sizes[axis:])

    def repeat(self, x, *shape):
        if self.is_large(x):
            return None
        if self.chance(0.5):
            return self.node("Tile", x, [self.pick(1, 1, 2) for _ in shape])
        return self.node("Expand", x, [self.pick(1, 3) if n == 1 else 1 for n in shape])

    def gather(self, x, *shape):
        length = shape[axis := self.axis(shape)]
        index = self.draw.randrange(-length, length)
        return self.node(
            "Gather", x, self.pick([index], index) if shape[1:] else [index], axis=axis
        )

    def reduce(self, x, *shape):
        axes = self.draw.sample(range(len(shape)), self.draw.randint(1, min(len(shape), 3)))
        keeps = len(axes) == len(shape) or self.chance(0.6)
        op = f"Reduce{self.pick(*_REDUCTIONS)}"
        y = self.node(op, self.node("Tanh", x), axes, keepdims=int(keeps))
        return self.node(self.pick("Sub", "Mul"), x, y) if keeps and self.chance(0.6) else y

    def norm(self, x, *shape):
        axis = self.axis(shape)
        operands = [self.random(*shape[axis:]) for _ in range(self.pick(1, 2))]
        return self.node("LayerNormalization", x, *operands, axis=axis, epsilon=0.1)

    def matmul(self, x, *shape):
        if self.is_large(x):
            return None
        if len(shape) == 1 or self.chance(0.5):
            batch = self.pick((), (), (), shape[-3:-2])
            return self.node("MatMul", x, self.random(*batch, shape[-1], self.pick(*_LENGTHS)))
        if self.chance(0.3):
            return self.node("MatMul", self.random(self.pick(*_LENGTHS), shape[-2]), x)
        if max(shape[-2:]) > 100:
            return None
        *batch, rows, columns = range(len(shape))
        other = self.node("Tanh", self.sibling(x))
        pair = [x, self.node("Transpose", other, perm=[*batch, columns, rows])]
        return self.node("MatMul", *self.draw.sample(pair, 2))

    def gemm(self, x, *shape):
        if len(shape) != 2 or self.is_large(x):
            return None
        how = {"transA": self.pick(0, 1), "transB": self.pick(0, 1), "beta": self.pick(1.0, -0.5)}
        (m, k), n = shape[:: 1 - 2 * how["transA"]], self.pick(*_LENGTHS)
        w = self.random(n, k) if how["transB"] else self.random(n, k).T
        return self.node("Gemm", x, w, self.broadcast_to(m, n), alpha=self.pick(1.0, 0.25), **how)
