"""What each case must pass."""

import contextlib
import io
import traceback

import convgen
from tests.gpu.tools import validated
from tests.ptx import emulate
from tests.support.cpu import check_thoroughly
from tests.support.numbers import assert_matches_reference, at_extents, random_operands


def check(case):
    """On a CPU between forbidden pages, on a Vulkan device, or in the PTX emulator."""
    request = case.problem, case.blueprint
    if case.target.kind == "cpu":
        check_thoroughly(*request, case.target, case.extents)
        return
    on_vulkan = case.target.kind == "vulkan"
    artifact = (validated if on_vulkan else convgen.compile)(*request, target=case.target)
    for problem in [at_extents(case.problem, extent) for extent in case.extents] or [case.problem]:
        operands = random_operands(problem)
        size = {"size": problem.size} if case.problem._untold else {}
        if on_vulkan:
            result = artifact.load()(*operands, **size)
        else:
            result = emulate(artifact, *operands, **size).result
        assert_matches_reference(problem, operands, result)


def failure(case):
    """The traceback of the check, if it fails."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            check(case)
    except Exception:
        return traceback.format_exc()
    return None
