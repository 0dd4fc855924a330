import pytest

from convgen import Blueprint, CompileError
from convgen._compile import schedule
from tests.support.cpu import GEMM, compiled, each_sample


@pytest.mark.sampled(4)
@each_sample
def test_the_dumped_payload_and_script_give_the_scheduled_stage(problem, blueprint):
    artifact = compiled(problem, blueprint)
    assert "linalg.generic" in artifact.ir("linalg")
    assert schedule(artifact.ir("linalg"), artifact.ir("transform")) == artifact.ir("scheduled")


def test_the_script_is_what_unrolls_the_tile():
    """Two blueprints that differ only in the script: swapping it swaps the multiply."""
    rolled, unrolled = (
        compiled(GEMM, Blueprint(tile=(4, 16, unroll), partition=(4, 2, 64 // unroll), split_k=1))
        for unroll in (1, 4)
    )
    crossed = schedule(rolled.ir("linalg"), unrolled.ir("transform"))
    assert crossed.count("vector.fma") == unrolled.ir("scheduled").count("vector.fma")
    assert crossed.count("vector.fma") > rolled.ir("scheduled").count("vector.fma")


def test_a_script_that_does_not_fit_its_payload_is_an_error():
    short, tall = (compiled(GEMM, Blueprint(tile=(rows, 16, 1))) for rows in (3, 6))
    with pytest.raises(CompileError, match="transform script failed"):
        schedule(tall.ir("linalg"), short.ir("transform"))
