"""Names what a photograph shows, with a pretrained ResNet-18 that runs on convgen kernels."""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np

from scripts.compiling import compile_all
from scripts.errors import plain_errors
from scripts.resnet18 import files
from scripts.resnet18.model import build
from scripts.resnet18.network import Network

_RUNS = 30


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="scripts/run resnet18", description=__doc__)
    add = top.add_argument
    add(
        "photograph",
        nargs="?",
        type=Path,
        default=files.SAMPLE_PHOTOGRAPH,
        help="default: the portrait of Grace Hopper that matplotlib ships",
    )
    add(
        "--weights",
        type=Path,
        metavar="FOLDER",
        help=f"holds model.safetensors (default: download {files.WEIGHTS_REPOSITORY})",
    )
    add(
        "--names",
        type=Path,
        metavar="JSON",
        help=f"has id2label (default: download config.json of {files.NAMES_REPOSITORY})",
    )
    add("--threads", type=int, metavar="N", help="default: all cores")
    return top


def main() -> None:
    options = parser().parse_args()
    image = files.read_photograph(options.photograph)
    names = files.read_class_names(options.names)
    model = build(files.read_tensors(options.weights))

    start = time.perf_counter()
    compiled = compile_all(layer.problem for layer in model.layers)
    seconds = time.perf_counter() - start
    print(f"Compiled {len(compiled)} kernels for {len(model.layers)} layers in {seconds:.1f} s.\n")

    network = Network(model, compiled, options.threads)
    logits = network(image)[0]
    odds = np.exp(logits - logits.max())
    print(options.photograph.name)
    for best in np.argsort(-logits)[:5]:
        print(f"{odds[best] / odds.sum():8.1%}  {names[best]}")

    whole, kernels = [], []
    for _ in range(_RUNS):
        start = time.perf_counter()
        network(image)
        whole.append(time.perf_counter() - start)
        kernels.append(network.kernel_seconds)
    print(
        f"\n{median(whole) * 1e3:.2f} ms an image (median of {_RUNS}), of which "
        f"{median(kernels) * 1e3:.2f} ms in the convolutions and the classifier."
    )


if __name__ == "__main__":
    with plain_errors():
        main()
