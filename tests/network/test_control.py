"""Branches, sequences and recurrent layers."""

import numpy as np
import pytest

import convgen
from convgen import Dynamic, Network, OperandError, ProblemError
from tests.network.models import called, checked, model

RECURRENT = "(float[t, 2, 3] x, int32[2] lengths) => (float[] y) {{ y = {} }}"


def test_only_the_branch_that_is_taken_can_fail_a_check():
    text = """(bool[1, 1] c, float[3] x, int64[1] at) => (float[] y) { y = If(c)<
        then_branch = a () => (float[1] picked) { picked = Gather(x, at) },
        else_branch = b () => (float[1] top) { top = ReduceMax(x) }> }"""
    choose = convgen.compile(Network.from_onnx(model(text))).load()
    x, yes = np.float32([5, 7, 6]), np.ones((1, 1), bool)
    assert (choose(yes, x, np.array([2])), choose(~yes, x, np.array([3]))) == (6, 7)
    with pytest.raises(OperandError, match=r"Gather .* needs indices"):
        choose(yes, x, np.array([3]))


def test_a_refusal_reaches_into_branches():
    text = """(bool c, float[2, 1, 3] x) => (float[] y) { y = If(c)<
        then_branch = a () => (float[] p) { p = GRU<hidden_size = 3, clip = 1.0>(x, w, w) },
        else_branch = b () => (float[] q) { q = Neg(x) }> }"""
    with pytest.raises(ProblemError, match=r"GRU .*: it has clip"):
        Network.from_onnx(model(text, w=(1, 9, 3)))


def test_sequences_are_folded_away():
    text = """(float[7, 2] x) => (float[] y, float[] z, int64 n, float[] w) {
        s = SplitToSequence(x, three) last = SequenceAt(s, back) t = SequenceErase(s)
        u = SequenceInsert(t, last, zero) y = ConcatFromSequence<axis = 0>(u)
        pair = SequenceConstruct(x, y) z = ConcatFromSequence<axis = 1, new_axis = 1>(pair)
        n = SequenceLength(u) v = SequenceMap(s, x)<body = f (float[] a, float[] b) => (float[] c) {
            top = ReduceMax(b) c = Add(a, top) }>
        w = ConcatFromSequence<axis = 0>(v) }"""
    x, positions = (
        np.arange(14, dtype=np.float32).reshape(7, 2),
        {"three": 3, "back": -1, "zero": 0},
    )
    y = np.roll(x, 1, 0)
    np.testing.assert_equal(called(text, x, **positions), (y, np.stack([x, y], 1), 3, x + 13))


@pytest.mark.parametrize(
    ("node", "length", "cause"),
    [
        ("LSTM<hidden_size = 3>(x, w, w, , lengths)", 4, "sequence_lens"),
        ("GRU<hidden_size = 3>(x, g, g, , lengths)", 4, "sequence_lens"),
        ('GRU<hidden_size = 3, activations = ["HardSigmoid", "Tanh"]>(x, g, g)', 4, "other act"),
        ("LSTM<hidden_size = 3, input_forget = 1>(x, w, w)", 4, "clip or input_forget"),
        ("GRU<hidden_size = 3>(x, g, g)", Dynamic(4), "a dynamic batch or length"),
    ],
)
def test_what_stock_iree_gets_wrong_is_refused(node, length, cause):
    proto = model(RECURRENT.format(node), w=(1, 12, 3), g=(1, 9, 3))
    with pytest.raises(ProblemError, match=f"'y': it has {cause}"):
        Network.from_onnx(proto, shapes={"x": (length, 2, 3)})


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_80"])
def test_each_form_that_stock_iree_is_given_is_right(target, vulkan):
    text = """(float[4, 2, 3] x) => (float[] a, float[] h, float[] b, float[] c) {
        a, h = LSTM<hidden_size = 3>(x, w, w, , full) b = GRU<hidden_size = 3>(x, g, g)
        c = GRU<hidden_size = 3, linear_before_reset = 1>(x, g, g, bias) }"""
    weights = {"w": (1, 12, 3), "g": (1, 9, 3), "bias": (1, 18), "full": np.int32([4, 4])}
    assert checked(model(text, **weights), target).explain().count("by stock IREE") == 3
