"""Draws architectures from timm and torchvision, which nobody who tunes convgen has picked."""

import functools
import itertools
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from tools.bench.networks import zoo
from tools.bench.published.fetching import installed, kept

_PACKAGES = "timm==1.0.32", "torchvision==0.28.0"
# Larger networks are passed over, so that twenty take minutes and not hours.
_MOST_PARAMETERS, _MOST_FLOPS = 50e6, 40e9
# Of each ten draws, so many come from each of these sources.
_SOURCES = {"timm": 6, "classifier": 2, "segmenter": 1, "detector": 1}
# The side of an image, where the architecture has none of its own.
_SIDES = {"classifier": 224, "segmenter": 192, "detector": 320}
_OTHER_SIDES = {"inception_v3": 299}


@functools.cache
def libraries() -> tuple[Any, Any]:
    """Import timm and torchvision from a folder of their own.

    Beside a CPU build of PyTorch, torchvision's compiled operators may not load, and its mere
    presence then breaks `transformers`. No network here calls them, so they are only declared.
    """
    sys.path.append(str(installed(*_PACKAGES)))
    try:
        import torchvision
    except RuntimeError:
        for name in "nms", "qnms":
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
        import torchvision
    import timm

    return timm, torchvision.models


class _Dense(nn.Module):
    """A segmenter's logits, or a detector's raw predictions for all its anchors as one row."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        if not hasattr(self.model, "transform"):
            return self.model(x)["out"]
        features = list(self.model.backbone(x).values())
        if hasattr(self.model, "rpn"):
            parts = list(itertools.chain(*self.model.rpn.head(features)))
        else:
            parts = list(self.model.head(features).values())
        return torch.cat([part.flatten(1) for part in parts], 1)


def _families(source: str) -> list[list[str]]:
    """List a source's architectures by the module that defines them, as some have a hundred."""
    timm, models = libraries()
    if source == "timm":
        return list(filter(None, (timm.list_models(module=m) for m in timm.list_modules())))
    module = {"classifier": models, "segmenter": models.segmentation}.get(source, models.detection)
    by_module: dict[str, list[str]] = {}
    for name in models.list_models(module=module):
        by_module.setdefault(models.get_model_builder(name).__module__, []).append(name)
    return list(by_module.values())


def _built(label: str) -> tuple[nn.Module, tuple[int, ...]]:
    """Return the architecture that is labelled "source/name", and the shape of one input."""
    (timm, models), (source, name) = libraries(), label.split("/")
    if source == "timm":
        model = timm.create_model(name, exportable=True)
        return model, tuple(model.default_cfg["input_size"])
    side = _OTHER_SIDES.get(name, _SIDES[source])
    with warnings.catch_warnings(action="ignore"):  # of defaults that are to change
        if source == "classifier":
            return models.get_model(name), (3, side, side)
        return _Dense(models.get_model(name, weights_backbone=None)), (3, side, side)


def _is_moderate(label: str) -> bool:
    try:
        with torch.device("meta"):
            model, shape = _built(label)
            if sum(weight.numel() for weight in model.parameters()) > _MOST_PARAMETERS:
                return False
            with FlopCounterMode(display=False) as counter:
                model.eval()(torch.empty(1, *shape))
    except (RuntimeError, NotImplementedError):  # It needs numbers to be built.
        return False
    return bool(counter.get_total_flops() <= _MOST_FLOPS)


def _can_be_exported(label: str) -> bool:
    torch._C._jit_set_onnx_log_output_stream("stderr")  # A failure prints the whole graph.
    try:
        exported(label, 1, False)
    except torch.onnx.OnnxExporterError:
        return False
    return True


def labels(seed: int) -> Iterator[str]:
    """Yield distinct architectures: first a source, then one of its families, then a member."""
    draw, seen = random.Random(seed), set[str]()
    turns = [source for source, count in _SOURCES.items() for _ in range(count)]
    draw.shuffle(turns)
    for source in itertools.cycle(turns):
        families = [[f"{source}/{name}" for name in names] for names in _families(source)]
        while families := [fresh for f in families if (fresh := [n for n in f if n not in seen])]:
            seen.add(label := draw.choice(draw.choice(families)))
            if _is_moderate(label) and _can_be_exported(label):
                yield label
                break


def exported(label: str, batch: int, is_dynamic: bool) -> tuple[bytes, Any]:
    """Return an architecture's ONNX file with random weights, and an input.

    If it `is_dynamic`, the batch and the size are left open.
    """

    def export() -> bytes:
        torch.manual_seed(0)
        model, shape = _built(label)
        x, axes = torch.randn(batch, *shape), [0, 2, 3] * is_dynamic
        proto = onnx.load_from_string(zoo.to_onnx(zoo.initialised(model, shape), x, axes))
        proto.doc_string = " ".join(map(str, x.shape))
        return bytes(proto.SerializeToString())

    model = kept(f"{label}-{batch}{'-dynamic' * is_dynamic}.onnx", export).read_bytes()
    shape = [int(length) for length in onnx.load_from_string(model).doc_string.split()]
    return model, torch.randn(shape, generator=torch.Generator().manual_seed(0)).numpy()
