import functools

import numpy as np
import pytest

import convgen
from convgen import ArtifactError, Conv
from tests.support.compilers import TINY
from tests.support.numbers import assert_matches_reference, check_kernel, random_operands
from tests.support.process import iree_run_module

CONV = Conv(batch=1, in_channels=4, out_channels=4, size=9, kernel=2, strict=True)
# Such as PyTorch gives its layers, and as an executable has.
PROBLEMS = {"layer1.0.conv": CONV, "kernel": TINY, "0": TINY, "grün 1/2": CONV}


@functools.cache
def bundled(target):
    artifacts = convgen.compile_many(PROBLEMS.values(), target=target)
    return convgen.bundle(dict(zip(PROBLEMS, artifacts, strict=True)))


@pytest.mark.parametrize(("target", "device"), [("cpu", "local-task"), ("vulkan", "vulkan")])
def test_convgen_and_iree_run_each_kernel_by_its_name(target, device, request, tmp_path):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    path = tmp_path / "network.vmfb"
    bundled(target).save(path)
    for name, problem in PROBLEMS.items():
        kernel, operands = convgen.load(path, name=name), random_operands(problem)
        assert (kernel.problem, kernel.target) == (problem, bundled(target).target)
        result = iree_run_module(path, name, operands, device)
        assert_matches_reference(problem, operands, result)
        np.testing.assert_array_equal(result, kernel(*operands))


def test_a_cuda_bundle_holds_each_distinct_kernel_once():
    joined = bundled("cuda:sm_80")
    assert joined.vmfb.count(b".target sm_80") == 2
    for artifact in joined.artifacts.values():
        assert artifact.ir("ptx").encode() in joined.vmfb


def test_a_bundle_of_one_needs_no_name():
    check_kernel(convgen.bundle({"only": convgen.compile(TINY)}).load())


@pytest.mark.parametrize(("name", "message"), [(None, "4 kernels"), ("main", "named 'main'")])
def test_a_wrong_name_lists_the_right_ones(name, message):
    with pytest.raises(ArtifactError, match=f"{message}.*'layer1.0.conv', 'kernel'"):
        bundled("cpu").load(name=name)


def test_what_cannot_be_joined_is_refused():
    one, other = convgen.compile(TINY), convgen.compile(TINY, target="vulkan")
    for artifacts, message in [
        ({}, "one name or more"),
        ([one], "must map"),
        ({"__init": one}, "no '__' or 'hal.' at its start"),
        ({"": one}, "1 to 255 characters"),
        ({"a": TINY}, "must be what compile returns"),
        ({"a": one, "b": other}, "a bundle for each target"),
    ]:
        with pytest.raises(ArtifactError, match=message):
            convgen.bundle(artifacts)
