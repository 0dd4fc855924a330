"""One header describes kernels and networks, and survives the file."""

import json

import pytest

import convgen
from convgen import Blueprint, Conv, Dynamic, Gemm
from convgen._program.header import Header
from convgen._program.kernel import kernel_program
from convgen._runtime.container import Contents
from convgen._runtime.starting import open_program
from tests.network.models import block

TMA = Blueprint(algorithm="specialized_tma", split_k=2)
ANY_SIZE = Conv(in_channels=4, out_channels=6, size=(Dynamic(30, 8, step=2), 5), kernel=3)


def opened(artifact):
    return open_program(Contents(artifact.vmfb, "It"), None)


@pytest.mark.parametrize(
    ("problem", "blueprint", "target"),
    [(ANY_SIZE, None, "cpu"), (Gemm(Dynamic(80), 32, 128, dtype="f16"), TMA, "cuda:sm_90a")],
    ids=["cpu", "cuda"],
)
def test_a_kernel_is_a_program_of_one_step(problem, blueprint, target):
    header = opened(artifact := convgen.compile(problem, blueprint, target=target)).header
    assert (len(header.steps), header.layer) == (1, (problem, artifact.blueprint))
    assert header.ports == (*problem.operands, problem.result)
    planned = kernel_program(artifact._source.build.info).header
    assert (header.slots, header.variables) == (planned.slots, planned.variables)
    assert (header.dispatches, header.requirements) == (planned.dispatches, planned.requirements)


def test_a_header_is_read_as_it_was_written():
    network = convgen.Network.from_onnx(block("h, 7"), shapes={"x": (2, 3, Dynamic(40), 7)})
    file = opened(convgen.compile(network))
    assert [h.to_json() for h in Header.all_from_json(file.header_text)] == [file.header_text]
    assert (file.header.inputs, file.header.outputs) == (network.inputs, network.outputs)


def test_main_lists_the_tensor_maps_that_its_caller_must_encode():
    artifact = convgen.compile(Gemm(Dynamic(80), 32, 128, dtype="f16"), TMA, target="cuda:sm_90a")
    maps = json.loads(opened(artifact).header_text)["launch"]["tensor_maps"]
    assert [(entry["operand"], entry["dims"]) for entry in maps] == [
        ("a", [128, 80]),
        ("b", [32, 128]),
    ]
