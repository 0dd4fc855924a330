"""Runs kernels on CPUs that qemu-user emulates, which trap on any instruction that they lack."""

import os
import pickle
import shutil
import subprocess
import sys

from tests.support.process import ROOT

AARCH64_ROOT = ROOT / ".venv-aarch64"
# For each target, a model of qemu's that has its instructions and few others.
MODELS = {
    "cpu:aarch64": "cortex-a53",
    "cpu:neoverse-n1": "neoverse-n1",
    "cpu:neoverse-v1": "max,sve=off,pauth=off",
    "cpu:x86-64-v2": "Nehalem",
    "cpu:x86-64-v3": "Haswell-noTSX",
}
_guests = {}


def lacking():
    """What to install before `run` works, if anything."""
    if not shutil.which("qemu-aarch64"):
        return "qemu is missing: apt install qemu-user"
    return None if (AARCH64_ROOT / "complete").exists() else "Run scripts/aarch64-root"


def misreads(problem, target):
    """qemu 7.2 lets the flag that flushes denormals reach `vcvtph2ps`, which hardware does not."""
    return "f16c" in target.features and any(
        spec.dtype in ("f16", "f8e4m3", "f8e5m2") for spec in problem.operands
    )


def run(artifact, calls, model=None):
    """The results of some calls, each a list of operands and a dict of other arguments."""
    model = model or MODELS[artifact.target.name]
    if model not in _guests or _guests[model].poll() is not None:
        _guests[model] = _start(model)
    guest = _guests[model]
    pickle.dump((artifact.vmfb, calls), guest.stdin)
    guest.stdin.flush()
    try:
        results = pickle.load(guest.stdout)
    except EOFError:
        raise AssertionError(f"The emulated {model} ended with status {guest.wait()}.") from None
    assert not isinstance(results, str), results
    if isinstance(results, Exception):
        raise results
    return results


def _start(model):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    # With this machine's core type, numpy would use instructions that the guest lacks.
    for name in "PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE":
        environment.pop(name, None)
    if model[0].isupper():
        command = ["qemu-x86_64", "-cpu", model, sys.executable]
    else:
        command = [
            "qemu-aarch64",
            "-cpu",
            model,
            "-L",
            AARCH64_ROOT,
            AARCH64_ROOT / "usr/bin/python3",
        ]
        environment["PYTHONPATH"] += f"{os.pathsep}{AARCH64_ROOT / 'site'}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(
        [*command, "-P", ROOT / "tests/support/guest.py"], env=environment, **pipes
    )
