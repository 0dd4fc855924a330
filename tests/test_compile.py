"""The pipeline as a whole: its stages, and what a blueprint does to them."""

import re
from dataclasses import replace

import pytest

import convgen
from convgen import Blueprint
from tests.support.cpu import GEMM, LAYERS, assert_honoured, compiled, each_sample
from tests.support.numbers import check
from tests.support.process import ROOT, run_code

PRESETS = {
    "narrow": (128, 32, 32),
    "balanced": (128, 64, 32),
    "wide": (128, 128, 32),
    "deep": (128, 64, 64),
    "tall": (256, 64, 32),
}
GIVEN = Blueprint(tile=(4, 16, 1), partition=(4, 2, 64), split_k=1)


def test_every_stage_has_its_text():
    artifact = compiled(GEMM)
    marks = {
        "linalg": "linalg.matmul",
        "contraction": "linalg.contract",
        "transform": "tile_using_forall",
        "tiled": "convgen.method",
        "staged": "transform.structured.vectorize",
        "scheduled": "vector.fma",
        "llvm": "define ",
        "asm": ".text",
    }
    assert artifact.stages == tuple(marks)
    for stage, mark in marks.items():
        assert mark in artifact.ir(stage)
    assert "linalg." not in artifact.ir("scheduled")
    assert not re.search(r"atomicrmw f", artifact.ir("llvm"))
    with pytest.raises(convgen.ArtifactError, match="stage='ptx' must be one of 'linalg'"):
        artifact.ir("ptx")


def test_the_schedule_includes_the_sequences_of_the_pipeline_file():
    defined = re.findall(r"named_sequence (@\w+)", (ROOT / "pipelines/cpu.mlir").read_text())
    included = re.findall(r"include (@\w+)", compiled(GEMM).ir("staged"))
    assert included
    assert set(included) <= set(defined)


@pytest.mark.sampled(4)
@each_sample
def test_the_filled_blueprint_gives_the_same_bytes(problem, blueprint):
    artifact = compiled(problem, blueprint)
    filled = Blueprint.from_json(artifact.blueprint.to_json())
    assert None not in (
        filled.method,
        filled.tile_kind,
        filled.tile,
        filled.partition,
        filled.split_k,
    )
    assert convgen.compile(problem, filled).vmfb == artifact.vmfb


def test_another_process_and_folder_give_the_same_bytes(tmp_path, monkeypatch):
    problem = LAYERS["winograd"]
    here = compiled(problem).vmfb
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path / "cache"))
    run_code(f"from convgen import *; compile({problem!r}).save('other.vmfb')", cwd=tmp_path)
    assert (tmp_path / "other.vmfb").read_bytes() == here


def test_origin():
    assert (compiled(GEMM).origin, compiled(GEMM, GIVEN).origin) == ("inferred", "given")


@pytest.mark.parametrize(
    "change",
    [{"tile": (3, 16, 1)}, {"tile": (4, 16, 4)}, {"partition": (5, 1, 30)}, {"split_k": 3}],
    ids=str,
)
def test_a_field_changes_the_code_and_not_the_answer(change):
    changed = check(GEMM, replace(GIVEN, **change))
    assert_honoured(replace(GIVEN, **change), changed.blueprint)
    assert changed.ir("scheduled") != compiled(GEMM, GIVEN).ir("scheduled")


@pytest.mark.parametrize("splits", [7, 699, 701])
def test_splits_may_be_short_or_empty(splits):
    assert check(GEMM, Blueprint(split_k=splits)).blueprint.split_k == splits


@pytest.mark.sampled(2)
@pytest.mark.parametrize("problem", [GEMM, LAYERS["winograd"]], ids=["gemm", "conv"])
@pytest.mark.parametrize(("name", "block"), PRESETS.items())
def test_a_preset_rounds_its_block_to_the_tile(name, block, problem):
    filled = check(problem, Blueprint.preset(name)).blueprint
    for asked, tile, count in zip(block, filled.tile, filled.partition, strict=True):
        assert abs(tile * count - asked) < tile
    assert filled.preset_name is None
