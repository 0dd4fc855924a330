"""The runtimes that a network is compared with. Each takes an ONNX file, and returns a call."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import convgen

Runner = Callable[[Any], Any]


def onnx_runtime(model: bytes | str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino(model: bytes | str, threads: int) -> Runner:
    """Load it in f32, which is not its default on a CPU that has bf16."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type] # or it reports its use
    import openvino

    core = openvino.Core()
    how = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    threading = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(
        core.read_model(model), "CPU", how | threading
    ).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]


PEERS = {"openvino": openvino, "onnxruntime": onnx_runtime}


def peak_mebibytes(path: str, x: Any, threads: int) -> float:
    """In a fresh process, load a vmfb or an ONNX file, run it, and return the most memory held."""
    run = (
        convgen.load(path, threads=threads)
        if path.endswith(".vmfb")
        else onnx_runtime(path, threads)
    )
    for _ in range(3):
        run(x)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024
