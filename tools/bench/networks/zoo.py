"""Networks of nine kinds, with random weights. The classifiers are those of `transformers`."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

_CLASSES = 1000
_EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}


class Classifier(nn.Module):
    """This takes images and gives logits, which every exporter understands."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @classmethod
    def untrained(cls, kind: str, **settings: Any) -> "Classifier":
        config = transformers.AutoConfig.for_model(kind, num_labels=_CLASSES, **settings)
        models: Any = transformers.AutoModelForImageClassification
        return cls(models.from_config(config))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images).logits
        return logits


def resnet18() -> Classifier:
    widths = [64, 128, 256, 512]
    return Classifier.untrained("resnet", layer_type="basic", depths=[2] * 4, hidden_sizes=widths)


def efficientnet_b0() -> Classifier:
    """Pool globally. The original has a window of 1,280 pixels, which OpenVINO refuses."""
    network = Classifier.untrained("efficientnet", **_EFFICIENTNET_B0)
    network.model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return network


class UNet(nn.Module):
    """In 2-D it has batch norms, as for photographs. In 3-D it has instance norms, as for scans."""

    def __init__(self, rank: int, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        conv, up, pool = (getattr(nn, f"{n}{rank}d") for n in ("Conv", "ConvTranspose", "MaxPool"))
        norm: Any = nn.BatchNorm2d if rank == 2 else partial(nn.InstanceNorm3d, affine=True)
        activation = nn.ReLU if rank == 2 else nn.LeakyReLU

        def twice(first: int, width: int) -> nn.Module:
            pairs = (
                (conv(n, width, 3, padding=1), norm(width), activation()) for n in (first, width)
            )
            return nn.Sequential(*(each for pair in pairs for each in pair))

        self.down = nn.ModuleList(twice(a, b) for a, b in pairwise((inputs, *widths)))
        self.grow = nn.ModuleList(up(a, b, 2, 2) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(twice(a, b) for a, b in pairwise(widths[::-1]))
        self.pool, self.head = pool(2), conv(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(self.pool(x) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x)


class Esrgan(nn.Module):
    """This enlarges an image four times, with residual dense blocks."""

    def __init__(self, blocks: int = 4, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)
        sizes = [(width + n * growth, growth if n < 4 else width) for n in range(5)]
        self.dense: Any = nn.ModuleList(
            nn.ModuleList(conv(*each) for each in sizes) for _ in range(3 * blocks)
        )
        self.first, self.last = conv(3, width), conv(width, 3)
        self.trunk, self.up1, self.up2, self.fine = (conv(width, width) for _ in range(4))

    def forward(self, image: Tensor) -> Any:
        x = start = outer = self.first(image)
        for number, (*inner, last) in enumerate(self.dense, 1):
            features = [x]
            for conv in inner:
                features.append(F.leaky_relu(conv(torch.cat(features, 1)), 0.2))
            x = last(torch.cat(features, 1)) * 0.2 + x
            if number % 3 == 0:
                x = outer = x * 0.2 + outer
        x = start + self.trunk(x)
        for conv in self.up1, self.up2:
            x = F.leaky_relu(conv(F.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(F.leaky_relu(self.fine(x), 0.2))


class Vocoder(nn.Module):
    """This is the HiFi-GAN of `transformers`, at the width of the paper's second model."""

    def __init__(self) -> None:
        super().__init__()
        rates: Any = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4]}
        config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, **rates)
        self.model = transformers.SpeechT5HifiGan(config)

    def forward(self, spectrogram: Tensor) -> Any:
        return self.model(spectrogram)


def _unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class _CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, count: int, adds: bool) -> None:
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.split, self.join = _unit(inputs, outputs), _unit((2 + count) * half, outputs)
        self.inner = nn.ModuleList(
            nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: Tensor) -> Any:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.inner:
            parts.append(block(parts[-1]) + parts[-1] if self.adds else block(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Detector(nn.Module):
    """This has the backbone, the pyramid and the heads of the smallest YOLOv8."""

    def __init__(self, classes: int = 80, bins: int = 16) -> None:
        super().__init__()
        self.stem, self.bins = _unit(3, 16, 3, 2), bins
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(n // 2, n, 3, 2), _CrossStage(n, n, count, True))
            for n, count in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = _unit(256, 128), _unit(512, 256)
        neck = (384, 128), (192, 64), (192, 128), (384, 256)
        self.neck = nn.ModuleList(_CrossStage(*each, 1, False) for each in neck)
        self.shrink = nn.ModuleList(_unit(n, n, 3, 2) for n in (64, 128))
        self.boxes, self.scores = (
            nn.ModuleList(
                nn.Sequential(_unit(n, own, 3), _unit(own, own, 3), nn.Conv2d(own, own, 1))
                for n in (64, 128, 256)
            )
            for own in (4 * bins, classes)
        )

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.stem(images)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels[-1])]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        top = self.widen(torch.cat(pooled, 1))
        middle = self.neck[0](torch.cat([F.interpolate(top, scale_factor=2.0), levels[-2]], 1))
        maps = [self.neck[1](torch.cat([F.interpolate(middle, scale_factor=2.0), levels[-3]], 1))]
        for shrink, block, beside in zip(self.shrink, self.neck[2:], (middle, top), strict=True):
            maps.append(block(torch.cat([shrink(maps[-1]), beside], 1)))
        heads = zip(maps, self.boxes, self.scores, strict=True)
        found = torch.cat([torch.cat([a(x), b(x)], 1).flatten(2) for x, a, b in heads], 2)
        sides = torch.unflatten(found[:, : 4 * self.bins], 1, (4, self.bins)).softmax(2)
        distances = (sides * torch.arange(float(self.bins))[:, None]).sum(2)
        return torch.cat([distances, found[:, 4 * self.bins :].sigmoid()], 1)


# Each network, and the shape of one of its inputs.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet18": (resnet18, (3, 224, 224)),
    "resnet50": (partial(Classifier.untrained, "resnet"), (3, 224, 224)),
    "mobilenet_v2": (partial(Classifier.untrained, "mobilenet_v2"), (3, 224, 224)),
    "efficientnet_b0": (efficientnet_b0, (3, 224, 224)),
    "convnext_t": (partial(Classifier.untrained, "convnext"), (3, 224, 224)),
    "unet2d": (partial(UNet, 2, 3, (32, 64, 128, 256, 512)), (3, 256, 256)),
    "unet3d": (partial(UNet, 3, 1, (16, 32, 64, 128)), (1, 64, 64, 64)),
    "esrgan": (Esrgan, (3, 64, 64)),
    "hifigan": (Vocoder, (128, 80)),
    "yolo": (Detector, (3, 640, 640)),
}


def built(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    """Return a network in eval mode, and an input."""
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    model, x = build(), torch.randn(batch, *shape)
    return initialised(model, shape), x


def initialised(model: nn.Module, shape: Sequence[int]) -> nn.Module:
    """Draw weights that keep the signal from fading. Returns the model in eval mode."""
    for module in model.modules():
        if isinstance(module, nn.modules.conv._ConvNd | nn.BatchNorm2d | nn.Linear):
            module.reset_parameters()
    return calibrated(model, shape)


def calibrated(model: nn.Module, shape: Sequence[int]) -> nn.Module:
    """Give the batch norms the statistics of random inputs. Returns the model in eval mode."""
    norms = [part for part in model.eval().modules() if isinstance(part, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with torch.no_grad():
            model(torch.randn(2, *shape))
    return model.eval()


def exported(name: str, batch: int, is_dynamic: bool = False) -> tuple[bytes, Any]:
    """Return the same as an ONNX file and an array."""
    model, x = built(name, batch)
    return to_onnx(model, x, [0, *range(2, x.ndim)] * is_dynamic), x.numpy()


def to_onnx(model: nn.Module, x: Tensor, dynamic: Sequence[int] = ()) -> bytes:
    """Export a model of one input, "x", whose `dynamic` axes stay open."""
    file, how = io.BytesIO(), {"input_names": ["x"], "dynamic_axes": {"x": list(dynamic)}}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # that the exporter is old
        torch.onnx.export(model, (x,), file, dynamo=False, **how)  # type: ignore[arg-type]
    return file.getvalue()
