"""The planners' candidates, refusals and figures, for the tuner and for `explain`."""

from convgen._core.search_space import Facts, Ranking, Survey, block
from convgen._cpu.search_space import CpuSurvey
from convgen._gpu.search_space import GpuSurvey
from convgen._problem import Problem
from convgen._target import Target

__all__ = ["Facts", "Ranking", "Survey", "block", "survey"]


def survey(problem: Problem, target: Target) -> Survey:
    return (CpuSurvey if target.kind == "cpu" else GpuSurvey)(problem, target)
