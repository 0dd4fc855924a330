"""What each case must pass."""

import contextlib
import io
import re
import traceback

import pytest

import convgen
from tests.fuzz import drawn
from tests.fuzz.cases import Seeded
from tests.gpu.tools import validated
from tests.network import drawing
from tests.ptx import emulate
from tests.support import qemu
from tests.support.cpu import check_thoroughly
from tests.support.lavapipe import demote_pollers
from tests.support.numbers import assert_matches_reference, at_extents, random_operands

DRAWN = {"linalg": drawn.check_linalg, "onnx": drawing.check, "chains": drawn.check_chain}
_VALUE = re.compile(r"(%\w+ = transform.param.constant )(.*)")


def check(case):
    """On a CPU between forbidden pages, in qemu, on a Vulkan device, or in the PTX emulator."""
    if isinstance(case, Seeded):
        DRAWN[case.kind](case.seed, case.target)
        return
    request = case.problem, case.blueprint
    if case.is_edited:
        _check_edited(case)
    is_native = not case.is_emulated or qemu.misreads(case.problem, case.target)
    if case.target.kind == "cpu" and is_native:
        check_thoroughly(*request, case.target, case.extents)
        return
    on_vulkan = case.target.kind == "vulkan"
    artifact = (validated if on_vulkan else convgen.compile)(*request, target=case.target)
    for problem in [at_extents(case.problem, extent) for extent in case.extents] or [case.problem]:
        operands = random_operands(problem)
        size = {"size": problem.size} if case.problem._untold else {}
        if case.is_emulated:
            (result,) = qemu.run(artifact, [(operands, size)])
        elif on_vulkan:
            result = artifact.load()(*operands, **size)
        else:
            result = emulate(artifact, *operands, **size).result
        assert_matches_reference(problem, operands, result)


def _check_edited(case):
    """Another kernel's script, with this one's values typed over its own, gives this kernel."""
    wanted = convgen.compile(case.problem, case.blueprint, target=case.target)
    script = convgen.compile(case.problem, target=case.target).ir("transform")
    values = dict(_VALUE.findall(wanted.ir("transform")))
    if values.keys() == dict(_VALUE.findall(script)).keys():
        script = _VALUE.sub(lambda line: line[1] + values[line[1]], script)
    else:
        script = wanted.ir("transform")
    assert convgen.compile_mlir(wanted.ir("linalg"), script, target=case.target).vmfb == wanted.vmfb


def failure(case):
    """The traceback of the check, if it fails."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), pytest.MonkeyPatch.context() as patch:
            demote_pollers(patch)
            check(case)
    except Exception:
        return traceback.format_exc()
    return None
