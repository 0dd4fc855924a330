"""Checks a network's results against those of ONNX Runtime, or else of ONNX's reference."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convgen._cli.command import Row
from convgen._problem.host import Array
from convgen._problem.verification import network_error_bound, relative_error
from convgen._runtime.model import Model


def compared(
    path: str,
    model: Model,
    inputs: Sequence[Array],
    constants: Mapping[str, Any],
    results: Sequence[Array],
) -> Row:
    """Return the error of the worst output, or the reason why neither oracle can run the model."""
    feeds = {spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)}
    if constants:
        from convgen._frontends.onnx.inputs import constant_inputs
        from convgen._frontends.onnx.reading import read_model

        fixed = constant_inputs(read_model(path).graph, constants, None)
        feeds |= {str(value.name): array for value, array in fixed.items()}
    for oracle, run in ("ONNX Runtime", _onnx_runtime), ("ONNX's reference", _reference):
        try:
            expected = run(path, feeds)
        except Exception as failure:  # Neither library has a base class for its errors.
            reason = f"{oracle} cannot run the model: {failure}".splitlines()[0]
            continue
        error = max(map(relative_error, results, map(np.asarray, expected)))
        bound = network_error_bound(model._header.float_and_weight_dtypes)
        return {"error": error, "error_bound": bound, "ok": error <= bound, "against": oracle}
    return {"unchecked": reason}


def _onnx_runtime(path: str, feeds: dict[str, Array]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # only what is fatal
    # ONNX Runtime's fused integer kernels saturate on some CPUs, so nothing is fused.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)


def _reference(path: str, feeds: dict[str, Array]) -> Any:
    import onnx.reference

    with warnings.catch_warnings(action="ignore"):
        return onnx.reference.ReferenceEvaluator(onnx.load(path)).run(None, feeds)
