"""Linalg as other people write it, from short descriptions."""

import re

import numpy as np

from tests.support import stock_iree


def tensor(shape, element="f32"):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def function(arguments, result, body):
    """A function of f32 tensors by name. In `body`, $name stands for an argument's or result's type."""
    types = {name: tensor(shape) for name, shape in (arguments | {"result": result}).items()}
    parameters = ", ".join(f"%{name}: {types[name]}" for name in arguments)
    lines = [
        f"func.func @layer({parameters}) -> $result {{",
        "%zero = arith.constant 0.0 : f32",
        "%empty = tensor.empty() : $result",
        *body.strip().splitlines(),
        "return %result : $result }",
    ]
    return re.sub(r"\$(\w+)", lambda name: types[name[1]], "\n".join(lines))


ZEROS = "%zeros = linalg.fill ins(%zero : f32) outs(%empty : $result) -> $result"


def named(op, x, w, result, then=""):
    """One named op, with `then` as the body of an elementwise op on its sums, %y."""
    name = "%sums" if then else "%result"
    body = f"{ZEROS}\n{name} = linalg.{op} ins(%x, %w : $x, $w) outs(%zeros : $result) -> $result"
    if then:
        body += f"\n%result = linalg.map ins(%sums : $result) outs(%empty : $result) (%y: f32, %o: f32) {{\n{then}\n}}"
    return function({"x": x, "w": w}, result, body)


def generic(loops, *operands, start="%zeros"):
    """A sum of products. `operands` are the indices of %x, of %w and of the result."""
    maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in operands)
    kinds = (
        "parallel" if each in operands[2].split(", ") else "reduction" for each in loops.split(", ")
    )
    return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(f'"{k}"' for k in kinds)}]}}
        ins(%x, %w : $x, $w) outs({start} : $result) {{
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %term = arith.mulf %b, %a : f32
        %next = arith.addf %term, %sum : f32
        linalg.yield %next : f32
      }} -> $result"""


def assert_agrees_with_stock_iree(artifact, name="layer"):
    """Call the kernel, and IREE's own build of the payload, on the same arguments."""
    kernel, rng = artifact.load(), np.random.default_rng(0)
    arrays = [rng.standard_normal(spec.shape, np.float32) for spec in kernel.operands]
    vmfb = stock_iree.build(artifact.ir("linalg"))
    (expected,) = stock_iree.run(vmfb, arrays, [np.float32], name)
    np.testing.assert_allclose(kernel(*arrays), expected, rtol=1e-4, atol=1e-4, strict=True)
    return kernel, arrays, expected


# Its arguments are out of order, one is spare, one is reshaped, and one is read twice.
SHUFFLED = function(
    {"spare": [3], "w": [3, 3, 4, 4], "shift": [1, 4], "x": [2, 5, 6, 4]},
    [2, 5, 6, 4],
    """
    %padded = tensor.pad %x low[0, 2, 1, 0] high[0, 0, 1, 0] {
    ^bb0(%i: index, %j: index, %k: index, %l: index):
      tensor.yield %zero : f32
    } : $x to tensor<2x7x8x4xf32>
    %flat = tensor.collapse_shape %shift [[0, 1]] : $shift into tensor<4xf32>
    %start = linalg.broadcast ins(%flat : tensor<4xf32>) outs(%empty : $result) dimensions = [0, 1, 2]
    %sums = linalg.conv_2d_nhwc_hwcf ins(%padded, %w : tensor<2x7x8x4xf32>, $w) outs(%start : $result) -> $result
    %result = arith.addf %sums, %x : $result
    """,
)


def assert_computes_shuffled(kernel):
    """With ones everywhere, an inner result is 36 products, the shift and the input."""
    assert kernel(*(np.ones(spec.shape, np.float32) for spec in kernel.operands))[1, 3, 2, 0] == 38
