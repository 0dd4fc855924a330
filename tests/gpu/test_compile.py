"""The stages of a GPU artifact, and the manual's examples."""

import pytest

import convgen
from convgen import Blueprint, Conv
from convgen._scheduled import schedule

PROBLEM = Conv(batch=2, in_channels=8, out_channels=16, size=(9, 9), kernel=3)


@pytest.mark.parametrize(
    ("target", "later", "word"),
    [
        ("vulkan", ("spirv",), "spirv.ControlBarrier"),
        ("cuda:sm_90a", ("llvm", "ptx"), ".target sm_90a"),
    ],
)
def test_the_stages_are_what_went_into_the_vmfb(target, later, word):
    artifact = convgen.compile(PROBLEM, Blueprint(tile_size="min"), target=target)
    linalg, transform, scheduled = map(artifact.ir, artifact.stages[:3])
    assert artifact.stages == ("linalg", "transform", "scheduled", *later)
    assert "linalg.generic" in linalg
    assert "linalg." not in scheduled
    assert schedule(linalg, transform) == scheduled
    assert word in artifact.ir(later[-1])
    assert target == "vulkan" or artifact.ir("ptx").encode() in artifact.vmfb
    assert convgen.compile(PROBLEM, artifact.blueprint, target=target).vmfb == artifact.vmfb
