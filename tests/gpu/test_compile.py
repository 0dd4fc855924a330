"""The stages of a GPU artifact, and the manual's examples."""

from dataclasses import replace

import pytest

import convgen
from convgen import Blueprint, Conv, Dynamic
from convgen._codegen.scheduling import schedule
from convgen._driver.cache.build import EARLY_STAGES
from convgen._program.kernel import kernel_program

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
    linalg, transform, staged, scheduled = map(
        artifact.ir, ("linalg", "transform", "staged", "scheduled")
    )
    assert tuple(s for s in artifact.stages if s != "sass") == (*EARLY_STAGES, *later)
    assert "linalg.generic" in staged
    assert "linalg." not in scheduled
    assert schedule(staged, artifact.target) == scheduled
    assert word in artifact.ir(later[-1])
    assert target == "vulkan" or artifact.ir("ptx").encode() in artifact.vmfb
    assert convgen.compile_mlir(linalg, transform, target=target).vmfb == artifact.vmfb


@pytest.mark.parametrize(("batch", "splits"), [(2, 1), (Dynamic(4), 1), (2, 2)], ids=str)
def test_the_phases_of_a_data_gradient_write_straight_into_out(batch, splits):
    problem = replace(PROBLEM, batch=batch, op="backward_data", stride=(1, 2))
    artifact = convgen.compile(problem, Blueprint(split_k=splits), target="vulkan")
    program = kernel_program(artifact._source.build.info)
    (dispatches,) = program.calls
    last_places = [dispatch.places[-1][:2] for dispatch in dispatches]
    assert last_places.count(("port", 2)) == 2
    assert bool(program.header.slots) == (splits > 1)
