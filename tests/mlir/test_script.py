"""The transform script really tiles, and the kernel is that of the loops which it makes."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from iree.compiler import ir

import convgen
from convgen import Blueprint, BlueprintError, Conv, Dynamic, Epilogue, Gemm, compile_mlir
from convgen._codegen.backends import search_space
from convgen._codegen.core.search_space import block
from convgen._codegen.ir.build import context
from convgen._driver.pipeline import script_of, understand
from convgen._frontends.linalg.writing import write_contraction, write_payload
from tests.support.cpu import compiled
from tests.support.numbers import check_kernel
from tests.support.strategies import examples
from tools.fuzz.cases import CASES

LAYER = {"batch": 2, "in_channels": 16, "out_channels": 16, "size": (8, 8), "kernel": 3}
GRADIENT = Conv(**LAYER, op="backward_weight")
GEMM = Gemm(Dynamic(40), 24, 64, b_layout="col", dtype="bf16", epilogue=Epilogue(1 / 3, bias=True))


PRODUCT = Gemm(256, 128, 512, dtype="f16")
OP, SIZES = "(!op) -> (!op, !op)", "transform.structured.tile_using"


def edited(script, name, value):
    pattern = rf"(%{name} = transform.param.constant) .*?( : i64)? ->"
    text, count = re.subn(pattern, rf"\1 {value}\2 ->", script)
    assert count == 1
    return text


def by_hand(*lines, op="linalg.contract"):
    """A script whose first own line is line 5."""
    return "\n".join(
        [
            "!op = !transform.any_op",
            "module attributes {transform.with_named_sequence} {",
            "transform.named_sequence @__transform_main(%payload: !op {transform.readonly}) {",
            f'%0 = transform.structured.match ops{{["{op}"]}} in %payload : (!op) -> !op',
            *lines,
            "transform.yield } }",
        ]
    )


def annotated(op, field, value):
    kind = "!transform.any_param"
    return (
        f"%{field} = transform.param.constant {value} -> {kind} "
        f'transform.annotate {op} "convgen.{field}" = %{field} : !op, {kind}'
    )


def read(script, problem=PRODUCT, target="cpu:x86-64-v3"):
    texts = (write_payload(problem), "it"), (script, "script")
    return understand(*texts, convgen.Target(target))[1]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("problem", [GRADIENT, GEMM, Gemm(0, 3, 4)], ids=str)
@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_80", "cuda:sm_90a"])
def test_the_two_texts_give_the_same_bytes(problem, target):
    made = compiled(problem, target=target)
    for payload in "linalg", "contraction":
        assert compile_mlir(made.ir(payload), made.ir("transform"), target=target).vmfb == made.vmfb


@examples(25)
@given(CASES["cpu"] | CASES["vulkan"] | CASES["cuda"])
def test_every_blueprint_is_read_back_from_its_loops(case):
    space = search_space(case.problem, case.target)
    for filled in space.legal([case.blueprint or Blueprint()]):
        with context():
            script = script_of(space, filled, ir.Module.parse(write_contraction(case.problem)))
        texts = (write_payload(case.problem), "it"), (script, "script")
        assert understand(*texts, case.target)[1] == filled


@pytest.mark.parametrize(
    ("target", "name", "text", "change"),
    [
        ("cpu", "split_k", "3", {"split_k": 3}),
        ("cpu", "stage_k", "7", {"partition": (2, 1, 7)}),
        ("vulkan", "swizzle", '"b64"', {"swizzle": "b64"}),
        ("vulkan", "block_m", "32", {"partition": (2, 1, 8)}),
    ],
)
def test_an_edited_value_changes_the_kernel(target, name, text, change, request):
    asked = Blueprint(method="implicit_gemm", tile=(2, 16, 1), partition=(2, 1, 32), split_k=1)
    if target == "vulkan":
        request.getfixturevalue("vulkan")
        asked = replace(asked, tile=(4, 4, 4), partition=(1, 1, 8), stage=(4, 8, 1), swizzle="none")
    made = compiled(GRADIENT, asked, target=target)
    script = edited(made.ir("transform"), name, text)
    changed = compile_mlir(made.ir("linalg"), script, target=target)
    assert changed.blueprint == replace(made.blueprint, **change) != made.blueprint
    assert changed.ir("scheduled") != made.ir("scheduled")
    check_kernel(changed.load())


BLOCKS = f"%1, %blocks = {SIZES}_forall %0 tile_sizes [64, 32] : {OP}"
STAGES = f"%2, %stages = {SIZES}_for %1 tile_sizes [0, 0, 128] : {OP}"
TILES = f"%3, %m, %n = {SIZES}_for %2 tile_sizes [4, 16] : (!op) -> (!op, !op, !op)"
WANTED = Blueprint(
    method="implicit_gemm", tile_kind="register", tile=(4, 16, 1), partition=(16, 2, 128), split_k=1
)


@pytest.mark.parametrize(
    "lines",
    [
        (BLOCKS, STAGES, TILES),
        (BLOCKS.replace("tile_sizes [64, 32]", "num_threads [4, 4]"), STAGES, TILES),
        (
            f"%rows, %down = {SIZES}_forall %0 tile_sizes [64] : {OP}",
            f"%1, %across = {SIZES}_forall %rows tile_sizes [0, 32] : {OP}",
            *(STAGES, TILES.replace("%3", "%last")),
            "%3 = transform.structured.generalize %last : (!op) -> !op",
            "transform.apply_patterns to %payload { transform.apply_patterns.canonicalization } : !op",
        ),
    ],
    ids=["sizes", "counts", "apart"],
)
def test_the_same_loops_give_the_same_kernel_however_they_are_made(lines):
    assert read(by_hand(*lines)) == WANTED


def test_a_script_that_stops_at_the_stages_has_its_tiles_inferred():
    gpu = "(mapping = [#gpu.block<y>, #gpu.block<x>]) : "
    split = "%i, %part, %s, %splits = transform.structured.tile_reduction_using_forall %0 by "
    split += "num_threads = [0, 0, 4] : (!op) -> (!op, !op, !op, !op)"
    blocks = BLOCKS.replace("%0", "%part").replace(": ", gpu)
    filled = read(by_hand(split, blocks, STAGES), target="cuda:sm_80")
    assert (block(filled), filled.split_k, filled.tile_kind) == ((64, 32, 128), 4, "mma")
    assert read(by_hand(split)) == Blueprint(split_k=4)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((BLOCKS.replace("64", "62"), STAGES, TILES), "line 5: a step of 62 along m .* Use 64"),
        ((BLOCKS, STAGES, TILES.replace("16]", "4]")), r"line 7: tile=\(4, 4, 1\) must have an N"),
        ((BLOCKS.replace("[64, 32]", "[0, 0, 64]"),), "line 5: its threads would all add"),
        (
            (BLOCKS, BLOCKS.replace("%1, %blocks", "%2, %b").replace("%0", "%1")),
            "line 6: m has its",
        ),
        (
            (BLOCKS, STAGES, TILES.replace(" :", " interchange = [1, 0] :")),
            "line 7: its loop along m belongs outside",
        ),
        (
            (BLOCKS.replace(":", "(mapping = [#gpu.block<y>, #gpu.block<x>]) :"), STAGES, TILES),
            "line 5: .* Delete its mapping",
        ),
        ((BLOCKS, STAGES, "transform.loop.unroll %stages {factor = 2} : !op"), "line 7"),
        (
            (
                '%f = transform.structured.match ops{["linalg.fill"]} in %payload : (!op) -> !op',
                BLOCKS.replace("%0", "%f"),
            ),
            "line 6: it cuts another op",
        ),
        ((BLOCKS, STAGES, TILES, annotated("%3", "depth", 2)), "line 8: .* belongs on the fills"),
        ((BLOCKS, STAGES, TILES, annotated("%m", "tile_kind", '"mma"')), "line 8: .* on a scf.for"),
        ((BLOCKS, STAGES, TILES, annotated("%3", "tile", [4, 16, 1])), "line 8: tile must be 0"),
        ((annotated("%0", "tiles", 1),), "line 5: .* sets 'convgen.tiles'"),
        ((annotated("%0", "split_k", '"two"'),), "split_k='two' must be an integer"),
        ((f"%a, %b = transform.split_handle %0 : {OP}",), "line 5: transform.split_handle failed"),
        (("}",), "is not valid MLIR"),
    ],
)
def test_what_cannot_be_generated_is_an_error_with_its_line(lines, message):
    with pytest.raises(BlueprintError, match=message):
        read(by_hand(*lines))


def test_a_window_must_be_gathered_within_its_stage():
    with pytest.raises(BlueprintError, match="line 6: each step fills its own stage of the rhs"):
        read(by_hand(BLOCKS, STAGES, TILES), GRADIENT)


def test_the_owners_mapping_must_suit_the_instruction():
    script = compiled(Gemm(*[1024] * 3, dtype="f16"), target="cuda:sm_90a").ir("transform")
    with pytest.raises(BlueprintError, match=r"tile_kind='mma' .* Map it to #gpu.warp\."):
        read(edited(script, "tile_kind", '"mma"'), Gemm(*[1024] * 3, dtype="f16"), "cuda:sm_90a")


def test_the_short_form_leaves_attributes_on_the_named_op():
    general = "%1 = transform.structured.generalize %0 : (!op) -> !op"
    script = by_hand(general, annotated("%1", "split_k", 2), op="linalg.matmul")
    assert read(script) == Blueprint(split_k=2)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (by_hand(op="linalg.dot"), "line 4: transform.structured.match matches nothing"),
        (by_hand(annotated("%0", "split_k", 2), op="linalg.fill"), "on the linalg.fill at line"),
        (by_hand().replace("__transform_main", "other"), "needs one transform.named_sequence"),
    ],
)
def test_a_script_that_reaches_no_product_is_an_error(script, message):
    with pytest.raises(BlueprintError, match=message):
        read(script)
