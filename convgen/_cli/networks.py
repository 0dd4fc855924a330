"""What the commands do with a network, which is an ONNX file or a vmfb made from one."""

import io
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from convgen._cli import arrays, flags, oracles
from convgen._cli.command import UNCHECKED, Row, UsageError, show
from convgen._driver import compiling
from convgen._driver.stopwatch import random_inputs
from convgen._frontends.network import Network
from convgen._runtime.model import Model
from convgen._support.checks import printable
from convgen._support.errors import ConvgenError, NeedsConstants, OpenShape, OperandError
from convgen._support.files import failing_to, replace_file

_NETWORK_FLAGS = "shape", "constant", "calibrate", "tolerance"


def read(options: Namespace) -> Network | None:
    """Read the subject, if it is an ONNX file."""
    if not (options.subject or "").lower().endswith(".onnx"):
        for flag in (flag for flag in _NETWORK_FLAGS if getattr(options, flag) is not None):
            raise UsageError(f"--{flag} goes with a .onnx file, and none is given.")
        return None
    flags.refuse_for_network(options)
    how = {name: getattr(options, name) for name in ("dtype", "strict") if name in options}
    for flag in "shape", "constant":
        how[f"{flag}s"] = named = dict(pairs := getattr(options, flag) or ())
        if len(named) < len(pairs):
            raise UsageError(f"--{flag} names an input twice.")
    is_int8 = how.get("dtype") in ("int8", "i8")
    if is_int8 != bool(options.calibrate) or (options.tolerance is not None and not is_int8):
        raise UsageError("--dtype int8 and --calibrate go together, and --tolerance with them.")
    if is_int8:
        how["dtype"] = "f32"
    try:
        network = Network.from_onnx(Path(options.subject), **how)
    except OpenShape as error:
        advice = f"--shape {error.name}={'x'.join(error.axes)}"
        raise UsageError(f"{error.fault} Pass {advice}.") from None
    except NeedsConstants as error:
        advice = " ".join(f"--constant {name}=..." for name in error.names)
        raise UsageError(f"{error.fault}. Pass {advice}") from None
    if not is_int8:
        return network
    given = {} if options.tolerance is None else {"tolerance": options.tolerance}
    samples = arrays.read_samples(options.calibrate, network.inputs)
    return network.quantize(samples, target=flags.targets(options)[-1], **given)


def compiled(options: Namespace) -> Any:
    """Compile the subject, if it is an ONNX file."""
    network = read(options)
    return network and compiling.compile(
        network, target=flags.targets(options), tuned=flags.tuned(options)
    )


def run(options: Namespace, model: Model) -> None:
    """Run a model once, and check it. Several outputs are written as an .npz archive."""
    if options.result_size:
        raise UsageError("--result-size is for a data gradient, and not for a network.")
    given = options.input and arrays.read_operands(model.inputs, options.input)
    results = model(*(inputs := given or random_inputs(model._header, options.seed or 0)))
    results = results if isinstance(results, tuple) else (results,)
    pairs = list(zip(model.outputs, results, strict=True))
    if options.output and len(pairs) == 1:
        arrays.write_result(options.output, results[0])
    elif options.output:
        with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
            for spec, result in pairs:
                archive.writestr(f"{_member(spec.name)}.npy", arrays.as_npy(result))
        with failing_to(f"write {options.output}", OperandError):
            replace_file(options.output, contents.getvalue())
    outputs = [{"name": s.name, "dtype": s.dtype, "shape": y.shape} for s, y in pairs]
    lines = ["{name}: {dtype} of shape {shape}".format(**output) for output in outputs]
    check: Row = {}
    if model._header.is_random and not options.no_check:
        check = {"unchecked": "the model draws random numbers, which no two runtimes share"}
    elif options.subject.lower().endswith(".onnx") and not options.no_check:
        constants = dict(options.constant or ())
        check = oracles.compared(options.subject, model, inputs, constants, results)
    elif not options.no_check:
        check = {"unchecked": "a .vmfb does not hold its model. Run the .onnx file to check it"}
    if "ok" in check:
        verdict = "within" if check["ok"] else "above"
        text = "error: {error:.2g} against {against}, {} the bound of {error_bound:.2g}"
        lines.append(text.format(verdict, **check))
    elif check:
        lines.append(f"not checked, as {check['unchecked']}")
    row = {"outputs": outputs, "file": options.output, **UNCHECKED, **check}
    show(options, row, "\n".join(map(printable, lines)))
    if row["ok"] is False:
        raise ConvgenError("The network's error is above its bound.")


def _member(name: str) -> str:
    """Percent-encode the path separators and unprintable characters in an output's name."""
    return "".join(c if c.isprintable() and c not in "/\\%" else quote(c, safe="") for c in name)
