"""The planners' candidates, refusals and figures, for the tuner and for `explain`."""

from convgen._plan.survey.base import Facts, Ranking, Survey, block
from convgen._plan.survey.cpu import CpuSurvey
from convgen._plan.survey.gpu import GpuSurvey
from convgen._problem import Problem
from convgen._target import Target

__all__ = ["Facts", "Ranking", "Survey", "block", "survey"]


def survey(problem: Problem, target: Target) -> Survey:
    return (CpuSurvey if target.kind == "cpu" else GpuSurvey)(problem, target)
