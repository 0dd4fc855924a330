"""When a new shape compiles. A program here is only the extents that it was built for."""

import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convgen.onnx
from convgen import CompileError, Dynamic, OperandError, ProblemError
from convgen._driver.specialising import Specialisations
from convgen.onnx._remembering import Source
from tests.network.models import assert_close, model, reference


class Caller:
    def __init__(self, least, check=lambda allowed: None, **options):
        self.programs, self.built, self._check = Specialisations(least, **options), [], check

    def build(self, allowed):
        self._check(allowed)
        self.built.append(allowed)
        return allowed

    def __call__(self, *lengths, call=lambda program: program):
        return self.programs.run(lengths, self.build, call)


def dynamic_axes(allowed):
    return [axis for axis, n in enumerate(allowed) if isinstance(n, Dynamic)]


def test_only_the_axes_that_have_varied_turn_dynamic():
    run = Caller([0, 0])
    assert run(2, 5) == (2, 5)
    assert run(3, 5) == run(768, 5) == run(0, 5) == (Dynamic(768, 3), 5)
    assert run(2, 6) == run(32, 96) == (Dynamic(32, 2), Dynamic(96, 6))
    assert (run(2, 5), run(4, 5)) == ((2, 5), (Dynamic(768, 3), 5))  # the least dynamic that fits
    assert len(run.built) == 3
    assert run(769, 5) == (Dynamic(769 * 16, 769), Dynamic(80, 5))


def test_some_axes_turn_dynamic_together_after_some_fixed_shapes():
    run = Caller([0] * 3, fixed_first=2, together=slice(1, None))
    assert [dynamic_axes(run(1, 4, n)) for n in (4, 5, 6)] == [[], [], [1, 2]]
    assert dynamic_axes(Caller([0, 0], fixed_first=0)(2, 2)) == [0, 1]


def test_an_axis_that_is_too_short_stays_fixed():
    run = Caller([2, 2], fixed_first=0)
    assert [dynamic_axes(run(n, 9)) for n in (3, 2, 1, 0)] == [[0, 1], [0, 1], [1], [1]]


@pytest.mark.parametrize(
    ("limit", "error", "expected"),
    [(100, ProblemError, Dynamic(80, 10)), (10, ProblemError, 10), (100, CompileError, 10)],
)
def test_the_headroom_shrinks_until_a_program_is_accepted(limit, error, expected):
    def check(allowed):
        if dynamic_axes(allowed) and allowed[0].max > limit:
            raise error

    assert Caller([0], check, fixed_first=0)(10) == (expected,)


def test_a_shape_that_cannot_compile_leaves_no_trace():
    def check(allowed):
        if allowed[1] != 3:
            raise ProblemError(f"{allowed[1]} channels")

    run = Caller([0, 0], check)
    run(1, 3)
    with pytest.raises(ProblemError, match=r"^4 channels"):
        run(1, 4)
    assert dynamic_axes(run(2, 3)) == [0]


def test_a_refused_call_gets_one_more_dynamic_program_and_then_a_fixed_one():
    def needs_the_typical_parity(program):
        if (program[0].typical - length) % 2:
            raise OperandError
        return program[0].typical

    def needs_a_fixed_program(program):
        if dynamic_axes(program):
            raise OperandError
        return program

    run = Caller([0], fixed_first=0)
    for length, typical in (4, 4), (5, 5), (6, 4), (7, 5):
        assert run(length, call=needs_the_typical_parity) == typical
    assert run(9, call=needs_a_fixed_program) == run(9) == (9,)
    assert len(run.built) == 4


def test_a_call_that_is_wrong_gets_the_fixed_programs_error():
    def refuse(program):
        raise OperandError(str(program))

    run = Caller([0], fixed_first=0)
    for _ in range(2):
        with pytest.raises(OperandError, match=r"^\(3,\)$"):
            run(3, call=refuse)
    assert len(run.built) == 2


def test_the_likely_axes_turn_dynamic_with_the_first_that_varies():
    run = Caller([0] * 3, likely={0, 2})
    assert [dynamic_axes(run(n, 3, 8)) for n in (1, 2)] == [[], [0, 2]]
    for length in [*range(20, 40)] * 10:
        run(2, 3, length)
    assert len(run.built) == 2


@pytest.mark.parametrize("fixed_first", [0, 100])
def test_only_the_latest_programs_are_kept(fixed_first):
    programs, built = Specialisations([0], fixed_first=fixed_first, keep=2), []

    def build(allowed):
        built.append(weakref.ref(program := set(allowed)))
        return program

    for power in range(5):
        programs.run((1000**power,), build, len)
    gc.collect()
    assert [program() is not None for program in built] == [False] * 3 + [True] * 2


def test_threads_that_meet_new_shapes_at_once_compile_once():
    arrived = threading.Barrier(4)
    run = Caller([0], fixed_first=0)
    find = run.programs.dynamic_for

    def find_together(lengths):
        if not (found := find(lengths)):
            arrived.wait(60)
        return found

    run.programs.dynamic_for = find_together
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(run, range(5, 9)))) == len(run.built) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_compiles_though_it_was_forked_during_a_compile():
    is_compiling, may_finish = threading.Event(), threading.Event()
    run = Caller([0], lambda allowed: allowed == (1,) and (is_compiling.set(), may_finish.wait()))
    with ThreadPoolExecutor(1) as threads:
        threads.submit(run, 1)
        is_compiling.wait()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os._exit(run(2) != (2,))
            finally:
                os._exit(1)
        may_finish.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.fixture
def networks(monkeypatch):
    """For each network that has been loaded, whether it is dynamic."""
    seen, load = [], convgen.load

    def noting(contents, **options):
        loaded = load(contents, **options)
        seen.append(any(spec.dynamic_axes for spec in loaded.inputs))
        return loaded

    monkeypatch.setattr(convgen, "load", noting)
    monkeypatch.setattr(Source, "learnt", lambda *_: [])
    return seen


def assert_runs(proto, *calls):
    prepared, draw = convgen.onnx.prepare(proto), np.random.default_rng(0)
    for shapes in calls:
        inputs = [draw.standard_normal(shape, np.float32) for shape in shapes]
        assert_close(tuple(prepared.run(inputs)), reference(proto, inputs))
    return prepared


def test_an_onnx_model_stops_compiling_after_the_second_size(networks):
    proto = model("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    prepared = assert_runs(proto, *([n, n] for n in (3, 4, 1000, 2, 3)))
    assert networks == [False, True]
    for _ in range(40):
        assert prepared.run([np.ones(7, np.float32)] * 2).y.tolist() == [0] * 7
    assert networks == [False, True]


def test_an_onnx_axis_may_be_broadcast_after_it_has_varied(networks):
    proto = model("(float[n] a, float[m] b) => (float[k] y) { y = Sub(a, b) }")
    prepared = assert_runs(proto, [3, 3], [4, 4], [4, 1], [6, 1], [5, 5])
    assert networks == [False, True, True]
    with pytest.raises(ProblemError, match=r"equal length \(not 4 and 5\)"):
        prepared.run([np.ones(4, np.float32), np.ones(5, np.float32)])


def test_an_onnx_model_that_compares_sizes_is_right_on_both_sides(networks):
    text = "(float[n] x) => (float[m] y) { y = Slice(x, start, end) }"
    assert_runs(model(text, start=[0], end=[5]), [9], [8], [3], [4], [7])
    assert networks == [False, True, True]


def test_an_onnx_model_that_refuses_a_dynamic_axis_compiles_for_each_shape(networks):
    text = "(float[1, n, 1] x, float[n] window) => (float[] y) { y = STFT(x, step, window) }"
    assert_runs(model(text, step=1), *([(1, n, 1), n] for n in (2, 3, 2)))
    assert networks == [False, False]
