"""What `compile_mlir` cannot read is an error with the line and the op."""

import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convgen import (
    Blueprint,
    BlueprintError,
    Conv,
    ConvgenError,
    Dynamic,
    Epilogue,
    Gemm,
    ProblemError,
    Target,
    compile_mlir,
)
from convgen._driver.pipeline import understand
from convgen._frontends.linalg.writing import write_payload
from tests.mlir.payloads import ZEROS, function, named
from tests.support.strategies import examples

SHAPES = {"x": [4, 4], "w": [4, 4]}
PRODUCT = "linalg.matmul ins(%x, %w : $x, $w) outs(%zeros : $result) -> $result"
SUMS = f"{ZEROS}\n%sums = {PRODUCT}\n"
PADDED = """%padded = tensor.pad %x low[0, 1] high[0, 0] {{
^bb0(%i: index, %j: index):
  %one = arith.constant 1.0 : f32
  tensor.yield {} : f32
}} : $x to tensor<4x5xf32>
"""
OWN = write_payload(
    Conv(
        batch=2,
        in_channels=4,
        out_channels=4,
        size=(5, 5),
        kernel=3,
        padding=1,
        stride=2,
        op="backward_data",
        epilogue=Epilogue(bias=True, activation="relu"),
    )
)


def then(body):
    return named("matmul", [4, 4], [4, 4], [4, 4], f"{body}\nlinalg.yield %r : f32")


def of(body, **shapes):
    return function(SHAPES | shapes, [4, 4], body)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ("this is\nnot MLIR", "line 1, is not valid MLIR"),
        ("", "0 public functions"),
        (
            of(f"{ZEROS}\n%result = {PRODUCT}", w=[5, 4]),
            "line 5, is not valid MLIR: 'linalg.matmul'",
        ),
        (of("%result = arith.addf %x, %w : $x"), "line 1: func.func has no convolution"),
        (
            of(SUMS + f"%result = {PRODUCT.replace('%x,', '%sums,')}"),
            "line 6: linalg.matmul is a second reduction",
        ),
        (
            of(SUMS + "%lost = math.exp %x : $x\n%result = math.exp %sums : $x"),
            "line 6: math.exp has a result that nothing uses",
        ),
        (
            of(
                SUMS
                + "%result = linalg.softmax dimension(1) ins(%sums : $x) outs(%empty : $x) -> $x"
            ),
            "line 6: linalg.softmax is not an op",
        ),
        (
            of(f"%result = {PRODUCT.replace('%zeros', '%empty')}"),
            "line 3: tensor.empty has undefined elements",
        ),
        (
            of(f"{ZEROS}\n%e = math.exp %x : $x\n%result = {PRODUCT.replace('%x,', '%e,')}"),
            "line 5: math.exp cannot feed the product",
        ),
        (
            of(
                SUMS
                + "%t = linalg.transpose ins(%sums : $x) outs(%empty : $x) permutation = [1, 0]\n%result = arith.addf %sums, %t : $x"
            ),
            "line 5: linalg.matmul must give each element of the result one sum",
        ),
        (
            of(
                SUMS
                + "%t = linalg.transpose ins(%w : $x) outs(%empty : $x) permutation = [1, 0]\n%u = arith.addf %sums, %t : $x\n%result = arith.mulf %u, %w : $x"
            ),
            "line \\d: arith.\\w+ reads argument 1",
        ),
        (
            of(
                f"{ZEROS}\n%c = arith.constant dense<{[[1.0, 2.0, 3.0, 4.0]] * 4}> : $w\n%result = {PRODUCT.replace('%w :', '%c :')}"
            ),
            "line 5: arith.constant holds an array",
        ),
        (
            of(
                PADDED.format("%one")
                + f"{ZEROS}\n%result = {PRODUCT.replace('%x, %w : $x', '%padded, %w : tensor<4x5xf32>')}",
                w=[5, 4],
            ),
            "line 10: linalg.matmul reads padding that does not count as zero",
        ),
        (
            of(
                PADDED.format("%zero")
                + f"{ZEROS}\n%result = {PRODUCT.replace('%x, %w : $x', '%padded, %w : tensor<4x5xf32>')}",
                w=[5, 4],
            ),
            "line 10: linalg.matmul is not a matrix product",
        ),
        (
            named("pooling_nwc_max", [1, 9, 2], [3], [1, 7, 2]),
            "line 5: linalg.pooling_nwc_max is a reduction that does not sum",
        ),
        (then("%r = math.atan %y : f32"), "line 7: math.atan is not an op"),
        (
            then("vector.print %y : f32\n%r = math.exp %y : f32"),
            "line 7: vector.print is not an op",
        ),
        (
            then("%h = arith.truncf %y : f32 to f16\n%r = arith.extf %h : f16 to f32"),
            "line 7: arith.truncf is not something",
        ),
        (then("%r = math.powf %y, %y : f32"), "line 7: math.powf cannot be computed"),
        (named("matmul", [4, 4], [4, 4], [4, 4]) * 2, "line 6, is not valid MLIR: redefinition"),
        (
            write_payload(Gemm(Dynamic(4), 4, 4)).replace("convgen.max_extent = 4", ""),
            "line 1: func.func has a dynamic size",
        ),
        (
            OWN.replace("convgen.padding", "convgen.pading"),
            "line 1: func.func has the unknown attribute convgen.pading",
        ),
        (
            OWN.replace("{dilations", "{convgen.split_k = 2, dilations"),
            "linalg.conv_2d_nhwc_\\w+ has a blueprint's attributes",
        ),
        (
            then("%r = func.call @f(%y) : (f32) -> f32")
            + "\nfunc.func private @f(%y: f32) -> f32 { %r = func.call @f(%y) : (f32) -> f32\nreturn %r : f32 }",
            "too deeply",
        ),
        (
            function(
                {"x": [5, 4], "w": [4, 4]},
                [5, 4],
                f"""{ZEROS}
                %even = tensor.extract_slice %x[0, 0] [3, 4] [2, 1] : $x to tensor<3x4xf32>
                %spread = tensor.insert_slice %even into %zeros[0, 0] [3, 4] [2, 1]
                    : tensor<3x4xf32> into $x
                %result = {PRODUCT.replace("%x", "%spread")}""",
            ),
            "sliced with a step and then spread",
        ),
    ],
    ids=lambda each: each if each.startswith("line") else "",
)
def test_a_payload_is_refused(payload, message):
    with pytest.raises(ProblemError, match=message):
        understand((payload, "it"), None, Target("cpu"))


def test_an_edited_helper_means_what_its_body_says():
    edited = OWN.replace("arith.maximumf", "arith.minimumf")
    assert understand((edited, "it"), None, Target("cpu"))[0].epilogue.activation == "minimum(y, 0)"


@examples(300)
@given(st.data())
def test_a_damaged_payload_is_read_or_refused_and_raises_nothing_else(data):
    pieces = re.split(r"(\d+|%[\w.]+)", OWN)
    for place in data.draw(
        st.lists(st.sampled_from(range(1, len(pieces), 2)), min_size=1, max_size=2)
    ):
        alike = [each for each in pieces[1::2] if each[0].isdigit() == pieces[place][0].isdigit()]
        pieces[place] = data.draw(st.sampled_from(alike))
    with contextlib.suppress(ProblemError):
        assert understand(("".join(pieces), "it"), None, Target("cpu"))[0].op == "backward_data"


def test_errors_reach_the_caller_with_the_files_name(tmp_path):
    (path := tmp_path / "layer.mlir").write_text(then("%r = math.atan %y : f32"), "utf-16")
    with pytest.raises(ProblemError, match=r"layer\.mlir, line 7: math\.atan"):
        compile_mlir(str(path))
    with pytest.raises(ProblemError, match=r"Cannot read the payload 'nothing\.mlir'"):
        compile_mlir("nothing.mlir")
    with pytest.raises(BlueprintError, match="not both"):
        compile_mlir(OWN, "module {}", blueprint=Blueprint())


def test_text_that_crashes_the_parser_is_an_error(own_cache):
    with pytest.raises(ConvgenError):
        compile_mlir("module {" * 200_000)
