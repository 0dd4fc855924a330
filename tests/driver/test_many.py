from concurrent.futures import ThreadPoolExecutor

import pytest

import convgen
from convgen import Gemm, ProblemError, TargetError
from tests.support.compilers import TINY, count_compiles, tiny_build


def test_artifacts_come_in_order_and_each_is_compiled_once(monkeypatch, tmp_path):
    requests = count_compiles(monkeypatch, tiny_build())
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path))
    problems = [TINY.at(m) for m in (3, 1, 3, 2)]
    assert [each.problem for each in convgen.compile_many(iter(problems))] == problems
    with ThreadPoolExecutor(1) as executor:
        convgen.compile_many([*problems, TINY], executor=executor)
    assert sorted(request.problem.m for request in requests) == [1, 2, 3, 4]
    assert convgen.compile_many([]) == []


def test_a_failure_names_its_problem():
    with pytest.raises(TargetError, match=r"^Gemm\(m=65536, .*Vulkan"):
        convgen.compile_many([Gemm(2**16, 2**16, 4)], target="vulkan")


def test_bad_arguments_are_refused():
    with pytest.raises(ProblemError, match="must be a list of problems"):
        convgen.compile_many(TINY)
    with pytest.raises(ProblemError, match="problem='conv' must be a Conv or a Gemm"):
        convgen.compile_many([TINY, "conv"])
    with pytest.raises(TypeError, match="executor=4 must be"):
        convgen.compile_many([TINY], executor=4)
