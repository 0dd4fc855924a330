"""Times ResNet-18 on convgen kernels beside ONNX Runtime running the same folded network."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
import onnx
from onnx.helper import make_node

from convgen import Conv
from convgen._devices import processor
from scripts.bench.measure import check_result
from scripts.bench.peers.onnx_runtime import geometry, session
from scripts.bench.timing import Call, take_turns
from scripts.compiling import Array, compile_all
from scripts.resnet18 import files
from scripts.resnet18.model import Layer, Model, build
from scripts.resnet18.network import Network


def run(thread_counts: Sequence[int], rounds: int) -> None:
    model, image = build(files.read_tensors()), files.read_photograph()
    compiled = compile_all(layer.problem for layer in model.layers)
    print(f"ResNet-18 on one image, {processor()}. Medians in ms.")
    columns = ("threads", "convgen", "its kernels", "onnxruntime", "ratio", "kernels' ratio")
    print(*(f"{column:>15}" for column in columns))
    for threads in thread_counts:
        network, peer = Network(model, compiled, threads), _peer(model, image, threads)
        whole, kernels, theirs = _compare(network, image, peer, rounds)
        figures = (whole * 1e3, kernels * 1e3, theirs * 1e3, theirs / whole, theirs / kernels)
        print(f"{threads:15}", *(f"{figure:15.2f}" for figure in figures))


def _compare(network: Network, image: Array, peer: Call, rounds: int) -> tuple[float, float, float]:
    """The seconds of convgen's network, of its kernels alone, and of the peer's network."""
    check_result("ResNet-18 on convgen", network(image), np.asarray(peer()))
    in_kernels = []

    def ours() -> None:
        network(image)
        in_kernels.append(network.kernel_seconds)

    seconds = take_turns({"convgen": ours, "peer": peer}, rounds)
    return seconds["convgen"], median(in_kernels), seconds["peer"]


def _peer(model: Model, image: Array, threads: int) -> Call:
    constants = {}
    for layer in model.layers:
        constants[f"{layer.name}.weight"] = np.moveaxis(layer.weight, -1, 1)
        constants[f"{layer.name}.bias"] = layer.bias
    pooling = make_node(
        "MaxPool", [model.stem.name], ["pooled"], kernel_shape=(3, 3), strides=(2, 2), pads=(1,) * 4
    )
    nodes = [
        *_nodes(model.stem),
        pooling,
        *(node for layer in model.body for node in _nodes(layer)),
        make_node("GlobalAveragePool", [model.body[-1].name], ["means"]),
        make_node("Flatten", ["means"], ["features"]),
        *_nodes(model.classifier),
    ]
    inputs = {"image": np.ascontiguousarray(np.moveaxis(image, -1, 1))}
    runner = session(nodes, inputs, constants, model.classifier.problem.result.shape, threads)
    return lambda: runner.run(None, inputs)[0]


def _nodes(layer: Layer) -> Iterator[onnx.NodeProto]:
    name, problem = layer.name, layer.problem
    operands = [layer.source, f"{name}.weight", f"{name}.bias"]
    if not isinstance(problem, Conv):
        yield make_node("Gemm", operands, [name])
        return
    value = f"{name}.convolved"
    yield make_node("Conv", operands, [value], **geometry(problem))
    if layer.residual:
        yield make_node("Add", [value, layer.residual], [value := f"{name}.added"])
    yield make_node("Relu" if problem.epilogue.activation else "Identity", [value], [name])
