"""The place pass: producers write straight to where their results would be copied."""

import pytest

from convgen import Blueprint
from convgen._graph.passes.place import place, placement
from tests.graph.stages import before, channels_last, step_named, steps
from tests.network.models import checked, kinds, model


def concatenation():
    body = "a = Conv(t, w1) b = Conv(t, w2) u = Concat<axis = 1>(a, b)"
    return before(place, channels_last(body, w1=(8, 16, 1, 1), w2=(4, 16, 1, 1)))


def test_on_a_cpu_layers_write_their_parts_of_a_concatenation():
    graph = concatenation()
    assert steps(graph) == ["a: layer", "b: layer", "u: copy", "u.1: copy", "y: copy"]
    first, second = place(graph, on_cpu=True).steps
    assert first.out.buffer is second.out.buffer is graph.outputs["y"].buffer
    assert (first.out.offset, second.out.offset) == (0, 8)
    assert (
        placement(first, True).pitches
        == placement(second, True).pitches
        == ((first.problem.result.name, 12),)
    )


def test_on_a_gpu_layers_write_dense_tensors_that_are_then_copied():
    placed = place(concatenation(), on_cpu=False)
    assert steps(placed) == ["a: layer", "b: layer", "u: copy", "u.1: copy"]
    assert not placement(step_named(placed, "a"), True).pitches


@pytest.mark.parametrize(("on_cpu", "copies"), [(True, []), (False, ["u.operand0: copy"])])
def test_a_slice_of_channels_is_copied_only_for_a_gpu(on_cpu, copies):
    body = "s = Slice(t, start, end, axis) u = Conv(s, w)"
    graph = before(place, channels_last(body, start=[4], end=[12], axis=[1], w=(8, 8, 1, 1)))
    assert steps(place(graph, on_cpu)) == [*copies, "u: layer"]


def test_a_copy_that_remains_computes_what_it_copies():
    text = "(float[3, 4, 5] x) => (float[] y) { a = Exp(x) y = Transpose(a) }"
    graph = before(place, model(text))
    assert steps(graph) == ["a: loop", "y: copy"]
    assert steps(place(graph, on_cpu=True)) == ["y: loop"]


@pytest.mark.parametrize(
    "blueprint",
    [None, Blueprint(method="winograd"), Blueprint(method="direct"), Blueprint(split_k=2)],
    ids=str,
)
def test_a_dense_block_is_written_in_place_by_every_method(blueprint):
    body = """a = Conv(t, w0) b = Conv<pads = [1, 1, 1, 1]>(a, w1) ab = Concat<axis = 1>(a, b)
        c = Conv<pads = [1, 1, 1, 1]>(ab, w2) abc = Concat<axis = 1>(a, b, c)
        d = Conv<pads = [1, 1, 1, 1]>(abc, w3) e = Add(d, a) f = Relu(t)
        u = Concat<axis = 1>(e, f)"""
    weights = {"w0": (16, 16, 1, 1), "w1": (5, 16, 3, 3), "w2": (8, 21, 3, 3), "w3": (16, 29, 3, 3)}
    proto = channels_last(body, **weights)
    artifact = checked(proto, blueprints=dict.fromkeys("bcd", blueprint))
    assert kinds(artifact) == ["layer"] * 4 + ["loop"]
