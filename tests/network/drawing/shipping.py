"""Takes drawn graphs the ways that a model ships: as a library, through a session, and in int8."""

import contextlib
import tempfile
import warnings
from pathlib import Path

import numpy as np

import convgen
from convgen._problem.verification import relative_error
from convgen._program.c_interface import Status
from convgen.onnx import InferenceSession
from tests.network import drawing
from tests.network.drawing.graph import evaluate
from tests.network.drawing.images import Images
from tests.network.drawing.narrow import NarrowWeights
from tests.network.drawing.tensors import Tensors
from tests.support import library

_FAMILIES = (*drawing.GRAPHS, *drawing.NARROW, *drawing.NARROW)
_TOLERANCES = (0.02, 0.1, 0.3)


def check_library(seed, target):
    """A file for two CPUs is right, and its library gives the same bits and the same refusals."""
    fleet = target, convgen.Target("cpu:x86-64-v2")
    drawing.check(seed, fleet, _FAMILIES)
    _, artifact, calls = drawing.compiled(seed, fleet, _FAMILIES)
    model = artifact.load()
    with tempfile.TemporaryDirectory() as folder:
        artifact.save_library(path := Path(folder, f"libdrawn{seed}.so"))
        with library.opened(path, [np.float32] * len(model.outputs), 1 + seed % 3) as call:
            for inputs in calls:
                results = call(*inputs.values())
                try:
                    expected = drawing.as_tuple(model(**inputs))
                except convgen.OperandError:
                    assert results >= Status.BAD_SHAPE
                    continue
                assert [(y.shape, y.tobytes()) for y in results] == [
                    (y.shape, y.tobytes()) for y in expected
                ]


def check_session(seed, _):
    """A session answers each call that ONNX Runtime does, without handing the model to it."""
    graph = (Images, Tensors, NarrowWeights)[seed % 3](seed)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        session = InferenceSession((proto := graph.model()).SerializeToString())
        for grown in 0, 2, 1, 0:
            inputs = drawing.drawn_inputs(graph, grown)
            with contextlib.suppress(*drawing.MISFITS):
                evaluate(proto, inputs)
                drawing.assert_right(session.run(None, inputs), proto, inputs)


def check_quantize(seed, target):
    """Say whether a graph could be quantised. Its error on the samples is then within bounds."""
    graph, tolerance = Images(seed), _TOLERANCES[seed % len(_TOLERANCES)]
    proto, samples = graph.model(), [drawing.drawn_inputs(graph, 0) for _ in range(4)]
    network = convgen.Network.from_onnx(proto, shapes={k: x.shape for k, x in samples[0].items()})
    try:
        small = network.quantize(samples, tolerance=tolerance, target="cpu:znver4")
    except convgen.ProblemError as refusal:
        if "no layer in f32" not in str(refusal):
            raise
        return False
    before, after = (convgen.compile(each, target=target).load() for each in (network, small))
    for sample in samples:
        pairs = zip(*(drawing.as_tuple(model(**sample)) for model in (after, before)), strict=True)
        assert all(relative_error(*pair) <= tolerance + 1e-4 for pair in pairs)
    return True
