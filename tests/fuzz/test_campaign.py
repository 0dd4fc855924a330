import os
import signal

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


def fails_past_a_size(case):
    return "too large" if case.problem.result.size > 1 else None


def test_a_failure_is_shrunk():
    check = f"{__name__}:fails_past_a_size"
    drawn, shrunk = (campaign.run("cpu", 1, shrink=it, check=check).failure for it in (False, True))
    assert shrunk[1] == "too large"
    assert shrunk[0].problem.result.size < drawn[0].problem.result.size
