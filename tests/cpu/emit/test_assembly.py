"""The assembly for each instruction set. It is only read, so any host will do."""

import re
from dataclasses import replace

import pytest

import convgen
from convgen import Blueprint, Gemm
from tests.support.cpu import LAYERS

# For each target: a full-width FMA, and a vector register going to or from the stack.
INSTRUCTIONS = {
    "cpu:x86-64-v4": (r"vfn?madd\d+ps\s.*%zmm", r"\(%r[sb]p\).*%[xyz]mm|%[xyz]mm.*\(%r[sb]p\)"),
    "cpu:x86-64-v3": (r"vfn?madd\d+ps\s.*%ymm", r"\(%r[sb]p\).*%[xy]mm|%[xy]mm.*\(%r[sb]p\)"),
    "cpu:neoverse-v1": (r"fmla\s+v\d+\.4s", r"(ld|st)u?[rp]\s+q\d+.*\[(sp|x29)"),
}
KERNELS = {
    "gemm": (Gemm(512, 512, 512), None),
    "weight_gradient": (replace(LAYERS["implicit_gemm"], op="backward_weight"), None),
    **{method: (layer, Blueprint(method=method)) for method, layer in LAYERS.items()},
    # A window this large is worth staging. A small one may get a tile of a few vectors.
    "depthwise": (replace(LAYERS["depthwise"], kernel=7), Blueprint(method="depthwise")),
}


def inner_loops(assembly):
    """The basic blocks that branch back to their own start."""
    parts = re.split(r"^(\.LBB\w+):", assembly, flags=re.MULTILINE)
    for label, block in zip(parts[1::2], parts[2::2], strict=True):
        if back := re.search(rf"{re.escape(label)}\b", block):
            yield block[: back.end()]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_the_inner_loop_is_vector_fmas_without_spills(target, kernel):
    fma, spill = INSTRUCTIONS[target]
    assembly = convgen.compile(*KERNELS[kernel], target=target).ir("asm")
    # Fewer than 8 FMAs do not hide their latency. The multiply is where they are densest.
    loops = [loop for loop in inner_loops(assembly) if len(re.findall(fma, loop)) >= 8]
    assert loops
    loop = max(loops, key=lambda loop: len(re.findall(fma, loop)) / loop.count("\n"))
    assert not re.search(spill, loop), loop
    assert target == "cpu:x86-64-v4" or "zmm" not in assembly


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("cpu:znver4", "bf16", r"vdpbf16ps\s.*%zmm"),
        ("cpu:cascadelake", ("u8", "i8"), r"vpdpbusd\s.*%zmm"),
        ("cpu:alderlake", "i8", r"\{vex\}\s+vpdpbusd\s.*%ymm"),
        ("cpu:x86-64-v3", "i8", r"vpmaddwd\s.*%ymm"),
        ("cpu:neoverse-v1", "i8", r"sdot\s+v\d+\.4s"),
        ("cpu:neoverse-v1", "bf16", r"bfdot\s+v\d+\.4s"),
    ],
)
def test_narrow_dtypes_use_the_dot_instruction_without_spills(target, dtype, instruction):
    assembly = convgen.compile(Gemm(512, 512, 512, dtype=dtype), target=target).ir("asm")
    loop = max(inner_loops(assembly), key=lambda loop: len(re.findall(instruction, loop)))
    assert len(re.findall(instruction, loop)) >= 8
    _, spill = INSTRUCTIONS.get(target, INSTRUCTIONS["cpu:x86-64-v4"])
    assert not re.search(spill, loop), loop
