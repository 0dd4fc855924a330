"""Draws ONNX graphs with shared inputs, broadcasts, and outputs that are intermediates too."""

import contextlib
import functools

import ml_dtypes
import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import convgen
from tests.network.drawing.blocks import Blocks, QuantisedBlocks
from tests.network.drawing.graph import evaluate
from tests.network.drawing.images import Images
from tests.network.drawing.narrow import NarrowWeights, Requantised, WideLayers
from tests.network.drawing.quantised import Quantised
from tests.network.drawing.tensors import Tensors
from tests.network.models import assert_close, loaded
from tests.support import qemu, stock_iree
from tests.support.cpu import runs_here
from tests.support.guards import SIDES, guarded_array, guarded_workspaces
from tests.support.numbers import NUMPY

GRAPHS = (Images, Tensors, Images, Tensors, Images, Quantised, Images)
BLOCKS = (Blocks, Blocks, QuantisedBlocks)
NARROW = (Requantised, NarrowWeights, Requantised, WideLayers, Requantised)
# What each call adds to the typical sizes.
_GROWTHS = (0, -1, 1, 2, 4)
_OPTIONS = {1: {"strict": True}, 2: {"dtype": "f16"}, 3: {"dtype": "bf16"}}
# The error of a network in a narrow dtype, in steps of that dtype at its largest result.
_NARROW_STEPS = 16
MISFITS = (runtime.Fail, runtime.InvalidArgument, runtime.RuntimeException)


@functools.lru_cache(1)
def compiled(seed, target, families):
    """A model, its artifact, and the inputs of its calls, of which the first is typical.

    Every second is dynamic, unless convgen refuses that.
    """
    graph, options = families[seed % len(families)](seed), _options(seed, families)

    def compile_for(shapes):
        network = convgen.Network.from_onnx(proto, shapes=shapes, **options)
        targets = list(target) if isinstance(target, tuple) else target
        artifact = convgen.compile(network, target=targets)
        # Winograd may round a tie of bytes the other way, which later layers would magnify.
        rounding = [name for name, filled in artifact.blueprint.items() if filled.winograd]
        if rounding and isinstance(graph, Quantised) and not graph.slack:
            exact = dict.fromkeys(rounding, convgen.Blueprint(method="implicit_gemm"))
            return convgen.compile(network, exact, target=targets)
        return artifact

    proto, calls = graph.model(), [drawn_inputs(graph, grown) for grown in _GROWTHS]
    if seed % 2 == 0:
        shapes = {
            name: [
                convgen.Dynamic(n + _GROWTHS[-1] + seed % 11, n) if isinstance(axis, str) else n
                for axis, n in zip(axes, calls[0][name].shape, strict=True)
            ]
            for name, axes in graph.inputs
        }
        with contextlib.suppress(convgen.ProblemError):
            return proto, compile_for(shapes), calls
    return proto, compile_for({name: x.shape for name, x in calls[0].items()}), calls[:1]


def check(seed, target="cpu", families=GRAPHS):
    """A call of another size than the typical one may be refused, but must not be wrong."""
    proto, artifact, (typical, *others) = compiled(seed, target, families)
    allowed = _options(seed, families).get("dtype"), families[seed % len(families)].slack
    _check_call(proto, artifact, typical, *allowed)
    for inputs in others:
        with contextlib.suppress(convgen.OperandError, *MISFITS):
            _check_call(proto, artifact, inputs, *allowed)


def _options(seed, families):
    is_exact = issubclass(families[seed % len(families)], Quantised)
    return {} if is_exact else _OPTIONS.get(seed % 13, {})


def drawn_inputs(graph, grown):
    """Random inputs, whose named axes have grown by so much."""

    def draw(name, axes):
        pairs = zip(axes, graph.arrays[name].shape, strict=True)
        shape = [max(n + grown, 1) if isinstance(axis, str) else n for axis, n in pairs]
        return graph.numbers.standard_normal(shape, np.float32)

    return {name: draw(name, axes) for name, axes in graph.inputs}


def _check_call(proto, artifact, inputs, dtype, slack):
    evaluate(proto, inputs)  # which may refuse the shapes
    with guarded_results(artifact) as call:
        assert_right(call(list(inputs.values())), proto, inputs, dtype, slack)


def assert_right(results, proto, inputs, dtype=None, slack=0):
    step = float(ml_dtypes.finfo(NUMPY[dtype]).eps) if dtype else 2**-22
    tolerance, draw = _NARROW_STEPS * step if dtype else 1e-4, np.random.default_rng(0)
    moved = {name: x * np.float32(1 + draw.normal(0, step, x.shape)) for name, x in inputs.items()}
    expected, nudged = evaluate(proto, inputs), evaluate(proto, moved)
    for result, wanted, other in zip(results, expected, nudged, strict=True):
        # A result may be all rounding, in the reference too, as the norm of equal numbers is.
        noise = abs(other - wanted).max(initial=0)
        if slack:
            np.testing.assert_allclose(result, wanted, 0, slack, strict=True)
        elif noise <= abs(wanted).max(initial=0) * (tolerance / 2 if dtype else 0.5):
            assert_close(result, [wanted], tolerance)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@contextlib.contextmanager
def guarded_results(artifact):
    """Yields a function from a list of inputs to the results, which loads the artifact once.

    On this CPU they are computed between forbidden pages, and plain IREE must get the same.
    A CPU that this one cannot stand in for is emulated.
    """
    if artifact.target.kind == "cpu" and not runs_here(artifact.target.name):
        yield lambda inputs: as_tuple(*qemu.run(artifact, [(inputs, {})]))
        return

    def call(inputs):
        with guarded_workspaces("after"):
            results = as_tuple(model(*inputs))
        if artifact.target.kind == "cpu":
            bits = [each.tobytes() for each in results]
            for side in SIDES:
                out = [guarded_array(np.zeros_like(each), side) for each in results]
                with guarded_workspaces(side):
                    alone(*(guarded_array(each, side) for each in inputs), out=out)
                assert [each.tobytes() for each in out] == bits
            plain = stock_iree.run(artifact.vmfb, inputs, [each.dtype for each in results])
            assert [each.tobytes() for each in plain] == bits
        return results

    with loaded(artifact) as model:
        alone = artifact.load(threads=1) if artifact.target.kind == "cpu" else None
        yield call
