import gc
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from convgen import Blueprint, Epilogue, Gemm, OperandError
from tests.support.cpu import METHODS, compiled, layer_for
from tests.support.numbers import assert_matches_reference, random_operands, run

# Square, so that any of its matrices can stand in for the result.
PROBLEM = Gemm(200, 200, 200, b_layout="col", epilogue=Epilogue(beta=0.5, bias=True))


@pytest.fixture
def kernel():
    return compiled(PROBLEM).load()


@pytest.fixture
def operands():
    return random_operands(PROBLEM)


@pytest.fixture
def expected(kernel, operands):
    result = run(kernel, *operands)
    assert_matches_reference(PROBLEM, operands, result)
    return result


def misaligned(array, offset):
    memory = np.empty(array.nbytes + offset, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


WRITABLE_FORMS = {
    "other_order": lambda array: np.array(array, order="F" if array.flags.c_contiguous else "C"),
    "every_second": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "off_a_vector": lambda array: misaligned(array, 4),
    "off_an_element": lambda array: misaligned(array, 1),
    "torch": torch.tensor,
}


@pytest.mark.parametrize(
    "form", [*WRITABLE_FORMS.values(), read_only], ids=[*WRITABLE_FORMS, "read_only"]
)
def test_operands_may_lie_in_any_way(kernel, operands, expected, form):
    np.testing.assert_array_equal(kernel(*map(form, operands)), expected)


@pytest.mark.parametrize("form", WRITABLE_FORMS.values(), ids=WRITABLE_FORMS)
def test_out_may_lie_in_any_way(kernel, operands, expected, form):
    out = form(np.full_like(expected, np.nan))
    assert kernel(*operands, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_operands_may_be_broadcast(kernel, operands):
    broadcast = [np.broadcast_to(array[:1], array.shape) for array in operands]
    assert_matches_reference(PROBLEM, broadcast, kernel(*broadcast))


@pytest.mark.parametrize("form", WRITABLE_FORMS.values(), ids=WRITABLE_FORMS)
def test_bound_operands_may_lie_in_any_way(kernel, operands, expected, form):
    a, b, bias, residual = operands
    bound = kernel.bind(b=form(b), bias=form(bias), residual=form(residual))
    np.testing.assert_array_equal(bound(a), expected)


def test_narrow_tensors_go_in_and_come_back_as_ml_dtypes():
    problem = Gemm(20, 20, 20, dtype="bf16")
    kernel, operands = compiled(problem).load(), random_operands(problem)
    a, b = (torch.tensor(array.astype(np.float32)).bfloat16() for array in operands)
    result = kernel(a, b.T.contiguous().T)
    assert_matches_reference(problem, operands, result)
    kernel(a, b, out=a)
    np.testing.assert_array_equal(a.float(), result.astype(np.float32))
    with pytest.raises(OperandError, match="a has its bytes swapped"):
        kernel(operands[0].view(operands[0].dtype.newbyteorder()), b)


def test_operands_by_name(kernel, operands, expected):
    a, b, bias, residual = operands
    np.testing.assert_array_equal(kernel(a, residual=residual, bias=bias, b=b), expected)


@pytest.mark.parametrize("split_k", [None, 3])
@pytest.mark.parametrize("shared", [0, 1, 3], ids=["a", "b", "residual"])
def test_out_may_be_an_operand(operands, shared, split_k):
    kernel = compiled(PROBLEM, Blueprint(split_k=split_k)).load()
    expected = kernel(*operands)
    np.testing.assert_array_equal(kernel(*operands, out=operands[shared]), expected)


@pytest.mark.parametrize("shared", [0, 3], ids=["a", "residual"])
@pytest.mark.parametrize(
    "overlap",
    [lambda rows: rows[:-1], lambda rows: rows[1:].T, lambda rows: rows[:0:-1]],
    ids=["shifted", "transposed", "reversed"],
)
def test_out_may_overlap_an_operand_in_part(kernel, operands, expected, shared, overlap):
    rows = np.vstack([operands[shared][:1], operands[shared]])
    operands[shared] = rows[1:]
    np.testing.assert_array_equal(kernel(*operands, out=overlap(rows)), expected)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_may_write_over_its_residual(method):
    """The infinity makes Winograd compute a tile twice."""
    problem = replace(layer_for(method), epilogue=Epilogue(beta=1.0, activation="relu"))
    kernel = compiled(problem, Blueprint(method=method)).load()
    image, weight, residual = random_operands(problem)
    image[0, 5, 5, 0] = np.inf
    expected = kernel(image, weight, residual)
    bound = kernel.bind(weight=weight)
    weight[...] = np.nan
    np.testing.assert_array_equal(bound(image, residual, out=residual), expected)


def test_a_result_outlives_later_calls_and_its_kernel(operands, expected):
    kernel = compiled(PROBLEM).load()
    result = kernel(*operands)
    kernel(*random_operands(PROBLEM, seed=1))
    del kernel
    gc.collect()
    np.testing.assert_array_equal(result, expected)


def test_ordinary_arrays_are_not_copied(kernel, operands, expected):
    kernel(*operands, out=expected)
    tracemalloc.start()
    kernel(*operands, out=expected)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < expected.nbytes // 10


def test_bind_takes_a_snapshot(kernel, operands, expected):
    a, b, bias, residual = operands
    bound = kernel.bind(b=b).bind(bias=bias)
    other = kernel.bind(b=b + 1)
    b[...], bias[...] = np.nan, np.nan
    assert [spec.name for spec in bound.operands] == ["a", "residual"]
    np.testing.assert_array_equal(run(bound, a, residual), expected)
    assert np.isnan(other(a, bias, residual)).all()


def test_bind_never_compiles(kernel, operands, expected, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    named = {spec.name: array for spec, array in zip(PROBLEM.operands, operands, strict=True)}
    np.testing.assert_array_equal(kernel.bind(**named)(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, a, *rest: k(a.astype(np.float64), *rest), "a has dtype float64 and must have"),
        (lambda k, a, *rest: k(a.astype(">f4"), *rest), "a has its bytes swapped"),
        (lambda k, a, *rest: k(a, *rest, out=a.astype(">f4")), "out has its bytes swapped"),
        (lambda k, a, *rest: k(a[1:], *rest), "a has shape (199, 200) and must have (200, 200)"),
        (lambda k, a, *rest: k(a.tolist(), *rest), "a is a list"),
        (lambda k, a, *rest: k(np.ma.array(a), *rest), "a is a masked array"),
        (lambda k, a, *rest: k(torch.tensor(a, requires_grad=True), *rest), "a cannot be read"),
        (lambda k, a, b, *rest: k(a, b), "Missing bias, residual"),
        (lambda k, a, *rest: k(a, *rest, a), "Got 5 operands"),
        (lambda k, a, *rest: k(a, *rest, a=a), "a is given both by position and by name"),
        (lambda k, a, *rest: k(a, *rest, scale=a), "scale is not an open operand"),
        (lambda k, a, *rest: k.bind(a=a).bind(a=a), "a is not an open operand"),
        (lambda k, a, *rest: k.bind(bias=a), "bias has shape (200, 200)"),
        (lambda k, a, *rest: k(a, *rest, out=a.ravel()), "out has shape (40000,)"),
        (lambda k, a, *rest: k(a, *rest, out=a.view(np.int32)), "out has dtype int32"),
        (lambda k, a, *rest: k(a, *rest, out=read_only(a)), "out is read-only"),
        (lambda k, a, *rest: k(a, *rest, out=torch.zeros(200).expand(200, 200)), "share memory"),
    ],
)
def test_a_bad_operand_is_refused_by_name(kernel, operands, call, message):
    with pytest.raises(OperandError, match=re.escape(message)):
        call(kernel, *operands)
