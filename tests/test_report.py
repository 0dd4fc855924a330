"""What decides a kernel's speed, in `explain`'s words and in `report`'s pictures."""

import html
import re
import shutil
from html.parser import HTMLParser

import pytest

import convgen
from convgen import Blueprint, Conv, Gemm
from convgen._driver.explain import explain
from tests.network.models import model
from tests.support.cpu import compiled
from tests.support.numbers import random_operands
from tools.ptx import emulate

SQUARE = Gemm(1024, 1024, 1024, dtype="f16")
WIDE = {"tile_kind": "mma", "tile": (16, 8, 16), "stage": (2, 2, 1), "split_k": 1}
POOLED = """(float[1, 8, 6, 6] x) => (float[] y) {
    a = Conv(x, w)  b = Relu(a)  y = MaxPool<kernel_shape = [2, 2]>(b) }"""


def explained(problem, blueprint, target):
    return explain(problem, blueprint, convgen.Target(target), "given")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_too_few_blocks_leave_multiprocessors_idle():
    asked = Blueprint(**WIDE, partition=(4, 8, 2), persistent=False)
    said = explained(Gemm(1152, 1024, 64, dtype="f16"), asked, "cuda:sm_90")
    (kernel,) = said.occupancy.values()
    assert (kernel.workgroups, kernel.cores, kernel.cores_share) == (72, 132, 72 / 132)
    assert "55% of 132 SMs in use" in str(said)
    assert said.traffic_bytes == 72 * 256 * 64 * 2 + 1152 * 1024 * 2


def test_the_roofline_is_the_data_sheets():
    said = explained(Gemm(4096, 4096, 4096, dtype="f16"), Blueprint(), "cuda:sm_80")
    assert said.roofline_seconds == pytest.approx(2 * 4096**3 / 312e12, rel=0.01)


@pytest.mark.parametrize(("swizzle", "ways"), [("none", 8), ("b128", 1)])
def test_a_swizzle_takes_away_the_conflicts_of_ldmatrix(swizzle, ways):
    asked = Blueprint(
        **WIDE, partition=(2, 4, 4), swizzle=swizzle, algorithm="simple_async_strided"
    )
    assert explained(SQUARE, asked, "cuda:sm_80").bank_conflicts == {"lhs": ways, "rhs": ways}


@pytest.mark.parametrize("swizzle", ["none", "b128"])
def test_the_conflicts_of_register_tiles_are_those_that_the_emulator_counts(swizzle):
    sizes = {"tile": (4, 4, 4), "partition": (1, 1, 4), "stage": (8, 8, 1), "split_k": 1}
    asked = Blueprint(**sizes, swizzle=swizzle, algorithm="simple_sync_cyclic")
    made = compiled(problem := Gemm(32, 32, 64, b_layout="col"), asked, target="cuda:sm_80")
    (launch,) = emulate(made, *random_operands(problem)).launches
    reads = [name for name in launch.conflicts(main_loop=True) if "ld.shared" in name]
    ways = explained(problem, asked, "cuda:sm_80").bank_conflicts
    assert (max(ways.values()) > 1) == bool(reads) == (swizzle == "none")


def test_a_preset_that_does_not_fit_says_so():
    said = compiled(Gemm(256, 256, 256), Blueprint.preset("deep"), target="vulkan").explain()
    assert re.search("the preset 'deep' .* which is 'balanced'", said)
    assert not explained(Gemm(256, 256, 256), Blueprint.preset("wide"), "vulkan").warnings


@pytest.mark.parametrize(("partition", "spills"), [((2, 2, 2), False), ((8, 8, 2), True)])
def test_spills_come_from_ptxas(partition, spills, ptxas):
    made = compiled(SQUARE, Blueprint(**WIDE, partition=partition), target="cuda:sm_80")
    assert re.search(r"registers +implicit_gemm_0: \d+ for a thread", said := made.explain())
    assert ("implicit_gemm_0 spills" in said) == spills


def test_ptx_takes_its_tensor_maps_as_the_driver_passes_them():
    made = compiled(SQUARE, target="cuda:sm_90a")
    assert ".param .align 64 .b8" in made.ir("ptx")
    assert ("sass" in made.stages) == bool(shutil.which("ptxas") and shutil.which("nvdisasm"))
    assert "sass" not in made.stages or "UTMALDG" in made.ir("sass")


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_staged_opens_with_the_kernel(target):
    first = re.search(r"func.func (private )?@(\w+)", compiled(SQUARE, target=target).ir("staged"))
    assert re.fullmatch(r"(implicit_gemm|pack_panels|gemm)_0", first[2])


@pytest.mark.parametrize(
    ("problem", "target", "pictures"),
    [
        (SQUARE, "cuda:sm_90a", 5),
        (Gemm(100, 70, 900), "vulkan", 5),
        (Conv(in_channels=8, out_channels=8, groups=8, size=(9, 9), kernel=3), "vulkan", 2),
        (Conv(in_channels=32, out_channels=32, size=(20, 20), kernel=3), "cpu", 3),
        (Gemm(0, 4, 4), "cpu", 0),
    ],
    ids=str,
)
def test_a_kernels_page_is_whole_in_itself(problem, target, pictures):
    page = Page((made := compiled(problem, target=target)).report())
    assert page.tags.count("svg") == pictures
    assert not {"src", "href"} & page.attributes
    assert "script" not in page.tags
    assert repr(made.blueprint) in page.text
    assert html.escape(made.report()) in made._repr_html_()


@pytest.mark.parametrize(("target", "is_timed"), [("cpu", True), ("cuda:sm_100", False)])
def test_a_networks_names_stay_text(target, is_timed):
    proto, name = model(POOLED, w=(8, 8, 1, 1)), "<script>alert(1)</script>\n*/&\u202e"
    proto.graph.node[0].name = name
    made = convgen.compile(convgen.Network.from_onnx(proto), target=target)
    page = Page(made.report())
    assert "script" not in page.tags
    assert page.tags.count("tr") == 1 + len(made._work())
    assert "<script>alert(1)</script>\\n*/&\\u202e" in page.text
    assert ("the steps take" in page.text) == is_timed
    assert made.ir("transform").startswith("// <script>alert(1)</script>\\n*/&\\u202e\n")


@pytest.mark.parametrize(("target", "last"), [("cpu", "asm"), ("cuda:sm_80", "ptx")])
def test_a_network_has_its_kernels_stages(target, last):
    network = convgen.Network.from_onnx(model(POOLED, w=(8, 8, 1, 1)))
    made = convgen.compile(network, target=target)
    for stage in "contraction", "tiled", "staged", "scheduled", last:
        assert made.layers["a"].ir(stage) in made.ir(stage)
        assert ("not layers" in made.ir(stage)) == (stage not in ("contraction", "tiled"))
