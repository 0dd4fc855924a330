"""Spells a node of today's opset as an older one has it."""

import numpy as np
import onnx

# For each operator, the opset from which it takes these as inputs, and no longer as attributes.
_ATTRIBUTES = {
    "Clip": (11, "min", "max"),
    "Pad": (11, "pads", "value"),
    "ReduceSum": (13, "axes"),
    "Slice": (10, "starts", "ends", "axes"),
    "Split": (13, "split"),
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
    "Upsample": (9, "scales"),
}
# Older opsets lack these attributes, and behave as their defaults do.
_DEFAULTS = {"dilations": 1, "ceil_mode": 0}


class TooOldError(Exception):
    """The opset cannot say this."""


def spelled(opset, op, rank, inputs, attributes):
    """The operator, inputs and attributes. An input is a name, or a constant."""
    if op != "Resize" and not onnx.defs.has(op, opset):
        raise TooOldError
    if op == "Pad" and opset < 18:
        x, given, fill, axes = inputs
        if isinstance(given, str):
            raise TooOldError
        pads = np.zeros((2, rank), np.int64)
        pads[:, axes] = np.reshape(given, (2, -1))
        inputs = x, pads.ravel(), fill
    elif op == "Slice" and opset < 10 and inputs[4:] == ([1],):
        inputs = inputs[:4]
    elif op == "Resize" and opset < 11 and len(inputs) == 3:
        op = "Resize" if opset == 10 else "Upsample"
        inputs, attributes = inputs[::2], {"mode": attributes["mode"]}
    elif op == "Resize" and opset < 13:
        inputs = [np.float32([]) if _is_left_out(each) else each for each in inputs]
    elif op.endswith("Pool"):
        attributes = {
            k: v for k, v in attributes.items() if np.any(v != np.array(_DEFAULTS.get(k)))
        }
    since, *names = _ATTRIBUTES.get(op, (18, "axes") if op.startswith("Reduce") else (0,))
    if opset >= since:
        return op, inputs, attributes
    x, *others = inputs
    given = {n: each for n, each in zip(names, others, strict=False) if not _is_left_out(each)}
    if len(others) > len(names) or any(isinstance(each, str) for each in given.values()):
        raise TooOldError
    return op, [x], attributes | {n: np.asarray(each).tolist() for n, each in given.items()}


def _is_left_out(given):
    return isinstance(given, str) and not given
