"""Times convgen beside PyTorch, ONNX Runtime, OpenVINO, ncnn, numpy's BLAS and stock IREE.

Every result is checked, then the contenders take turns and each returns a fresh result. A peer is
shown at its fastest layout and call. Weights are bound or packed ahead for the forward pass only.
In bf16 and int8 the one peer is PyTorch, whose oneDNN may use AMX.
"""

import argparse
import importlib
import sys
from pathlib import Path

from convgen import Target
from convgen._problem.window import PADDING_MODES
from tools.bench import environment
from tools.bench.cases import DTYPES, PASSES, TABLES
from tools.bench.models.options import declare as declare_models
from tools.bench.results import PEERS, STOCK, Results
from tools.compiling import usable_cores
from tools.errors import plain_errors


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number above 0")
    return int(text)


def thread_count(text: str) -> int:
    return usable_cores() if text == "all" else positive(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="scripts/run bench", description=__doc__)
    modes = top.add_subparsers(dest="mode", required=True)
    layers = modes.add_parser("layers", help="time tables of layers (the default)", epilog=__doc__)
    networks = modes.add_parser("networks", help="time networks beside OpenVINO and ONNX Runtime")
    network = modes.add_parser("resnet18", help="the same for ResNet-18 on one image")
    published = modes.add_parser("published", help="the same for files that others have published")
    quantize = modes.add_parser("quantize", help="quantise pretrained ResNets beside ONNX Runtime")
    scaling = modes.add_parser("scaling", help="simulate a network's layers on many cores")
    growth = modes.add_parser("growth", help="compile and load networks of ten times the size")
    growth.add_argument("kinds", nargs="*", help="kinds of step (default: all)")
    packed = modes.add_parser("packed", help="time a GEMM with packed weights beside f32 ones")
    tuning = modes.add_parser("tuning", help="time what tuning gains over inferred blueprints")
    dynamic = modes.add_parser("dynamic", help="time a dynamic batch beside a fixed one")
    sizes = modes.add_parser("sizes", help="time a dynamic size beside fixed ones")
    padding = modes.add_parser("padding", help="time the padding modes beside zeros")
    epilogues = modes.add_parser("epilogues", help="time cheap expressions beside ReLU")
    costs = modes.add_parser("costs", help="refit the CPU cost model to this machine")
    declare_models(modes.add_parser("models", help="time models that run in PyTorch"), positive)
    chart = modes.add_parser("chart", help="draw the results that --json wrote")

    features = dynamic, sizes, padding, epilogues
    for mode in layers, networks, network, published, quantize, packed, tuning, *features:
        add = mode.add_argument
        add(
            "--threads",
            nargs="+",
            type=thread_count,
            default=sorted({1, usable_cores()}),
            metavar="N",
            help="thread counts, or 'all' (default: %(default)s)",
        )
        add(
            "--rounds",
            type=positive,
            default=5 if mode is layers else 20,
            metavar="N",
            help="turns that each contender takes (default: %(default)s)",
        )

    add = networks.add_argument
    add(
        "names",
        nargs="*",
        metavar="NETWORK",
        help="such as yolo or timm/ghostnet_100 (default: nine of convgen's own)",
    )
    add("--batches", nargs="+", type=positive, default=[1, 8], metavar="N", help="default: 1 8")
    add("--dtype", choices=DTYPES, default="f32", help="int8 quantises the model for all")
    add("--costs", action="store_true", help="also the load, peak memory and plain IREE's time")
    add("--draw", type=positive, metavar="N", help="architectures from timm and torchvision")
    add("--seed", type=int, default=0, help="for --draw")
    add("--dynamic", action="store_true", help="compile for a dynamic batch and size")
    add("--steps", type=positive, default=0, metavar="N", help="list those that lose the most time")
    add("--target", default="cpu", help="cpu, or cpu:x86-64-v3 beside OpenVINO held to AVX2")
    networks.set_defaults(threads=[usable_cores()], rounds=5)
    network.set_defaults(names=["resnet18"], batches=[1], dtype="f32", costs=False)
    network.set_defaults(draw=None, dynamic=False, steps=0, target="cpu")
    published.add_argument("names", nargs="*", metavar="MODEL", help="such as piper (default: all)")
    published.set_defaults(threads=[usable_cores()], rounds=5)
    add = quantize.add_argument
    add("folder", type=Path, help="of JPEG photographs")
    add("--names", nargs="+", default=["resnet18.a1_in1k", "resnet50.a1_in1k"], help="timm's")
    add("--samples", type=positive, default=16, help="to calibrate on (default: %(default)s)")
    add("--held-out", type=positive, default=100, help="to compare on (default: %(default)s)")
    add("--tolerance", type=float, default=0.05, help="default: %(default)s")
    add("--targets", nargs="+", default=["cpu"], help="to choose the layers for (default: cpu)")
    quantize.set_defaults(threads=[usable_cores()], rounds=5)
    add = scaling.add_argument
    add("name", nargs="?", default="resnet50", metavar="NETWORK", help="default: %(default)s")
    add("--batch", type=positive, default=1, help="default: %(default)s")
    add("--threads", nargs="+", type=positive, default=[2, 4, 8, 16, 32, 64], metavar="N")
    add("--rounds", type=positive, default=15, help="timings of each item (default: %(default)s)")
    add = packed.add_argument
    add("--shape", nargs=3, type=positive, default=[1, 4096, 4096], metavar=("M", "N", "K"))
    add("--block", type=positive, default=32, help="weights per scale (default: %(default)s)")
    add("--target", default="cpu", help="any CPU target that runs here")

    _add_cases(tuning)
    add = tuning.add_argument
    add("--budget", type=float, default=30, metavar="SECONDS", help="for each layer (default: 30)")
    add("--candidates", action="store_true", help="list each one's measured and estimated time")
    add("--target", default="cpu", help="any CPU target that runs here")
    tuning.set_defaults(threads=[usable_cores()])

    add = costs.add_argument
    add("--count", type=positive, default=90, help="of layers to draw (default: %(default)s)")
    add("--candidates", type=positive, default=8, help="for each layer (default: %(default)s)")
    add("--rounds", type=positive, default=7, help="turns that each takes (default: %(default)s)")
    add("--seed", type=int, default=0)
    add("--target", default="cpu", help="any CPU target that runs here")

    for mode in features:
        _add_cases(mode)
        mode.add_argument("--target", default="cpu", help="any CPU target that runs here")
        mode.set_defaults(threads=[usable_cores()], rounds=5)
    add = dynamic.add_argument
    add("--batch", type=positive, default=8, help="of each convolution (default: %(default)s)")
    add = sizes.add_argument
    add("--scales", nargs="+", type=float, default=[1, 0.5, 2], help="of the typical size")
    padding.add_argument("--modes", nargs="+", choices=PADDING_MODES[1:], help="default: all")

    _add_cases(layers)
    add = layers.add_argument
    add("--target", default="cpu", help="cpu, or cpu:x86-64-v3 with the peers held to AVX2")
    add(
        "--batch-factors",
        nargs="+",
        type=positive,
        default=[1],
        metavar="N",
        help="multiply the batch, or a GEMM's m; '1 10' also reports how time and workspace grow",
    )
    add("--without", nargs="+", choices=(*PEERS[1:], STOCK), default=[], help="peers to leave out")
    add("--json", type=Path, metavar="FILE", help="write the results here too")

    chart.add_argument("json", type=Path)
    chart.add_argument("image", type=Path, help="an .svg or .png file")
    return top


def _add_cases(mode: argparse.ArgumentParser) -> None:
    add = mode.add_argument
    add(
        "--dtype",
        choices=DTYPES,
        default="f32",
        help="int8 is u8 × i8 with a scale and a bias per channel, requantised to u8",
    )
    add(
        "--passes",
        nargs="+",
        choices=PASSES,
        help="default: all for f32, the three of a convolution for bf16, forward for int8",
    )
    add(
        "--layers",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="names or families, such as depthwise or 'resnet50_*'",
    )
    source = mode.add_mutually_exclusive_group()
    source.add_argument("--draw", type=positive, metavar="N", help="fresh layers of each family")
    add("--seed", type=int, default=0, help="for --draw")
    source.add_argument(
        "--tables",
        nargs="+",
        type=Path,
        default=[TABLES / "conv.csv", TABLES / "gemm.csv"],
        metavar="CSV",
        help="default: conv.csv and gemm.csv in tools/bench/tables",
    )
    add(
        "--layout",
        choices=("channels_last", "channels_first"),
        default="channels_last",
        help="with channels_first, the peers must take and return it too",
    )


def main(arguments: list[str]) -> None:
    """Each mode imports its own libraries, and only once the environment is set."""
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["layers", *arguments]
    options = parser().parse_args(arguments)
    if options.mode == "layers":
        environment.enter(Target(options.target))
        from tools.bench import layers

        layers.run(options)
    elif options.mode in ("networks", "resnet18", "models", "published"):
        environment.enter(Target(getattr(options, "target", "cpu")))
        package = "networks" if options.mode == "resnet18" else options.mode
        importlib.import_module(f"tools.bench.{package}.compare").run(options)
    elif options.mode in ("dynamic", "sizes", "padding", "epilogues"):
        environment.enter(Target("cpu"))
        from tools.bench import features

        features.run(options)
    elif options.mode in ("packed", "tuning", "costs", "scaling", "growth", "quantize"):
        environment.enter(Target("cpu"))
        importlib.import_module(f"tools.bench.{options.mode}").run(options)
    else:
        from tools.bench import chart

        chart.draw(Results.load(options.json), options.image)


if __name__ == "__main__":
    with plain_errors():
        main(sys.argv[1:])
