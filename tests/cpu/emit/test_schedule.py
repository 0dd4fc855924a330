import pytest

from convgen import Blueprint, CompileError, Gemm
from convgen._compile import schedule
from tests.support.cpu import GEMM, compiled


@pytest.mark.parametrize("tile", [(3, 8, 1), (4, 16, 1), (2, 32, 4)])
def test_the_script_leaves_one_fma_for_each_register_and_step(tile):
    rows, width, unroll = tile
    blueprint = Blueprint(tile=tile, partition=(2, 2, 64 // unroll), split_k=1)
    artifact = compiled(Gemm(24, 64, 64), blueprint, target="cpu:x86-64-v3")
    assert "vector.fma" not in artifact.ir("linalg")
    assert "linalg." not in artifact.ir("scheduled")
    assert artifact.ir("scheduled").count("vector.fma") == rows * width // 8 * unroll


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
