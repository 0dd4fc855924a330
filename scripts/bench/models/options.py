"""The mode's command line. It imports no library, as the environment is not set yet."""

import argparse
from collections.abc import Callable

MODELS = ("resnet50", "resnet18", "mobilenet_v2", "convnext_t")
LAYOUTS = ("channels_last", "channels_first")
COMPILERS = ("torch.compile", "onnxruntime")


def declare(mode: argparse.ArgumentParser, positive: Callable[[str], int]) -> None:
    add = mode.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="default: all")
    add(
        "--layout",
        choices=LAYOUTS,
        default=LAYOUTS[0],
        help="of the converted model and its images; eager PyTorch is timed in both",
    )
    add("--without", nargs="+", choices=COMPILERS, default=[], help="peers to leave out")
    add("--rounds", type=positive, default=7, metavar="N", help="turns (default: %(default)s)")
    add("--memory", action="store_true", help="measure peak memory instead of time")
