"""Exports models of `transformers` at their published sizes, as their users would.

DINOv2 and wav2vec2 have their published weights. The others have random ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from tools.bench.networks.zoo import calibrated, to_onnx
from tools.compiling import Array

_LIBRARY: Any = transformers


def _rt_detr() -> Any:
    """Return RT-DETR with a ResNet-18."""
    widths = [64, 128, 256, 512]
    backbone = _LIBRARY.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = _LIBRARY.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[1:],
        hidden_expansion=0.5,
        decoder_layers=3,
    )
    return _LIBRARY.RTDetrForObjectDetection(config)


_BUILDERS: dict[str, Callable[[], Any]] = {
    "dinov2": lambda: _LIBRARY.Dinov2Model.from_pretrained("facebook/dinov2-small"),
    "wav2vec2": lambda: _LIBRARY.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
    "depth_anything": lambda: _LIBRARY.DepthAnythingForDepthEstimation(
        _LIBRARY.DepthAnythingConfig()
    ),
    "segformer": lambda: _LIBRARY.SegformerForSemanticSegmentation(
        _LIBRARY.SegformerConfig(num_labels=150)
    ),
    "rt_detr": _rt_detr,
}


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def exported(name: str, sample: Array, dynamic: Sequence[int]) -> bytes:
    torch.manual_seed(0)
    x = torch.from_numpy(sample)
    return to_onnx(calibrated(_FirstOutput(_BUILDERS[name]()), x.shape[1:]), x, dynamic)
