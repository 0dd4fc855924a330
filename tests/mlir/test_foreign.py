"""`compile_mlir` on linalg that convgen did not write. Stock IREE says what that linalg means."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from iree.compiler import compile_str
from onnx.helper import make_node

import convgen
from convgen import Conv, Epilogue, Gemm, OperandError, Target, compile_mlir
from convgen._driver.pipeline import understand
from tests.mlir.payloads import (
    SHUFFLED,
    ZEROS,
    assert_agrees_with_stock_iree,
    function,
    generic,
    named,
)
from tests.support.process import iree_run_module

STEPS = "{{strides = dense<2> : tensor<{0}xi64>, dilations = dense<1> : tensor<{0}xi64>}}"
TRANSPOSED = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("k, m", "n, k", "m, n"))

# The shapes of the data, the filter and the result, and the weight's layout.
NAMED = {
    "conv_1d": ([9], [3], [7], None),
    "conv_2d": ([9, 8], [3, 2], [7, 7], None),
    "conv_3d": ([5, 9, 8], [2, 3, 2], [4, 7, 7], None),
    f"conv_1d_nwc_wcf {STEPS.format(1)}": ([2, 9, 3], [3, 3, 5], [2, 4, 5], "wcf"),
    "conv_1d_ncw_fcw": ([2, 3, 9], [5, 3, 3], [2, 5, 7], None),
    f"conv_2d_nhwc_hwcf {STEPS.format(2)}": ([2, 9, 8, 3], [3, 2, 3, 5], [2, 4, 4, 5], "hwcf"),
    "conv_2d_nhwc_fhwc": ([2, 9, 8, 3], [5, 3, 2, 3], [2, 6, 7, 5], None),  # a row is left over
    "conv_2d_nchw_fchw": ([2, 3, 9, 8], [5, 3, 3, 2], [2, 5, 7, 7], None),
    "conv_2d_ngchw_fgchw": ([2, 4, 3, 9, 8], [5, 4, 3, 3, 2], [2, 4, 5, 7, 7], "fgchw"),
    "conv_2d_ngchw_gfchw": ([2, 4, 3, 9, 8], [4, 5, 3, 3, 2], [2, 4, 5, 7, 7], None),
    "conv_2d_nhwgc_gfhwc": ([2, 9, 8, 4, 3], [4, 5, 3, 2, 3], [2, 7, 7, 4, 5], None),
    "conv_3d_ndhwc_dhwcf": ([2, 5, 9, 8, 3], [2, 3, 2, 3, 5], [2, 4, 7, 7, 5], "dhwcf"),
    "conv_3d_ncdhw_fcdhw": ([2, 3, 5, 9, 8], [5, 3, 2, 3, 2], [2, 5, 4, 7, 7], None),
    "depthwise_conv_1d_nwc_wc": ([2, 9, 6], [3, 6], [2, 7, 6], "wcf"),
    "depthwise_conv_1d_ncw_cw": ([2, 6, 9], [6, 3], [2, 6, 7], None),
    "depthwise_conv_1d_nwc_wcm": ([2, 9, 6], [3, 6, 2], [2, 7, 6, 2], "wcf"),
    "depthwise_conv_2d_nhwc_hwc": ([2, 9, 8, 6], [3, 2, 6], [2, 7, 7, 6], "hwcf"),
    "depthwise_conv_2d_nchw_chw": ([2, 6, 9, 8], [6, 3, 2], [2, 6, 7, 7], None),
    "depthwise_conv_2d_nhwc_hwcm": ([2, 9, 8, 6], [3, 2, 6, 2], [2, 7, 7, 6, 2], "hwcf"),
    "depthwise_conv_3d_ndhwc_dhwc": ([2, 5, 9, 8, 6], [2, 3, 2, 6], [2, 4, 7, 7, 6], "dhwcf"),
    "depthwise_conv_3d_ncdhw_cdhw": ([2, 6, 5, 9, 8], [6, 2, 3, 2], [2, 6, 4, 7, 7], None),
    "matmul": ([4, 7], [7, 5], [4, 5], None),
    f"matmul indexing_maps = [{TRANSPOSED}]": ([7, 7], [7, 7], [7, 7], None),
    "batch_matmul": ([3, 4, 7], [3, 7, 5], [3, 4, 5], None),
    "matvec": ([4, 7], [7], [4], None),
    "vecmat": ([7], [7, 5], [5], None),
    "batch_matvec": ([3, 4, 7], [3, 7], [3, 4], None),
    "dot": ([7], [7], [], None),
}


def problem_of(payload):
    return understand((payload, "it"), None, Target("cpu"))[0]


@pytest.mark.parametrize("op", NAMED)
def test_each_named_op_is_read_with_its_weights_where_they_lie(op):
    *shapes, weight_layout = NAMED[op]
    problem = problem_of(named(op, *shapes))
    assert isinstance(problem, Conv if "conv" in op else Gemm)
    assert getattr(problem, "weight_layout", None) == weight_layout


@pytest.mark.sampled(5)
@pytest.mark.parametrize("op", NAMED)
def test_each_named_op_computes_what_it_does_in_iree(op):
    assert_agrees_with_stock_iree(compile_mlir(named(op, *NAMED[op][:3])))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("loops", "indices", "shapes", "kind"),
    [
        ("k, n, m", ("m, k", "n, k", "n, m"), ([4, 7], [5, 7], [5, 4]), "gemm"),
        (
            "b, h, w, f, c",
            ("b, c, h, w", "f, c", "b, f, h, w"),
            ([2, 3, 4, 6], [5, 3], [2, 5, 4, 6]),
            "forward",
        ),
        (
            "t, f, c, x, b",
            ("b, x * 2 + t * 3, c", "c, t, f", "b, x, f"),
            ([2, 13, 3], [3, 3, 5], [2, 4, 5]),
            "forward",
        ),
        (
            "t, f, c, x, b",
            ("b, x + t, c", "b, x, f", "t, c, f"),
            ([2, 9, 3], [2, 7, 5], [3, 3, 5]),
            "backward_weight",
        ),
    ],
)
def test_a_generic_op_with_its_loops_in_any_order(loops, indices, shapes, kind):
    body = f"{ZEROS}\n%result = {generic(loops, *indices)}"
    artifact = compile_mlir(function({"x": shapes[0], "w": shapes[1]}, shapes[2], body))
    assert getattr(artifact.problem, "op", "gemm") == kind
    assert_agrees_with_stock_iree(artifact)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_the_kernel_takes_the_functions_arguments_in_their_order_and_shapes(
    target, request, tmp_path
):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    artifact = compile_mlir(SHUFFLED, target=target)
    assert artifact.problem.epilogue == Epilogue(beta=1.0, bias=True)
    kernel, (spare, w, shift, x), expected = assert_agrees_with_stock_iree(artifact)
    assert [spec.name for spec in kernel.operands] == ["unused.0", "weight", "bias", "input"]
    artifact.save(tmp_path / "layer.vmfb")
    bound = convgen.load(tmp_path / "layer.vmfb").bind(weight=w, bias=shift)
    np.testing.assert_allclose(bound(spare, x, out=x.copy()), expected, atol=1e-4)
    with pytest.raises(OperandError, match=r"bias has shape \(4,\) and must have \(1, 4\)"):
        kernel(spare, w, shift[0], x)
    if target == "cpu":
        plain = iree_run_module(tmp_path / "layer.vmfb", "main", [spare, w, shift, x])
        np.testing.assert_allclose(plain, expected, atol=1e-4)
    again = compile_mlir(artifact.ir("linalg"), artifact.ir("transform"), target=target)
    assert again.vmfb == artifact.vmfb


def test_an_argument_as_the_initial_value_is_a_residual():
    body = "%result = linalg.matmul ins(%x, %w : $x, $w) outs(%c : $c) -> $result"
    payload = function({"c": [4, 5], "x": [4, 7], "w": [7, 5]}, [4, 5], body)
    assert problem_of(payload) == Gemm(4, 5, 7, epilogue=Epilogue(beta=1.0))


def test_a_bias_along_the_rows_makes_them_the_channels():
    body = """
    %start = linalg.broadcast ins(%b : $b) outs(%empty : $result) dimensions = [1]
    %result = linalg.matmul ins(%x, %w : $x, $w) outs(%start : $result) -> $result
    """
    artifact = compile_mlir(function({"x": [4, 7], "w": [7, 5], "b": [4]}, [4, 5], body))
    assert (artifact.problem.n, artifact.problem.epilogue) == (4, Epilogue(bias=True))
    assert_agrees_with_stock_iree(artifact)


def test_a_quantised_op_pads_with_its_zero_point():
    payload = """
    func.func @layer(%x: tensor<1x4x4x3xi8>, %w: tensor<3x3x3x5xi8>) -> tensor<1x4x4x5xi32> {
      %zero = arith.constant 0 : i32
      %point = arith.constant -7 : i32
      %fill = arith.constant FILL : i8
      %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
      ^bb0(%i: index, %j: index, %k: index, %l: index):
        tensor.yield %fill : i8
      } : tensor<1x4x4x3xi8> to tensor<1x6x6x3xi8>
      %zeros = arith.constant dense<0> : tensor<1x4x4x5xi32>
      %sums = linalg.conv_2d_nhwc_hwcf_q ins(%padded, %w, %point, %zero
        : tensor<1x6x6x3xi8>, tensor<3x3x3x5xi8>, i32, i32) outs(%zeros : tensor<1x4x4x5xi32>) -> tensor<1x4x4x5xi32>
      return %sums : tensor<1x4x4x5xi32>
    }"""
    assert problem_of(payload.replace("FILL", "-7")).input_zero_point == -7
    with pytest.raises(convgen.ProblemError, match="padding that does not count as zero"):
        problem_of(payload.replace("FILL", "0"))


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        ("%r = arith.maximumf %zero, %y : f32", "relu"),
        ("%c = arith.cmpf ugt, %y, %zero : f32\n%r = arith.select %c, %y, %zero : f32", "relu"),
        # These two turn a NaN into 0, which ReLU does not.
        ("%r = arith.maxnumf %y, %zero : f32", "where(y > 0, y, 0)"),
        (
            "%c = arith.cmpf ogt, %y, %zero : f32\n%r = arith.select %c, %y, %zero : f32",
            "where(y > 0, y, 0)",
        ),
        ("%s = math.sin %y : f32\n%r = math.fma %s, %s, %y : f32", "sin(y) * sin(y) + y"),
    ],
)
def test_an_elementwise_op_keeps_its_meaning(body, activation):
    payload = named("matmul", [4, 7], [7, 5], [4, 5], then=f"{body}\nlinalg.yield %r : f32")
    assert problem_of(payload).epilogue == Epilogue(activation=activation)


IMAGE = {"x": [2, 8, 9, 9]}
MODELS = {
    "conv": (
        [("Conv", "x w b", {"pads": [1, 1, 1, 1]}), ("Relu", "", {})],
        IMAGE | {"w": [16, 8, 3, 3], "b": [16]},
        Epilogue(bias=True, activation="relu"),
    ),
    "grouped": (
        [
            ("Conv", "x w b", {"pads": [1, 0, 2, 1], "group": 2, "strides": [2, 2]}),
            ("Add", "r", {}),
            ("Gelu", "", {}),
        ],
        IMAGE | {"w": [16, 4, 3, 3], "b": [16], "r": [2, 16, 5, 4]},
        Epilogue(beta=1.0, bias=True, activation="gelu"),
    ),
    "depthwise": (
        [("Conv", "x w", {"group": 8}), ("Mul", "s", {}), ("Gelu", "", {"approximate": "tanh"})],
        IMAGE | {"w": [8, 1, 3, 3], "s": [8, 1, 1]},
        Epilogue(scale=True, activation="gelu_tanh"),
    ),
    "transposed": (
        [("ConvTranspose", "x w b", {"pads": [1, 1, 1, 1], "strides": [2, 2]}), ("Tanh", "", {})],
        IMAGE | {"w": [8, 6, 4, 4], "b": [6]},
        Epilogue(bias=True, activation="tanh"),
    ),
    "gemm": (
        [("Gemm", "x w b", {"transB": 1, "alpha": 0.5}), ("Sigmoid", "", {})],
        {"x": [4, 8], "w": [16, 8], "b": [16]},
        Epilogue(alpha=0.5, bias=True, activation="sigmoid"),
    ),
    "linear": (
        [("MatMul", "x w", {}), ("Add", "b", {})],
        {"x": [3, 4, 8], "w": [8, 16], "b": [16]},
        Epilogue(bias=True),
    ),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", MODELS)
def test_what_irees_onnx_importer_and_torch_lowering_emit(name, tmp_path):
    steps, inputs, epilogue = MODELS[name]
    nodes = [
        make_node(op, [f"y{n - 1}"] * (n > 0) + names.split(), [f"y{n}"], **attributes)
        for n, (op, names, attributes) in enumerate(steps)
    ]
    shapes = inputs | {nodes[-1].output[0]: None}
    *taken, given = (onnx.helper.make_tensor_value_info(k, 1, v) for k, v in shapes.items())
    graph = onnx.helper.make_graph(nodes, "layer", taken, [given])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)])
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "layer.onnx")
    importer = Path(sys.executable).with_name("iree-import-onnx")
    imported = subprocess.check_output([importer, tmp_path / "layer.onnx"])
    artifact = compile_mlir(compile_str(imported, extra_args=["--compile-to=input"]).decode())
    assert artifact.problem.epilogue == epilogue
    assert_agrees_with_stock_iree(artifact)
