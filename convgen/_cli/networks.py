"""What the commands do with a network, which is an ONNX file or a vmfb made from one."""

import io
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from convgen import _driver
from convgen._cli import arrays, flags
from convgen._cli.command import UsageError, show
from convgen._errors import OpenShape, OperandError
from convgen._files import failing_to, replace_file
from convgen._layers import Layer
from convgen._network.header import NetworkHeader
from convgen._network.network import Network
from convgen._problem.dtypes import STORED
from convgen._runtime.model import Model


def read(options: Namespace) -> Network | None:
    """Read the subject, if it is an ONNX file."""
    if not (options.subject or "").lower().endswith(".onnx"):
        if options.shape:
            raise UsageError("--shape goes with a .onnx file, and none is given.")
        return None
    flags.refuse_for_network(options)
    if len(shapes := dict(options.shape or ())) < len(options.shape or ()):
        raise UsageError("--shape names an input twice.")
    how = {name: getattr(options, name) for name in ("dtype", "strict") if name in options}
    try:
        return Network.from_onnx(Path(options.subject), shapes=shapes, **how)
    except OpenShape as error:
        raise UsageError(
            f"{error.fault} Pass --shape {error.name}={'x'.join(error.axes)}."
        ) from None


def compiled(options: Namespace) -> Any:
    """Compile the subject, if it is an ONNX file."""
    network = read(options)
    return network and _driver.compile(
        network, target=flags.target(options), tuned=flags.tuned(options)
    )


def layers(options: Namespace) -> list[Layer] | None:
    network = read(options)
    return [Layer(*each) for each in network.layers.items()] if network else None


def run(options: Namespace, model: Model) -> None:
    """Run a model once. With several outputs, the file that is written is an .npz archive."""
    if options.result_size:
        raise UsageError("--result-size is for a data gradient, and not for a network.")
    given = options.input and arrays.read_operands(model.inputs, options.input)
    results = model(*given or random_inputs(model._header, options.seed or 0))
    results = results if isinstance(results, tuple) else (results,)
    pairs = list(zip(model.outputs, results, strict=True))
    if options.output and len(pairs) == 1:
        arrays.write_result(options.output, results[0])
    elif options.output:
        with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
            for spec, result in pairs:
                archive.writestr(f"{spec.name}.npy", arrays.as_npy(result))
        with failing_to(f"write {options.output}", OperandError):
            replace_file(options.output, contents.getvalue())
    outputs = [{"name": s.name, "dtype": s.dtype, "shape": each.shape} for s, each in pairs]
    lines = ("{name}: {dtype} of shape {shape}".format(**each) for each in outputs)
    show(options, {"outputs": outputs, "file": options.output}, "\n".join(lines))


def random_inputs(header: NetworkHeader, seed: int) -> list[Any]:
    """Draw inputs of the typical size. Integers are 0 or 1, as they may be indices."""
    typical = [(n.typical or n.max) // n.step for *_, n in header.variables] or [0]
    draw, specs = np.random.default_rng(seed % 2**64), [s.at(*typical) for s in header.inputs]
    values = (
        draw.standard_normal(s.shape) if "f" in s.dtype else draw.integers(2, size=s.shape)
        for s in specs
    )
    return [np.asarray(each, STORED[s.dtype]) for each, s in zip(values, specs, strict=True)]
