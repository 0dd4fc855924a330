"""What convgen makes of the CUDA driver's answers, which a stand-in gives here."""

from types import SimpleNamespace

import pytest

import convgen
from convgen import Gemm, Target, TargetError
from convgen._runtime import gpu
from convgen._target import drivers
from tests.support.process import run_code


def pretend(monkeypatch, capability, shared_memory):
    attributes = {1: 1024, 10: 32, 75: capability[0], 76: capability[1], 97: shared_memory}

    def answer(pointer, value):
        pointer._obj.value = value

    library = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGet=answer,
        cuDeviceTotalMem_v2=lambda out, device: answer(out, 2**34),
        cuDeviceGetAttribute=lambda out, number, device: answer(out, attributes[number]),
    )
    monkeypatch.setattr(drivers, "_library", lambda kind, name: library)
    monkeypatch.setattr(
        gpu, "open_device", lambda *_: SimpleNamespace(limits=drivers.cuda_limits(0))
    )


@pytest.mark.parametrize(
    ("capability", "model"), [((8, 7), "sm_86"), ((9, 0), "sm_90a"), ((10, 3), "sm_100")]
)
def test_cuda_alone_names_the_gpu_present(monkeypatch, capability, model):
    pretend(monkeypatch, capability, 100_000)
    assert Target("cuda") == Target(f"cuda:{model}", shared_memory=100_000)


def test_an_old_gpu_is_refused(monkeypatch):
    pretend(monkeypatch, (7, 5), 65536)
    with pytest.raises(TargetError, match="older than sm_80"):
        Target("cuda")


def test_load_refuses_code_for_another_architecture(monkeypatch):
    pretend(monkeypatch, (10, 0), 232448)
    with pytest.raises(TargetError, match=r"cuda:sm_90a.* is sm_100"):
        convgen.compile(Gemm(4, 4, 4), target="cuda:sm_90a").load()


def test_a_missing_driver_says_what_to_install(tmp_path):
    """In a process of its own, which has not loaded the emulator's stand-in."""
    convgen.compile(Gemm(4, 4, 4), target="cuda:sm_80").save(tmp_path / "gemm.vmfb")
    code = """
        import convgen, sys
        for attempt in (lambda: convgen.load(sys.argv[1]), lambda: convgen.Target("cuda")):
            try:
                attempt()
            except convgen.TargetError as error:
                print(error)
    """
    if not (printed := run_code(code, tmp_path / "gemm.vmfb")):
        pytest.skip("This machine has a CUDA device.")
    assert printed.count("Install NVIDIA's driver") == 2
