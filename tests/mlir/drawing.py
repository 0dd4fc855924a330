"""Draws linalg as others might write it, and computes what each op means with NumPy."""

import contextlib
import itertools
import random
from typing import NamedTuple

import numpy as np

import convgen
from tests.mlir.payloads import tensor
from tests.support import stock_iree
from tests.support.guards import SIDES, guarded_array, guarded_workspaces

_LENGTHS = (2, 3, 5, 8, 17, 1, 4, 6)
_BINARY = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.maximumf": np.maximum,
    "arith.minnumf": np.fmin,
}
_UNARY = {"arith.negf": np.negative, "math.absf": np.abs}
# So many payloads in a row are never refused.
_MAX_DRAWS = 200


class Value(NamedTuple):
    name: str
    array: np.ndarray

    @property
    def type(self):
        return tensor(self.array.shape)

    def __str__(self):
        return f"{self.name} : {self.type}"


class Payload:
    """A sum of products. Its operands may be rearranged first, and its result afterwards."""

    def __init__(self, draw):
        self.draw, self.numbers = draw, np.random.default_rng(draw.getrandbits(32))
        self.lines, self.arguments = ["%zero = arith.constant 0.0 : f32"], []
        self.result = self.product()
        # The greatest number on the way, to which errors are relative.
        self.scale = abs(self.result.array).max()
        while self.chance(0.6):
            steps = [self.binary] * 6 + [self.unary, self.rearranged]
            self.result = draw.choice(steps)(self.result)
            self.scale = max(self.scale, abs(self.result.array).max())
        draw.shuffle(self.arguments)

    def __str__(self):
        head = f"func.func @layer({', '.join(map(str, self.arguments))}) -> {self.result.type} {{"
        return "\n".join([head, *self.lines, f"return {self.result} }}"])

    def chance(self, share):
        return self.draw.random() < share

    def emit(self, text, array):
        """Add an op. In its text, $ stands for the type of its result."""
        value = Value(f"%v{len(self.lines)}", np.asarray(array))
        self.lines.append(f"{value.name} = {text.replace('$', value.type)}")
        return value

    def filled(self, shape, number=0.0):
        return self.emit(f"arith.constant dense<{number}> : $", np.full(shape, number))

    def generic(self, loops, inputs, start, written, body, array):
        """`inputs` pairs each value with its indices. The body turns %a0, %a1 and so on into %next."""
        values, read = zip(*inputs, strict=True)
        indices = (", ".join(each) for each in (*read, written))
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in indices)
        kinds = ", ".join('"parallel"' if each in written else '"reduction"' for each in loops)
        names, types = (", ".join(getattr(v, field) for v in values) for field in ("name", "type"))
        scalars = "".join(f"%a{number}: f32, " for number in range(len(values)))
        return self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"ins({names} : {types}) outs({start}) {{ ^bb0({scalars}%sum: f32):\n"
            f"  {body}\n  linalg.yield {'%next' if body else '%a0'} : f32 }} -> $",
            array,
        )

    def pointwise(self, inputs, body, array):
        start, loops = self.emit("tensor.empty() : $", array), _loops(array.ndim)
        return self.generic(loops, inputs, start, loops, body, array)

    def product(self):
        draw = self.draw
        out, taps = ("pqr"[: (rank := draw.randrange(4))], "uvw"[:rank])
        groups = "g" * self.chance(0.3)
        sizes = {name: draw.choice(_LENGTHS) for name in "ncf" + groups}
        sizes |= {p: draw.randint(2, 5) for p in out} | {t: draw.randint(1, 3) for t in taps}
        steps = {p: (draw.randint(1, 3), t, draw.randint(1, 2)) for p, t in zip(out, taps)}  # noqa: B905
        if is_transposed := rank and self.chance(0.2):
            steps = {p: (1, t, dilation) for p, (_, t, dilation) in steps.items()}
        image = draw.choice(["n{0}{1}{2}", "n{1}{2}{0}"])
        x, y = (list(image.format(out, groups, channel)) for channel in "cf")
        w = draw.sample("cf" + groups, len(groups) + 2)
        at = draw.randint(0, len(w))
        w[at:at] = taps
        if self.chance(0.2 if rank else 0.8):
            draw.shuffle(draw.choice((x, w, y)))

        def reach(name):
            stride, tap, dilation = steps[name]
            return (sizes[name] - 1) * stride + (sizes[tap] - 1) * dilation + draw.randint(1, 2)

        spatial = [x.index(name) for name in out]
        shape = [reach(n) if n in out else sizes[n] for n in x]
        data = (self.spread if is_transposed else self.operand)(shape, spatial)
        weight = (self.mirrored if is_transposed else self.operand)(
            [sizes[n] for n in w], [w.index(t) for t in taps if is_transposed]
        )
        dense = np.array(data.array, order="C")
        strides = dict(zip(x, dense.strides, strict=True))
        strides |= {t: strides[p] * d for p, (_, t, d) in steps.items()}
        strides |= {p: strides[p] * s for p, (s, _, _) in steps.items()}
        windows = np.lib.stride_tricks.as_strided(
            dense, [sizes[n] for n in strides], [*strides.values()]
        )
        sums = np.einsum(f"{''.join(strides)},{''.join(w)}->{''.join(y)}", windows, weight.array)
        window = ["{} * {} + {} * {}".format(n, *steps[n]) if n in out else n for n in x]
        start = self.start(sums.shape)
        body = "%term = arith.mulf %a0, %a1 : f32\n  %next = arith.addf %term, %sum : f32"
        inputs = draw.sample([(data, window), (weight, w)], 2)
        return self.generic(
            draw.sample([*sizes], len(sizes)), inputs, start, y, body, start.array + sums
        )

    def start(self, shape):
        if self.chance(0.7):
            return self.filled(shape, self.draw.choice([0.0] * 5 + [0.5]))
        value, indices, array = self.repeated(shape)
        return self.pointwise([(value, indices)], "", array)

    def operand(self, shape, likely=()):
        """An argument, or a rearrangement of one. That mostly changes the `likely` axes."""
        if self.chance(0.45 if likely else 0.85) or not shape:
            array = self.numbers.standard_normal(shape, np.float32).astype(float)
            self.arguments.append(Value(f"%argument{len(self.arguments)}", array))
            return self.arguments[-1]
        axes = [a for a in range(len(shape)) if self.chance(0.8 if a in likely else 0.1)]
        steps = [self.padded, self.cropped] * 3 + [self.reshaped, self.turned] * 2
        return self.draw.choice([*steps, self.mirrored, self.spread])(list(shape), axes)

    def padded(self, shape, axes):
        pads = np.zeros((len(shape), 2), int)
        for axis in axes:
            pads[axis, 0] = self.draw.randrange(min(shape[axis], 3))
            pads[axis, 1] = self.draw.randrange(min(shape[axis] - pads[axis, 0], 3))
        x = self.operand((shape - pads.sum(1)).tolist(), axes)
        indices = ", ".join(f"%{each}: index" for each in _loops(len(shape)))
        return self.emit(
            f"tensor.pad {x.name} low{pads[:, 0].tolist()} high{pads[:, 1].tolist()} "
            f"{{ ^bb0({indices}): tensor.yield %zero : f32 }} : {x.type} to $",
            np.pad(x.array, pads),
        )

    def cropped(self, shape, axes):
        starts, steps, spare = (
            [
                self.draw.choice(choices) if axis in axes else choices[0]
                for axis in range(len(shape))
            ]
            for choices in ((0, 1, 2), (1, 1, 1, 2), (0, 1, 2))
        )
        ends = [a + (n - 1) * step + 1 for a, n, step in zip(starts, shape, steps, strict=True)]
        x = self.operand(np.add(ends, spare).tolist(), axes)
        text = f"tensor.extract_slice {x.name}{starts} {shape} {steps} : {x.type} to $"
        return self.emit(text, x.array[tuple(map(slice, starts, ends, steps))])

    def spread(self, shape, axes):
        """Zeros with a smaller tensor among them, as a transposed convolution starts."""
        starts, steps = [0] * len(shape), [1] * len(shape)
        for axis in axes:
            starts[axis] = self.draw.randrange(min(shape[axis], 3))
            steps[axis] = self.draw.randint(1, 3)
        most = [len(range(*each)) for each in zip(starts, shape, steps, strict=True)]
        counts = [max(n - (a in axes and self.chance(0.5)), 1) for a, n in enumerate(most)]
        x, zeros = self.operand(counts), self.filled(shape)
        array, ends = zeros.array.copy(), np.add(starts, np.multiply(counts, steps))
        array[tuple(map(slice, starts, ends, steps))] = x.array
        place = f"{zeros.name}{starts} {counts} {steps}"
        return self.emit(f"tensor.insert_slice {x.name} into {place} : {x.type} into $", array)

    def mirrored(self, shape, axes):
        x, loops = self.operand(shape), _loops(len(shape))
        read = [f"{shape[a] - 1} - {each}" if a in axes else each for a, each in enumerate(loops)]
        return self.pointwise([(x, read)], "", np.flip(x.array, axes))

    def turned(self, shape, _):
        order = self.draw.sample(range(len(shape)), len(shape))
        return self.transposed(self.operand([shape[a] for a in np.argsort(order)]), order)

    def transposed(self, x, order):
        start = self.emit("tensor.empty() : $", x.array.transpose(order))
        return self.emit(
            f"linalg.transpose ins({x}) outs({start}) permutation = {order}", start.array
        )

    def reshaped(self, shape, _):
        axis = self.draw.randrange(len(shape))
        if axis + 1 < len(shape) and self.chance(0.5):
            joined = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
            return self.reshape(self.operand(joined), shape, axis)
        return self.reshape(self.operand(self.split(shape, axis)), shape, axis)

    def split(self, shape, axis):
        first = self.draw.choice([n for n in range(1, 7) if shape[axis] % n == 0])
        return [*shape[:axis], first, shape[axis] // first, *shape[axis + 1 :]]

    def reshape(self, x, shape, axis):
        """Split an axis, or join it with the next."""
        groups = [[a] for a in range(max(x.array.ndim, len(shape)))]
        groups[axis : axis + 2] = [[axis, axis + 1]]
        op, sizes = (
            ("expand", f"output_shape {shape}") if x.array.ndim < len(shape) else ("collapse", "")
        )
        text = f"tensor.{op}_shape {x.name} {groups} {sizes} : {x.type} into $"
        return self.emit(text, x.array.reshape(shape))

    def repeated(self, shape):
        """An operand that varies along some axes, its indices, and its elements in this shape."""
        last = len(shape) - 1
        wanted = self.draw.choice([[last], [last], [1], [], [0, last], [0, 1], range(last + 1)])
        axes = [axis for axis in range(last + 1) if axis in wanted]
        x = self.operand([shape[axis] for axis in axes])
        array = x.array.reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])
        return x, [f"d{axis}" for axis in axes], np.broadcast_to(array, shape)

    def binary(self, y):
        shape, loops = y.array.shape, _loops(y.array.ndim)
        if self.chance(0.7):
            other = self.repeated(shape)
        else:
            x = self.filled(shape, self.draw.choice((0.0, 0.25, -2.0))) if self.chance(0.7) else y
            other = x, loops, x.array
        op = self.draw.choice([*_BINARY, "arith.addf", "arith.addf", "arith.mulf"])
        values, read, arrays = zip(*self.draw.sample([(y, loops, y.array), other], 2), strict=True)
        inputs = list(zip(values, read, strict=True))
        return self.pointwise(inputs, f"%next = {op} %a0, %a1 : f32", _BINARY[op](*arrays))

    def unary(self, y):
        op = self.draw.choice([*_UNARY])
        return self.emit(f"{op} {y}", _UNARY[op](y.array))

    def rearranged(self, y):
        shape, rank = list(y.array.shape), y.array.ndim
        axis = self.draw.randrange(rank)
        if self.chance(0.4):
            return self.transposed(y, self.draw.sample(range(rank), rank))
        if axis + 1 < rank and self.chance(0.5):
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
            return self.reshape(y, shape, axis)
        return self.reshape(y, self.split(shape, axis), axis)


def _loops(count):
    return [f"d{number}" for number in range(count)]


def check(seed, target="cpu"):
    """Draw payloads until convgen takes one, and hold its kernel to NumPy."""
    draw = random.Random(seed)
    for payload in itertools.islice(map(Payload, itertools.repeat(draw)), _MAX_DRAWS):
        with contextlib.suppress(convgen.ProblemError):
            artifact = convgen.compile_mlir(str(payload), target=target)
            break
    else:
        raise AssertionError("Every payload was refused.")
    print(payload)
    arrays, side = [each.array.astype(np.float32) for each in payload.arguments], draw.choice(SIDES)
    with guarded_workspaces(side):
        result = artifact.load()(*(guarded_array(each, side) for each in arrays))
    (plain,) = stock_iree.run(artifact.vmfb, arrays, [np.float32])
    np.testing.assert_array_equal(plain, result, strict=True)
    assert result.shape == payload.result.array.shape
    np.testing.assert_allclose(result, payload.result.array, 0, 2e-5 * payload.scale)
