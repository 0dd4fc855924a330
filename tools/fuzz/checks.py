"""What each case must pass."""

import contextlib
import functools
import io
import multiprocessing
import re
import traceback
from concurrent.futures import ProcessPoolExecutor

import convgen
from tests.gpu.tools import validated
from tests.mlir import drawing as payloads
from tests.network import drawing as graphs
from tests.network.drawing import shipping
from tests.onnx import drawing as nodes
from tests.support import qemu
from tests.support.cpu import check_thoroughly
from tests.support.numbers import assert_matches_reference, at_extents, random_operands
from tests.support.promises import assert_keeps_promises
from tools.fuzz.cases import UNCOUNTED, Seeded
from tools.ptx import emulate


class Uncounted(Exception):
    """A case neither passed nor failed."""


def _check_program(name, seed, _host):
    """Only these kinds pay for importing PyTorch."""
    import torch._inductor.config

    from tests.torch import checks

    torch.set_num_threads(1)
    # Inductor would look for these in the first case's temporary folder, which is gone.
    torch._inductor.config.cpp_cache_precompile_headers = False
    getattr(checks, name)(seed)


def _check_node(seed, target):
    """Only a node that was compared with an oracle counts as passed."""
    if (outcome := nodes.check(seed, target)) != "right":
        raise Uncounted(outcome)


def _check_quantize(seed, target):
    if not shipping.check_quantize(seed, target):
        raise Uncounted("no layer")


DRAWN = {
    "linalg": payloads.check,
    "onnx": graphs.check,
    "nodes": _check_node,
    "chains": functools.partial(graphs.check, families=graphs.BLOCKS),
    "narrow": functools.partial(graphs.check, families=graphs.NARROW),
    "library": shipping.check_library,
    "session": shipping.check_session,
    "quantize": _check_quantize,
    "torch": functools.partial(_check_program, "check_inference"),
    "training": functools.partial(_check_program, "check_training"),
}
_VALUE = re.compile(r"(%\w+ = transform.param.constant )(.*)")


def check(case):
    _compile(case)
    _check_results(case)


def _check_results(case):
    """On a CPU between forbidden pages, in qemu, on a Vulkan device, or in the PTX emulator."""
    if isinstance(case, Seeded):
        DRAWN[case.kind](case.seed, case.target)
        return
    request = case.problem, case.blueprint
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
            result = (kernel := artifact.load())(*operands, **size)
            assert_keeps_promises(kernel, problem, operands, result)
        else:
            result = emulate(artifact, *operands, **size).result
        assert_matches_reference(problem, operands, result)


def _check_edited(case):
    """Another kernel's script, with this one's values typed over its own, gives this kernel."""
    wanted = convgen.compile(case.problem, case.blueprint, target=case.target)
    script, other = wanted.ir("transform"), convgen.compile(case.problem, target=case.target)
    values = dict(_VALUE.findall(script))
    typed = _VALUE.sub(lambda line: line[1] + values.get(line[1], line[2]), other.ir("transform"))
    if _VALUE.sub("", typed) == _VALUE.sub("", script):
        script = typed
    assert convgen.compile_mlir(wanted.ir("linalg"), script, target=case.target).vmfb == wanted.vmfb


def failure(case):
    """The traceback of the check, if it fails.

    lavapipe polls for as long as its process lives, and would take a core from the cases after it.
    So a fork opens it, and finds in the cache what this process compiled.
    """
    if case.target.kind != "vulkan":
        return _traceback(check, case)
    if report := _traceback(_compile, case):
        return report
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
        return fork.submit(_traceback, _check_results, case).result()


def _compile(case):
    if isinstance(case, Seeded):
        if families := {"onnx": graphs.GRAPHS, "narrow": graphs.NARROW}.get(case.kind):
            graphs.compiled(case.seed, case.target, families)
        elif case.kind == "nodes":
            nodes.compiled(case.seed, case.target)
    elif case.is_edited:
        _check_edited(case)
    else:
        convgen.compile(case.problem, case.blueprint, target=case.target)


def _traceback(function, case):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            function(case)
    except Uncounted:
        return UNCOUNTED
    except Exception as error:
        if isinstance(error, convgen.TargetError) and "would silently stop" in str(error):
            return UNCOUNTED
        return traceback.format_exc()
    return None
