"""The tuner with real compiles and timings. No test depends on which candidate is faster."""

import pty
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import convgen
from convgen import Blueprint, BlueprintError, Epilogue, Gemm, Target, TargetError
from convgen._driver import stopwatch
from convgen._driver.cache import records
from convgen._driver.tuning import tune_each
from convgen._driver.tuning.options import TuningOptions
from convgen._driver.tuning.trials import RejectedError, Trials
from convgen._runtime.container import seal, unseal
from tests.support.compilers import TINY, replace_iree_compile
from tests.support.cpu import runs_here
from tests.support.numbers import check_kernel
from tests.support.process import run_code, start, wait_until
from tests.support.tuning import AMPLE, SPLIT, filled, offer_only, record


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_compile_uses_the_winner(target, monkeypatch, request):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    offer_only(SPLIT, assign=monkeypatch.setattr)
    (outcome,) = tune_each([TINY], TuningOptions(Target(target), AMPLE))
    assert list(outcome.timed) == [filled(each, target=target) for each in (Blueprint(), SPLIT)]
    artifact = convgen.compile(TINY, target=target)
    assert (artifact.origin, artifact.blueprint) == ("tuned", outcome.blueprint)
    assert outcome.record.seconds <= outcome.record.inferred_seconds
    check_kernel(artifact.load())


@pytest.mark.long
def test_cuda_is_tuned_on_the_device_that_is_present():
    code = """
        import convgen
        from convgen._driver.tuning import trials
        from tools.ptx import emulated
        from tests.support.tuning import *

        class EmulatingWorker(trials.Worker):
            def __init__(self):
                super().__init__()
                enter = "import tools.ptx as p; p.session = p.emulated(); p.session.__enter__()"
                self.call("builtins:exec", enter, {}, seconds=AMPLE)

        trials.Worker = EmulatingWorker
        offer_only()
        with emulated():
            winner = convgen.tune(TINY, target="cuda", budget=AMPLE)
            artifact = convgen.compile(TINY, target="cuda")
        print(artifact.origin, artifact.blueprint == winner)
    """
    assert run_code(code).split() == ["tuned", "True"]


def test_a_record_gives_way_to_a_new_tune_only_after_its_turn(monkeypatch):
    offer_only(assign=monkeypatch.setattr)
    records.keep(earlier := record(blueprint=filled(SPLIT)))
    assert convgen.tune(TINY, budget=1e-3) == earlier.blueprint
    assert records.everything() == [earlier]
    (outcome,) = tune_each([TINY], TuningOptions(Target("cpu"), AMPLE))
    assert earlier.blueprint in outcome.timed
    assert records.everything() == [outcome.record] != [earlier]


@pytest.fixture
def trials():
    trials = Trials(TINY, Target("cpu"), None, None, time.monotonic() + AMPLE)
    trials.build([filled(Blueprint()), filled(SPLIT)], AMPLE)
    yield trials
    trials.close()


def test_wrong_numbers_a_crash_and_a_hang_reject_only_their_candidate(trials):
    good, bad = filled(Blueprint()), filled(SPLIT)
    assert [len(each) for each in trials.race([good, bad], 3)] == [3, 3]

    doubled = convgen.compile(replace(TINY, epilogue=Epilogue(alpha=2.0))).vmfb
    trials._vmfbs[bad] = seal(unseal(doubled, "").replace(b'"alpha": 2.0', b'"alpha": 1.0'))
    with pytest.raises(RejectedError, match=r"Its error is .*, where 1e-05 is allowed"):
        trials.race([good, bad], 1)

    for fault, message in ("os.abort()", "died of signal 6"), ("time.sleep(999)", "ran for over"):
        patch = "import os, time, convgen._driver.stopwatch as s\n"
        patch += f"s.load_bytes = lambda *_: {fault}"
        trials._worker.call("builtins:exec", patch, {}, seconds=AMPLE)
        trials._patience = 0.1 if "sleep" in fault else AMPLE
        with pytest.raises(RejectedError, match=message):
            trials.race([bad], 1)
        trials._patience = AMPLE
        assert trials.race([good], 1)


def test_the_budget_ends_a_compile_that_hangs(monkeypatch, tmp_path):
    replace_iree_compile(monkeypatch, tmp_path, "sleep 9999")
    problem = TINY.at(9)
    with pytest.warns(RuntimeWarning, match=r"budget=0\.5 s was too short to time Gemm"):
        assert convgen.tune(problem, budget=0.5) == filled(Blueprint(), problem)
    assert not records.everything()


def test_one_blueprint_alone_is_not_recorded_as_tuned(monkeypatch):
    build = Trials.build
    monkeypatch.setattr(
        Trials,
        "build",
        lambda trials, some, seconds: (
            build(trials, some, seconds)[:1] if some[0] == filled(Blueprint()) else []
        ),
    )
    offer_only(SPLIT, assign=monkeypatch.setattr)
    with pytest.warns(RuntimeWarning, match=r"more than one blueprint .* No record is kept"):
        assert convgen.tune(TINY, budget=AMPLE) == filled(Blueprint())
    assert not records.everything()


def test_it_shows_progress_and_keeps_what_it_had_on_ctrl_c(monkeypatch, tmp_path):
    for each in Blueprint(), SPLIT:
        convgen.compile(TINY, filled(each))
    replace_iree_compile(monkeypatch, tmp_path, f"touch '{tmp_path}/started'; sleep 9999")
    monkeypatch.setenv("TERM", "xterm")
    code = f"""
        import psutil, signal
        from convgen import *
        from convgen._driver import tuning as _tuning
        from convgen._driver.tuning import search
        from tests.support.tuning import offer_only

        signal.signal(signal.SIGINT, signal.default_int_handler)
        _tuning._LARGEST_BATCH = 1  # so that the first two blueprints are timed before the third
        search.most_promising = lambda estimates, measured, open_ones, count: open_ones[:count]
        offer_only(Blueprint(split_k=2), Blueprint(split_k=3))
        try:
            tune({TINY}, budget={AMPLE})
        except KeyboardInterrupt:
            print(psutil.Process().children(recursive=True))
    """
    screen, terminal = pty.openpty()
    with start(code, stderr=terminal) as process, open(screen, "rb", 0) as shown, open(terminal):
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "[]\n"
        assert b"Tuning: 2 timed" in shown.read(2**16)
    assert convgen.compile(TINY).origin == "tuned"


def test_timings_exclude_each_other():
    inside, most = set(), []

    def time_something(number):
        with stopwatch.alone():
            inside.add(number)
            time.sleep(0.02)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(time_something, range(4)))
    assert most == [1] * 4


def test_an_empty_problem_needs_no_timing():
    assert convgen.tune_many([Gemm(0, 4, 4), Gemm(4, 4, 0)])[1] == filled(
        Blueprint(), Gemm(4, 4, 0)
    )
    assert not records.everything()


@pytest.mark.parametrize("budget", [0, -1, float("nan"), float("inf"), "30", True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(BlueprintError, match="must be a number of seconds above 0"):
        convgen.tune(TINY, budget=budget)


def test_a_device_that_cannot_run_it_is_refused():
    foreign = "cpu:x86-64-v3" if runs_here("cpu:aarch64") else "cpu:neoverse-v1"
    with pytest.raises(TargetError, match="Tuning runs kernels, and this CPU lacks"):
        convgen.tune(TINY, target=foreign)
    with pytest.raises(TargetError, match="threads=0 must be at least 1"):
        convgen.tune(TINY, budget=AMPLE, threads=0)
