"""Draws PyTorch programs as text, with views, writes in place and operators that convgen lacks.

A line's arguments are drawn with little care, and the line is kept if PyTorch can run it.
"""

import contextlib
import random
import re
import warnings

import torch
import torch.nn.functional as F

_MOST_ELEMENTS, _MOST_AXES = 20_000, 5

# In a line, <a|b> is a choice. X is a recent tensor, Y any tensor, and W(...) a new weight. C is
# the count of X's channels, and L its last extent. The other capitals are those of `_NUMBERS`.
_LAYERS = [
    "F.conv2d(X, W(N, C, K, K), <None|W(N)>, (S, S), (P, P), (S, S))",
    "F.conv2d(X, W(8, C, <1, 1|3, 3|2, 3>), <None|W(8)>, padding=<'same'|'valid'|1>)",
    "F.conv2d(X, W(C * S, 1, K, K), None, S, P, groups=C)",
    "F.conv2d(F.pad(X, <(P, P)|(P, P, P, P)|(I, I, I, I)>), W(N, C, K, K), None, S, P, S)",
    "F.conv<|_transpose>2d(X, <W(C, 2, K, K)|Y>, stride=S, padding=P, groups=<1|2|4>)",
    "F.conv_transpose2d(X, W(C, N, K, K), None, (S, S), (P, P), <0|1|(1, 0)>, 1, S)",
    "F.<conv1d|conv_transpose1d>(X, W(C, C, K), <None|W(C)>, S, P)",
    "F.<conv3d|conv_transpose3d>(X, W(C, C, S, K, S), <None|W(C)>, S, P)",
    "F.linear(X, W(8, L), <None|W(8)>)",
    "F.linear(X.movedim(1, -1), W(C, C), <None|W(C)>).movedim(-1, 1)",
    "X @ <Y|Y.mT|W(L, N)>",
    "torch.addmm(<Y|W(1)>, X, <Y|Y.T|W(L, N)><|, beta=R>)",
]
_ARITHMETIC = [
    "F.<relu|relu6|elu|selu|celu|mish|silu|gelu|hardswish|hardsigmoid|softplus|logsigmoid>(X)",
    "F.<relu|relu6|elu|silu|hardswish|leaky_relu|hardtanh>(X, inplace=True)",
    "X.<abs|neg|sin|cos|erf|erfc|tanh|sigmoid|square|clone|detach|contiguous>()",
    "(X.abs() + 1).<log|log1p|sqrt|rsqrt|reciprocal>()",
    "X.tanh().<exp|expm1>()",
    "(X.abs() + 1) ** <0|1|2|3|-1|-2|0.5|-0.5|1.5|True>",
    "F.<leaky_relu|elu|celu|softplus>(X, R)",
    "F.<hardtanh|threshold|softplus>(X, R, R)",
    "F.prelu(X, W(<1|C>))",
    "F.glu(X, A)",
    *["X <+|-|*> <Y|Y|Y|R|I|W(C, 1, 1)|W(L)|W()|X.shape[A]>"] * 4,
    "<R|I|W(L)> <-|*> X",
    "<X|R> / <(Y.abs() + 1)|R|X.shape[A]>",
    "torch.<add|sub|rsub>(X, <Y|R>, alpha=<R|I>)",
    "torch.<maximum|minimum>(X, <Y|W(L)|W()>)",
    "X.clamp(<R, R|None, R|R|Y|None, Y|W(L), Y>)",
    "torch.where(<X|Y> COMPARE <R|0|W(L)>, <X|Y|R>, <X|Y|R>)",
    "X.masked_fill(Y COMPARE R, <R|I>)",
    "X <+|*> (Y COMPARE R)<|.float()|.to(torch.uint8)>",
    "X.<sum|mean|amax|amin>(<A|(A, A)|(A, A, A)|()>, <True|False>)",
    "X.<sum|mean|norm|max>()",
    "X.<softmax|log_softmax|var|std|logsumexp|cumsum|flip>(A)",
    "F.normalize(X, dim=A)",
    "F.batch_norm(X, W(C), W(C).abs() + 0.5, <None|W(C)>, <None|W(C)>)",
    "F.group_norm(X, <1|2|C>, <None|W(C)>, <None|W(C)>, 0.1)",
    "F.instance_norm(X, weight=<None|W(C)>, bias=<None|W(C)>, eps=0.1)",
    "F.<layer_norm|rms_norm>(X, <[L], W(L)|[L]|X.shape[-2:]|X.shape[1:]>, eps=0.1)",
]
_MOVEMENT = [
    "X[SLICE, SLICE]",
    "X[..., SLICE, SLICE]",
    "X.<select(A, I)|narrow(A, I, S)|unbind(A)[I]|chunk(K, A)[I]|split(K, A)[I]>",
    "X.<transpose|movedim|flatten>(A, A)",
    "X.<squeeze()|squeeze(A)|unsqueeze(A)|t()|mT|reshape(-1, L)|unflatten(A, (<2, -1|-1, 2>))>",
    "X.<expand_as(Y)|reshape_as(Y)|unsqueeze(-1).expand(*X.shape, S)|repeat_interleave(S, A)>",
    "X.<roll(I, A)|unfold(A, S, S)|diagonal(0, A, A)|tile(S, S)>",
    "X.contiguous(memory_format=torch.channels_last)",
    "torch.<cat|stack>([X, <Y|X|Y, X>], A)",
    "F.pad(X, <(I, I)|(I, I, I, I)|(P, P, P, P, P, P)>, value=<0|0|R>)",
    "F.pad(X, <(P, P)|(P, P, P, P)|(I, I, I, I)>, <'reflect'|'replicate'|'circular'>)",
    "F.<pixel_shuffle|pixel_unshuffle|channel_shuffle>(X, S)",
    "F.max_pool<1|2|2|3>d(X, K, <None|S|K>, P, S, ceil_mode=<True|False>)",
    "F.max_pool2d(X, (K, K), (S, K), (P, P), (S, S), ceil_mode=<True|False>)",
    "F.avg_pool<1|2|2|3>d(X, K, <S|K>, P, <True|False>, <True|False>)",
    "F.adaptive_<avg|avg|max>_pool2d(X, <1|K|(None, S)>)",
    "F.interpolate(X, <size=N|size=Y.shape[2:]|scale_factor=SCALE>, mode=MODE)",
    "F.interpolate(X, <size=(N, N)|scale_factor=(SCALE, SCALE)>, mode=MODE)",
]
_WRITES = [
    "X.<add_|mul_|sub_|copy_>(<Y.clone()|R|W(L)>)",
    "X[SLICE, SLICE].<zero_()|neg_()|fill_(R)|clamp_(R)|add_(1)>",
]
_NUMBERS = {
    "A": [0, 1, 1, 2, 3, -1, -1, -2, -3],
    "I": [-3, -2, -1, 0, 0, 1, 1, 2, 3],
    "K": [1, 2, 3, 3, 4, 5],
    "N": [1, 3, 4, 8, 8, 12, 17],
    "P": [0, 0, 1, 1, 2],
    "R": [-1.5, -0.25, 0.1, 0.5, 1.0, 2.0],
    "S": [1, 1, 2, 2, 3],
    "COMPARE": ["<", ">", "<=", ">="],
    "SCALE": [0.5, 0.75, 1.0, 1.0625, 1.1, 1.5, 2, 2.0, 3.0],
    "SLICE": [":", ":", "1:", ":-1", "::2", "1::3", "-3:", "-9:-1:2", ":4", "2:100"],
    "MODE": [
        *("'nearest'", "'nearest'", "'nearest-exact'", "'bicubic'", "'linear'", "'trilinear'"),
        *("'bilinear'", "'bilinear'", "'bilinear', align_corners=True"),
    ],
}
INFERENCE = [_LAYERS] * 3 + [_ARITHMETIC] * 4 + [_MOVEMENT] * 4 + [_WRITES]
# Here only the layers are convgen's. The rest gives their operands and gradients odd strides.
TRAINING = [_LAYERS] * 4 + [_ARITHMETIC] * 1 + [_MOVEMENT] * 3 + [_WRITES]
# PyTorch's own tracing loses a write through a view whose elements share memory.
_WRITE, _OVERLAP = re.compile(r"_\(|inplace"), re.compile("expand|unfold")


class Program:
    """A function of x and of the weights w, which is `text`. Odd seeds have dynamic axes."""

    def __init__(self, seed, families):
        self._random = draw = random.Random(seed)
        self._numbers = torch.Generator().manual_seed(seed)
        self._shape = [draw.randint(1, 3), draw.choice([1, 3, 4, 8, 12])]
        self._shape += [draw.randint(4, 12) for _ in range(draw.choice([1, 2, 2, 2, 2, 2, 3]))]
        self._order = draw.choice([[0, *range(2, len(self._shape)), 1], range(len(self._shape))])
        self.dynamic = [
            a for a in range(len(self._shape)) if a != 1 and seed % 2 * draw.randrange(4)
        ]
        self.weights, self._lines = [], []
        self._values = {"x": self.input(0)}
        self._add([_LAYERS])
        for _ in range(draw.randint(2, 12)):
            self._add(families)
        *earlier, last = self._values
        outputs = [last, *draw.sample(earlier, draw.randint(0, 3))]
        self.text = "\n    ".join(["def f(x, w):", *self._lines, f"return [{', '.join(outputs)}]"])

    def input(self, grown):
        shape = [max(n + grown * (a in self.dynamic), 1) for a, n in enumerate(self._shape)]
        x = torch.empty_permuted(shape, list(self._order))
        return x.copy_(torch.randn(shape, generator=self._numbers))

    def function(self):
        exec(self.text, scope := {"torch": torch, "F": F})
        return scope["f"]

    def _add(self, families):
        while True:
            family = self._random.choice(families)
            text, count = self._spelled(self._random.choice(family)), len(self.weights)
            if _WRITE.search(text) and any(map(_OVERLAP.search, self._lines)):
                continue
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                text = re.sub(r"W\((.*?)\)", self._weight, text)
                y = eval(text, {"torch": torch, "F": F, "w": self.weights, **self._values})
                if 0 < y.numel() <= _MOST_ELEMENTS and y.dim() <= _MOST_AXES and y.isfinite().all():
                    self._values[name := f"v{len(self._values)}"] = y
                    self._lines.append(f"{name} = {text}")
                    return
            del self.weights[count:]

    def _spelled(self, line):
        draw, names = self._random, list(self._values)
        while (made := re.sub(r"<([^<>]*)>", lambda m: draw.choice(m[1].split("|")), line)) != line:
            line = made
        x = draw.choice([names[-1]] * 2 * len(names) + names)
        shape = (1, 1, *self._values[x].shape)
        known = {"X": [x], "Y": names, "C": shape[3:4] or [1], "L": shape[-1:], **_NUMBERS}
        return re.sub(r"\b[A-Z]+\b", lambda m: str(draw.choice(known.get(m[0], [m[0]]))), line)

    def _weight(self, match):
        numbers = torch.randn(eval(f"[{match[1]}]"), generator=self._numbers)
        scale = numbers[0].numel() ** -0.5 if numbers.dim() else 1
        self.weights.append(torch.nn.Parameter(numbers * scale))
        return f"w[{len(self.weights) - 1}]"
