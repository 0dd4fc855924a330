"""The compilers that a fused model is compared with."""

import io
import warnings

import onnxruntime
import torch
from torch._inductor import config as inductor

from scripts.bench.models.cases import Case, Step


def torch_compile(case: Case) -> Step:
    """At its best for inference: channels last, and the weights frozen, folded and packed."""
    model, images = case.build("channels_last")
    step = case.step(torch.compile(model, dynamic=False), images)
    with inductor.patch(freezing=True):
        step()
    return step


def onnx_runtime(case: Case) -> Step:
    model, images = case.build("channels_first")
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that the tracing exporter is the older one
        torch.onnx.export(model, (images,), file, input_names=["images"], dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


PEERS = {"torch.compile": torch_compile, "onnxruntime": onnx_runtime}
