"""`save_library`, from a C program, and one file for several CPUs."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import convgen
from convgen import ArtifactError, Dynamic, Network, TargetError
from tests.network.models import assert_close, block, model, random_inputs, reference
from tests.support import library, qemu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for x86-64")
X = np.random.default_rng(0).standard_normal((2, 3, 40, 7), np.float32)
FLEET = ["cpu:x86-64-v2", "cpu:x86-64-v3"]
AARCH64 = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
LOOKUP = """(int64[3] i) => (float[n] y) {
    found = Gather(table, i) keep = Greater(found, zero) y = Compress(found, keep) }"""


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def built(folder, target, *compiler):
    """Build the C program against two libraries, and return the first one's artifact."""
    needs(compiler[0])
    shapes = {"x": (2, 3, Dynamic(1 << 20, 32), 7)}
    network = Network.from_onnx(block("h, 7", "n"), shapes=shapes)
    (artifact := convgen.compile(network, target=target)).save_library(folder / "libblock.so")
    lookup = model(LOOKUP, table=np.float32([0, 10, 20, 30]), zero=np.float32(0))
    convgen.compile(Network.from_onnx(lookup), target=target).save_library(folder / "liblookup.so")
    source = Path(__file__).with_name("library_user.c")
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-lblock", "-llookup", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([*compiler, source, *flags, "-o", "user"], cwd=folder, check=True)
    return artifact


def run(*command):
    return subprocess.run(command, input=X.tobytes(), capture_output=True, timeout=120)


def assert_right(done):
    assert done.returncode == 0, done.stderr
    expected = np.concatenate([y.ravel() for y in reference(block("h, 7", "n"), [X])])
    assert_close(np.frombuffer(done.stdout, np.float32), [expected])


@pytest.mark.parametrize(("flag", "more"), [("-O2", ["limit memory"]), ("-fsanitize=address", [])])
def test_a_c_program_gets_the_bits_of_load(tmp_path, flag, more):
    artifact = built(tmp_path, "cpu", "gcc", flag)
    assert_right(done := run(tmp_path / "user", "40", *more))
    assert done.stdout == b"".join(y.tobytes() for y in artifact.load()(X))


def test_a_library_takes_the_code_that_the_cpu_can_run(tmp_path):
    needs("qemu-x86_64")
    built(tmp_path, FLEET, "gcc")
    old, new, oldest = (
        run("qemu-x86_64", "-cpu", cpu, tmp_path / "user", "40")
        for cpu in ("Nehalem", "Haswell-noTSX", "core2duo")
    )
    assert_right(old)
    assert_right(new)
    assert old.stdout != new.stdout, "only the newer one fuses multiplies and adds"
    assert oldest.returncode == 14


def test_a_library_is_cross_compiled_for_aarch64(tmp_path):
    needs("qemu-aarch64")
    built(tmp_path, "cpu:neoverse-n1", "aarch64-linux-gnu-gcc")
    assert_right(run(*AARCH64, "neoverse-n1", tmp_path / "user", "40"))
    assert run(*AARCH64, "cortex-a53", tmp_path / "user", "40").returncode == 14


def test_a_kernel_is_a_library_too(tmp_path):
    artifact = convgen.compile(convgen.Gemm(Dynamic(512), 96, 80))
    artifact.save_library(path := tmp_path / "libproduct.so")
    operands = random_inputs(artifact.problem.operands, (300, 80), (80, 96))
    with library.opened(path, [np.float32]) as call:
        np.testing.assert_array_equal(*call(*operands), artifact.load()(*operands), strict=True)


COUNTS_THREADS = r"""
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include "product.h"
static char **files;
/* The library reads these in the place of the cgroup's files: pairs of a name and a text. */
FILE *fopen(const char *path, const char *mode) {
  for (char **file = files; *file; file += 2)
    if (!strcmp(strrchr(path, '/') + 1, *file)) return fmemopen(file[1], strlen(file[1]), "r");
  return NULL;
}
int main(int count, char **arguments) {
  product *model;
  glob_t threads;
  files = arguments + 1;
  if (product_open(&model, 0) || glob("/proc/self/task/*", 0, NULL, &threads)) return 0;
  return threads.gl_pathc;
}
"""


def test_a_library_keeps_to_its_containers_quota(tmp_path):
    needs("gcc")
    convgen.compile(convgen.Gemm(512, 512, 512)).save_library(tmp_path / "libproduct.so")
    flags = ["-I.", "-L.", "-lproduct", "-Wl,-rpath,$ORIGIN", "-o", "user"]
    (tmp_path / "user.c").write_text(COUNTS_THREADS)
    subprocess.run(["gcc", "user.c", *flags], cwd=tmp_path, check=True)

    def threads(*files):
        return run(tmp_path / "user", *files).returncode

    if (free := threads()) < 2:
        pytest.skip("there is one core")
    assert threads("cpu.max", "max 100000\n") == free
    assert threads("cpu.max", "50000 100000\n") == 1
    assert threads("cpu.max", "150000 100000\n") == 2
    assert threads("cpu.cfs_quota_us", "-1\n", "cpu.cfs_period_us", "100000\n") == free
    assert threads("cpu.cfs_quota_us", "100000\n", "cpu.cfs_period_us", "100000\n") == 1


def test_what_cannot_be_a_library_is_refused(tmp_path):
    with pytest.raises(ArtifactError, match=r"must be like libmodel\.so"):
        convgen.compile(convgen.Gemm(4, 4, 4)).save_library(tmp_path / "my model.so")
    with pytest.raises(ArtifactError, match="is for a CPU"):
        convgen.compile(convgen.Gemm(4, 4, 4), target="vulkan").save_library(tmp_path / "libm.so")
    assert not list(tmp_path.iterdir())


def test_a_file_for_several_cpus_has_its_weights_once():
    text = "(float[1, 256, 8, 8] x) => (float[a, b, c, d] y) { y = Conv<pads=[1, 1, 1, 1]>(x, w) }"
    network = Network.from_onnx(proto := model(text, w=(256, 256, 3, 3)))
    artifact = convgen.compile(network, {"y": convgen.Blueprint(method="winograd")}, target=FLEET)
    assert len(artifact.vmfb) < 1.15 * proto.ByteSize()
    expected = reference(proto, inputs := random_inputs(network.inputs))
    loaded = artifact.load()
    assert loaded.target.name == FLEET[1]
    assert_close(loaded(*inputs), expected)
    needs("qemu-x86_64")
    assert_close(qemu.run(artifact, [(inputs, {})], "Nehalem")[0], expected)


def test_load_asks_the_cpu_itself():
    needs("qemu-x86_64")
    with pytest.raises(AssertionError, match="TargetError"):
        qemu.run(convgen.compile(convgen.Gemm(4, 4, 4), target=FLEET[1]), [], "Nehalem")


@pytest.mark.parametrize("targets", [[], ["cpu", "vulkan"], ["cpu:x86-64", "cpu:aarch64"]])
def test_several_targets_are_cpus_of_one_architecture(targets):
    with pytest.raises(TargetError, match="CPUs of one architecture"):
        convgen.compile(convgen.Gemm(4, 4, 4), target=targets)
