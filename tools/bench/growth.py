"""How compiling, loading and memory grow with a network's depth, for each kind of step."""

import os
import re
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

import convgen
from tools.bench.memory import apart, peak_mebibytes
from tools.errors import ScriptError

_CHANNELS, _BLOCKS, _SIDE, _FACTOR = 32, 100, 48, 10
# The best of so many loads counts, as a virtual machine is slow to touch memory for the first time.
_LOADS = 3
# A block of each kind takes images x to images y. Each block has its own names that end in "_".
_KINDS = {
    "layer": "c_ = Conv<pads = [1, 1, 1, 1]>(x, w_) t_ = Tanh(c_) y = Add(t_, x)",
    "chain": "a_ = Conv(x, up_) d_ = Conv<group = 192, pads = [1, 1, 1, 1]>(a_, taps_)"
    " y = Conv(d_, down_)",
    "quantised": "q_ = QuantizeLinear(x, step) r_ = DequantizeLinear(q_, step)"
    " f_ = DequantizeLinear(bytes_, step) c_ = Conv(r_, f_) p_ = QuantizeLinear(c_, step)"
    " d_ = DequantizeLinear(p_, step) y = Sigmoid(d_)",
    "elementwise": "y = Atan(x)",
    "pool": "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
    "softmax": "y = Softmax(x)",
    "concatenation": "a_ = Neg(x) c_ = Concat<axis = 1>(x, a_) y = Conv(c_, halve_)",
    "gather": "y = Gather<axis = 1>(x, order)",
    "scatter": "y = ScatterElements<axis = 3>(x, corner, dot)",
    "prefix sum": "s_ = CumSum(x, last) y = Tanh(s_)",
    "sort": "y, i_ = TopK(x, side)",
    "attention": "k_ = Transpose<perm = [0, 1, 3, 2]>(x) s_ = MatMul(x, k_) p_ = Softmax(s_)"
    " y = MatMul(p_, x)",
    "region": "r_ = Reshape(x, rows) h_ = RNN<hidden_size = 32>(r_, cell_, cell_)"
    " s_ = Shape(x) y = Reshape(h_, s_)",
}


def run(options: Namespace) -> None:
    """Each figure comes from a fresh process, and each compile from an empty cache."""
    if unknown := set(options.kinds) - _KINDS.keys():
        raise ScriptError(f"{min(unknown)} is not one of {', '.join(_KINDS)}.")
    cases = [(kind, _FACTOR * _BLOCKS, _SIDE) for kind in options.kinds or _KINDS]
    cases += [] if options.kinds else [("layer", _BLOCKS, round(_SIDE * _FACTOR**0.5))]
    columns = "compile, s", "its MiB", "load, s", "call, ms", "their MiB"
    print(f"{_BLOCKS} blocks, then {_FACTOR} times the blocks, and last the pixels.")
    print(" " * 13, *(f"{column:>17}" for column in columns))
    for kind, *larger in cases:
        pairs = zip(_figures(kind, _BLOCKS, _SIDE), _figures(kind, *larger), strict=True)
        print(f"{kind:13}", *(f"{a:8.3g} {b:8.4g}" for a, b in pairs), flush=True)


def _figures(kind: str, blocks: int, side: int) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder:
        compiling = apart(_compile, folder, kind, blocks, side)
        return (*compiling, *np.min([apart(_load, folder) for _ in range(_LOADS)], 0))


def _model(kind: str, blocks: int, side: int) -> onnx.ModelProto:
    draw, c = np.random.default_rng(0), _CHANNELS
    shapes: dict[str, tuple[int, ...]] = {
        "w": (c, c, 3, 3),
        "up": (6 * c, c, 1, 1),
        "taps": (6 * c, 1, 3, 3),
    }
    shapes |= {"down": (c, 6 * c, 1, 1), "halve": (c, 2 * c, 1, 1), "cell": (1, c, c)}
    arrays = {
        "step": np.float32(0.02),
        "order": draw.permutation(c),
        "corner": np.zeros((1, 1, 1, 1), np.int64),
        "dot": np.ones((1, 1, 1, 1), np.float32),
        "last": np.int64(-1),
        "side": np.array([side]),
        "rows": np.array([side, side, c]),
    }
    lines = []
    for n in range(blocks):
        numbered = re.sub(r"\bx\b", f"x{n}", re.sub(r"_\b", f"_{n}", _KINDS[kind]))
        lines.append(re.sub(r"\by\b", f"x{n + 1}", numbered))
        for name, shape in shapes.items():
            if f" {name}_" in _KINDS[kind]:
                arrays[f"{name}_{n}"] = draw.standard_normal(shape, np.float32) / 20
        if "bytes_" in _KINDS[kind]:
            arrays[f"bytes_{n}"] = draw.integers(-60, 60, (c, c, 1, 1), np.int8)
    images = f"float[1, {c}, {side}, {side}]"
    graph = f"g ({images} x0) => ({images} x{blocks}) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}')
    for name, array in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def _compile(folder: str, kind: str, blocks: int, side: int) -> tuple[float, float]:
    os.environ["CONVGEN_CACHE_DIR"] = folder
    model, start = _model(kind, blocks, side), time.perf_counter()
    convgen.compile(convgen.Network.from_onnx(model)).save(Path(folder, "model.vmfb"))
    return time.perf_counter() - start, peak_mebibytes()


def _load(folder: str) -> tuple[float, float, float]:
    start = time.perf_counter()
    model = convgen.load(Path(folder, "model.vmfb"))
    loading, x = time.perf_counter() - start, np.ones(model.inputs[0].shape, np.float32)
    model(x)
    start = time.perf_counter()
    model(x)
    return loading, 1e3 * (time.perf_counter() - start), peak_mebibytes()
