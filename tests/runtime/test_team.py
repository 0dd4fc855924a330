"""Kernels among threads, signals and forks."""

import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convgen import Blueprint
from tests.support.cpu import GEMM, LAYERS, compiled
from tests.support.numbers import check_kernel, random_operands, run
from tests.support.process import run_code

SPLIT = Blueprint(split_k=3)


def test_several_threads_call_several_kernels_at_once():
    artifacts = compiled(GEMM, SPLIT), compiled(LAYERS["winograd"])
    kernels = [artifact.load(threads=3) for artifact in artifacts]
    jobs = [(kernel, seed, check_kernel(kernel, seed)) for kernel in kernels for seed in range(3)]

    def repeat(kernel, seed, expected):
        operands = random_operands(kernel.problem, seed)
        for _ in range(30):
            np.testing.assert_array_equal(run(kernel, *operands), expected)

    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(repeat, *zip(*jobs, strict=True)))


def test_workers_wake_from_sleep():
    kernel = compiled(GEMM, SPLIT).load(threads=4)
    for seed in range(5):
        check_kernel(kernel, seed)
        time.sleep(0.02)


PROGRAMS = {
    "fork": """
        check_kernel(kernel)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        check_kernel(kernel, seed=1)
    """,
    "fork_during_a_call": """
        threading.Thread(target=call_for_ever, daemon=True).start()
        for _ in range(5):
            time.sleep(0.01)
            if not (child := os.fork()):
                np.testing.assert_array_equal(kernel(*operands), expected)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
    """,
    "exit_during_a_call": """
        threading.Thread(target=call_for_ever, daemon=True).start()
        time.sleep(0.05)
    """,
    "first_kernel_dropped": """
        del kernel
        gc.collect()
        check_kernel(convgen.load(sys.argv[1], threads=3))
    """,
    "signals": """
        signal.signal(signal.SIGUSR1, lambda *_: None)
        for _ in range(20):
            time.sleep(0.005)
            for thread in threading.enumerate():
                signal.pthread_kill(thread.ident, signal.SIGUSR1)
            np.testing.assert_array_equal(kernel(*operands), expected)
    """,
    "threads_are_as_many_as_asked": """
        assert threading.active_count() == 3
    """,
}
_PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import convgen
from tests.support.numbers import check_kernel, random_operands

kernel = convgen.load(sys.argv[1], threads=3)
operands, expected = random_operands(kernel.problem), check_kernel(kernel)

def call_for_ever():
    while True:
        kernel(*operands)
"""


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_process_gets_right_answers_and_exits_cleanly(program, tmp_path):
    compiled(GEMM, SPLIT).save(tmp_path / "kernel.vmfb")
    run_code(_PRELUDE + textwrap.dedent(PROGRAMS[program]), tmp_path / "kernel.vmfb")
