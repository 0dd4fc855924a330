"""convgen in the place of ONNX Runtime, and as an ONNX backend. It needs `convgen[onnx]`."""

from convgen.onnx._prepared import prepare, run_model, supports_device
from convgen.onnx._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
    get_device,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "prepare",
    "run_model",
    "supports_device",
]
