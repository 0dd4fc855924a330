"""A loaded network under load, and compiles that are killed or run out of disk."""

import os
import signal

import onnx
import psutil
import pytest

import convgen
from tests.network.models import block
from tests.support.process import run_code, start, wait_until

SERVER = """
    import convgen, itertools, numpy as np, os, psutil, sys
    from concurrent.futures import ThreadPoolExecutor

    model, calls = convgen.load(sys.argv[1], threads=2), int(sys.argv[2])
    shapes = list(itertools.product(range(1, 4), [3], range(2, 25), range(2, 13)))
    draw = np.random.default_rng(0)
    inputs = [draw.standard_normal(shape, np.float32) for shape in shapes]
    expected = [model(x)[1] for x in inputs]

    def serve(seed):
        for number in np.random.default_rng(seed).integers(len(inputs), size=calls // 32):
            assert np.array_equal(model(inputs[number])[1], expected[number])

    def growth():
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(serve, range(8)))
            before = psutil.Process().memory_info().rss
            list(threads.map(serve, range(8, 40)))
            return psutil.Process().memory_info().rss - before

    with ThreadPoolExecutor(1) as busy:  # so that the fork comes in the middle of a call
        running = busy.submit(serve, 0)
        if not (child := os.fork()):
            print(growth(), flush=True)
            os._exit(0)
        running.result()
    assert os.waitpid(child, 0)[1] == 0
    print(growth())
"""
COMPILE = """
    import convgen, sys
    convgen.compile(convgen.Network.from_onnx(sys.argv[1])).save(sys.argv[2])
"""


@pytest.mark.parametrize("calls", [3_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_threads_and_a_forked_child_serve_changing_sizes_in_flat_memory(calls, tmp_path):
    axes = convgen.Dynamic(3), 3, convgen.Dynamic(24), convgen.Dynamic(12)
    network = convgen.Network.from_onnx(block("h, w", "n"), shapes={"x": axes})
    convgen.compile(network).save(tmp_path / "model.vmfb")
    growths = list(map(int, run_code(SERVER, tmp_path / "model.vmfb", calls).split()))
    assert len(growths) == 2
    assert max(growths) < 2 * 2**20


@pytest.fixture
def files(tmp_path):
    onnx.save(block(), tmp_path / "model.onnx")
    (tmp_path / "model.vmfb").write_bytes(b"earlier")
    return tmp_path / "model.onnx", tmp_path / "model.vmfb"


def assert_compiles_as_ever(files, expected):
    assert files[1].read_bytes() == b"earlier"
    run_code(
        "import warnings; warnings.simplefilter('error', RuntimeWarning)\nif 1:" + COMPILE, *files
    )
    assert files[1].read_bytes() == expected


@pytest.fixture(scope="module")
def expected():
    return convgen.compile(convgen.Network.from_onnx(block())).vmfb


def test_a_killed_compile_loses_nothing(expected, files, own_cache):
    with start(COMPILE, *files) as process:
        wait_until(lambda: any(own_cache.glob("artifacts/[0-9a-f]*")))
        workers = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers))
    assert_compiles_as_ever(files, expected)


@pytest.mark.parametrize("room", [0, 20_000])
def test_a_compile_that_cannot_write_says_so_and_loses_nothing(expected, files, own_cache, room):
    """A limit on the size of a file cuts writes short, as a full disk does."""
    code = """
    import convgen, resource, sys
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
    try:
        convgen.compile(convgen.Network.from_onnx(sys.argv[1])).save(sys.argv[2])
    except convgen.ConvgenError as error:
        print(error)
    """
    said = run_code(code, *files, room)
    assert "File too large" in said or "No usable temporary" in said or "size limit" in said
    assert_compiles_as_ever(files, expected)
