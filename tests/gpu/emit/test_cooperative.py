"""`cmma` on Vulkan. Debian's lavapipe has no cooperative matrices, and conda-forge's has."""

import pytest

import convgen
from convgen import Blueprint, Dynamic, Epilogue, Gemm, Target, TargetError
from tests.gpu.emulated.cases import layer
from tests.gpu.tools import check_on_vulkan

LAVAPIPE = Target("vulkan", subgroup_size=8, features=["cooperative_matrix_8x8x8"])
BLOCK = {"partition": (2, 2, 2), "stage": (2, 2, 1)}
CASES = [
    (layer(epilogue=Epilogue(bias=True, activation="relu")), {}),
    (layer("backward_data", layout="channels_first"), BLOCK | {"depth": 1, "persistent": True}),
    (layer("backward_weight"), BLOCK | {"algorithm": "simple_sync_strided", "split_k": 2}),
    (Gemm(20, 24, 4200, dtype="f8e4m3", a_layout="col", b_layout="col"), {"split_k": 1}),
    (Gemm(Dynamic(40), 24, 40, dtype="f16"), {}),
]


def test_it_is_inferred_and_uses_vulkans_memory_model():
    artifact = convgen.compile(CASES[0][0], target=LAVAPIPE)
    assert artifact.blueprint.tile_kind == "cmma"
    for word in (
        "CooperativeMatrixMulAdd",
        "Logical Vulkan",
        "MakeVisible",
        "NonPrivatePointer",
        "SubgroupId",
    ):
        assert word in artifact.ir("spirv")


@pytest.mark.parametrize(("problem", "fields"), CASES, ids=range(len(CASES)))
def test_a_device_runs_it_or_says_what_it_lacks(vulkan, problem, fields):
    if LAVAPIPE.features[0] in vulkan.limits.features and 8 in vulkan.limits.subgroup_sizes:
        check_on_vulkan(problem, Blueprint(**fields), LAVAPIPE)
    else:
        with pytest.raises(TargetError, match=r"cooperative_matrix_8x8x8|subgroup_size=8"):
            convgen.compile(problem, Blueprint(**fields), target=LAVAPIPE).load()
