"""The listing of a graph, and the stages that a network keeps for it."""

import numpy as np
import onnx_ir
import pytest

from convgen import Dynamic, Network, ProblemError
from convgen._graph.passes.chain import chain
from convgen._graph.printing import graph_text
from tests.graph.stages import read
from tests.graph.test_chain import L2, bottleneck
from tests.network.models import block, model
from tests.onnx import drawing


def lines(graph):
    return [" ".join(line.split()) for line in graph_text(graph).splitlines()]


def test_a_network_keeps_the_models_operators_and_the_graph_after_each_pass():
    proto = block("h, 7")
    stages = Network.from_onnx(proto, shapes={"x": (2, 3, Dynamic(12), 7)})._stages
    assert list(stages) == ["model", "fold", "quantise", "algebra", "layout", "fuse"]
    written = [(node.name, node.op_type) for node in proto.graph.node]
    assert [(op.name, op.kind) for op in stages["model"].operators] == written
    assert {
        "input %x f32[2, 3, s0, 7]",
        "row: Flatten(mean f32[2, 24, 1, 1]) -> row f32[2, 24]",
        "d: Concat<axis=1>(b f32[2, 16, s0, 7], c f32[2, 8, s0, 7]) -> d f32[2, 24, s0, 7]",
        "a: convolution # Conv 'a'",
        "writes %1 f32[2, 16, s0, 7] order [0, 2, 3, 1]",
        "total maximum over [2, 2] of x0",
        "output %features f32[2, 24, (s0 // 2), 3]",
    } <= set(lines(stages["model"]))
    assert {"a: layer # Conv 'a'", "value relu(x0)"} <= set(lines(stages["layout"]))
    fused = graph_text(stages["fuse"])
    assert "a: layer  # Conv 'a', Relu 'b'" in fused
    assert repr(stages["fuse"].steps[1].problem) in fused
    assert "Flatten" not in fused


def test_reading_leaves_the_callers_model_as_it_was():
    given = onnx_ir.serde.deserialize_model(block())
    assert graph_text(read(given)) == graph_text(read(given)) == graph_text(read(block()))


def test_a_subgraphs_operators_follow_their_node():
    text = """(float[2] x, bool c) => (float[] y) { y = If<
        then_branch = a () => (float[] p) { p = Neg(x) },
        else_branch = b () => (float[] q) { q = Abs(x) }>(c) }"""
    assert [op.kind for op in read(model(text)).operators] == ["If", "Neg", "Abs"]


def test_a_chain_lists_its_layers():
    listed = graph_text(chain(bottleneck(), L2, lambda layer: True))
    assert "a: chain, in 8 bands of 3 rows an image\n    a: layer" in listed
    assert listed.count("        problem    Conv(batch=1") == 3


def test_names_cannot_act_on_a_terminal():
    proto = model("(float[2] x) => (float[] y) { y = Gather(x, i) }", i=np.int64([1, 0]))
    (node,) = proto.graph.node
    node.name = node.input[0] = proto.graph.input[0].name = "a\n\x1b[2J"
    for graph in Network.from_onnx(proto)._stages.values():
        text = graph_text(graph)
        assert r"a\n\x1b[2J: " in text
        assert all(line.isprintable() and "[2J" not in line[:4] for line in text.split("\n"))


@pytest.mark.parametrize("part", range(4))
def test_every_operator_is_listed_at_every_stage(part):
    listed = 0
    for seed in (seeds := range(part, len(drawing.kinds()), 4)):
        try:
            stages = (case := drawing.Case(seed)).network()._stages
        except ProblemError:
            continue
        listed += 1
        assert f": {case.kind}" in graph_text(stages["model"])
        for graph in stages.values():
            assert graph_text(graph).count("    writes ") >= len(graph.steps)
    assert listed > len(seeds) / 2
