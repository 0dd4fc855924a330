"""The runtimes that a network is compared with. Each takes an ONNX file, and returns a call.

The call returns the first output.
"""

import sys
from collections.abc import Callable
from typing import Any

Runner = Callable[..., Any]


def onnx_runtime(model: bytes | str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors alone
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def openvino(model: bytes | str, threads: int) -> Runner:
    """Load a model in f32, which is not OpenVINO's default on a CPU that has bf16."""
    # OpenVINO reports its use over the network if it can import this module.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    how = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    threading = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(
        core.read_model(model), "CPU", how | threading
    ).create_infer_request()
    return lambda *inputs: request.infer(list(inputs), share_inputs=True, share_outputs=True)[0]


PEERS = {"openvino": openvino, "onnxruntime": onnx_runtime}
