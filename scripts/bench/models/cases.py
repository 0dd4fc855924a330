"""The models that are timed, and one step of each in PyTorch's terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

import convgen.torch
from scripts.bench.networks.zoo import NETWORKS, Classifier
from scripts.errors import ScriptError

_CLASSES, _IMAGE = 1000, (3, 224, 224)
_PRETRAINED = {"resnet50": "microsoft/resnet-50"}

Step = Callable[[], Tensor]


def _classifier(name: str) -> nn.Module:
    if name not in _PRETRAINED:
        return NETWORKS[name][0]()
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    models: Any = transformers.AutoModelForImageClassification
    try:
        return Classifier(models.from_pretrained(_PRETRAINED[name]))
    except OSError as error:
        raise ScriptError(f"Cannot download {_PRETRAINED[name]}: {error}") from None


@dataclass(frozen=True)
class Case:
    """A pretrained model is timed in inference, and one with random weights in training."""

    name: str
    batch: int
    linear: bool | None = None

    @property
    def trains(self) -> bool:
        return self.name not in _PRETRAINED

    def __str__(self) -> str:
        work = "training" if self.trains else "inference"
        option = "" if self.linear is None else f", linear={self.linear}"
        return f"{self.name} {work}, batch {self.batch}{option}"

    def build(self, layout: str) -> tuple[nn.Module, Tensor]:
        """The same model and images every time."""
        torch.manual_seed(0)
        form = torch.channels_last if layout == "channels_last" else torch.contiguous_format
        images = torch.randn(self.batch, *_IMAGE).contiguous(memory_format=form)
        model: Any = _classifier(self.name).train(self.trains)
        return model.to(memory_format=form), images

    def eager(self, layout: str) -> Step:
        return self.step(*self.build(layout))

    def converted(self, layout: str) -> Step:
        model, images = self.build(layout)
        convgen.torch.convert(model, fuse=not self.trains, linear=self.linear)
        convgen.torch.problems(model, images).compile()
        return self.step(model, images)

    def step(self, model: Any, images: Tensor) -> Step:
        """Inference, or the forward pass, the backward pass and SGD. It gives the logits."""
        if not self.trains:
            return torch.no_grad()(lambda: model(images))
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        labels = torch.arange(self.batch) % _CLASSES

        def train() -> Tensor:
            optimiser.zero_grad()
            logits: Tensor = model(images)
            torch.autograd.backward(F.cross_entropy(logits, labels))
            optimiser.step()
            return logits.detach()

        return train


CASES = (
    Case("resnet50", 1),
    Case("resnet50", 8),
    Case("resnet18", 16),
    Case("mobilenet_v2", 8),
    Case("convnext_t", 8),
    Case("convnext_t", 8, linear=False),
)
