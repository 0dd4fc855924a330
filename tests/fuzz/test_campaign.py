import os
import signal

from convgen import Epilogue
from tests.fuzz import campaign


def test_a_short_seeded_run_finds_nothing():
    outcome = campaign.run("cpu", seed=0, length=6, shrink=False)
    assert outcome.failure is None, "{}\n{}".format(*outcome.failure)
    assert len(outcome.passed) > 3


def crashes_on_a_bias(case):
    if case.problem.epilogue.bias:
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_crash_is_survived_and_reported():
    outcome = campaign.run("cpu", seed=0, shrink=False, check=f"{__name__}:crashes_on_a_bias")
    case, report = outcome.failure
    assert case.problem.epilogue.bias
    assert "died of signal 9" in report


def fails_on_a_bias(case):
    return "has a bias" if case.problem.epilogue.bias else None


def test_a_failure_is_shrunk():
    check = f"{__name__}:fails_on_a_bias"
    drawn, shrunk = (campaign.run("cpu", 1, shrink=it, check=check).failure for it in (False, True))
    assert shrunk[1] == "has a bias"
    assert shrunk[0].problem.epilogue == Epilogue(bias=True) != drawn[0].problem.epilogue
