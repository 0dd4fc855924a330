"""The commands that run kernels: `run` and `tune`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from convgen._cli import arrays, flags, networks
from convgen._cli.building import GEMM, compiled
from convgen._cli.command import (
    UNCHECKED,
    Command,
    Row,
    UsageError,
    add_csv,
    as_table,
    show,
    show_rows,
)
from convgen._driver import tuning
from convgen._driver.cache.records import export_tuning
from convgen._driver.tuning.options import Outcome, TuningOptions
from convgen._frontends.layer_tables import TableRow, cells
from convgen._frontends.layer_tables.fields import KINDS
from convgen._problem.verification import Expected, random_operands, reshaped
from convgen._runtime import container
from convgen._runtime.artifact import load_bytes
from convgen._runtime.kernel import Kernel
from convgen._runtime.model import Model
from convgen._support.errors import ConvgenError


def kernels(options: Namespace, *, several: bool) -> dict[str, Any]:
    """Load a file's model or kernels, or else those of the problems that the flags describe."""
    subject, loading = options.subject, (options.device, options.threads)
    if network := networks.compiled(options):
        return {"main": load_bytes(network.vmfb, subject, None, *loading)}
    if subject in (None, *KINDS) or not ("." in subject or Path(subject).exists()):
        if options.name:
            raise UsageError("--name picks a kernel of a .vmfb file, and none is given.")
        layers = flags.layers(options)
        pairs = zip(layers, compiled(options, layers), strict=True)
        return {row.name: load_bytes(built.vmfb, row.name, None, *loading) for row, built in pairs}
    flags.refuse_description(options)
    contents = container.read(Path(subject))
    names: list[Any] = container.Contents(contents, subject).names
    if options.name or (names[1:] and not several):
        names = [options.name]
    return {name: load_bytes(contents, subject, name, *loading) for name in names}


def add_kernels(parser: ArgumentParser, *, tables: bool, sweeps: bool = False) -> None:
    parser.add_argument("--name", help="which kernel of a bundle")
    parser.add_argument("--no-check", action="store_true", help="do not check the result")
    flags.add_loading(parser, sweeps=sweeps)
    flags.add_problem(parser, tables=tables, files=".vmfb or .onnx", sweeps=sweeps)
    flags.add_blueprint(parser, sweeps=sweeps)


def described(name: str, kernel: Kernel) -> dict[str, Any]:
    return {"name": name} | {
        key: getattr(kernel, key) for key in ("problem", "target", "blueprint")
    }


def checked(kernel: Kernel, operands: list[Any], result: Any) -> Row:
    """Compare a kernel's result with the reference, and return a row's columns on accuracy."""
    problem, signature = kernel.problem, kernel._header.signature
    if signature:
        fed = zip(signature.sources, problem.operands, strict=True)
        operands = [reshaped(operands[at], signature.arguments[at], spec) for at, spec in fed]
        result = reshaped(result, signature.result, problem.result)
    spatial = result.shape[1:-1] if problem._channel_axis < 0 else result.shape[2:]
    expected = Expected(problem, operands, spatial if problem._untold else None)
    error = expected.error(result)
    return {"error": error, "error_bound": expected.bound, "ok": error <= expected.bound}


def fail_if_wrong(rows: Sequence[Row]) -> None:
    if wrong := [row["name"] for row in rows if row["ok"] is False]:
        raise ConvgenError(f"The error of {', '.join(wrong)} is above its bound.")


def _configure_run(parser: ArgumentParser) -> None:
    data = parser.add_mutually_exclusive_group()
    data.add_argument(
        "--input",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="a .npy file for each operand, in order or as NAME=FILE (default: random data)",
    )
    data.add_argument("--seed", type=flags.typed(cells.integer), help="the seed of the random data")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the result, as .npy")
    untold = "the result's size, for a strided data gradient whose size is dynamic"
    parser.add_argument("--result-size", type=flags.typed(cells.per_axis), metavar="X", help=untold)
    add_kernels(parser, tables=False)


def _run(options: Namespace) -> None:
    ((name, kernel),) = kernels(options, several=False).items()
    if isinstance(kernel, Model):
        networks.run(options, kernel)
        return
    if options.input:
        operands = arrays.read_operands(kernel.operands, options.input)
    else:
        operands = random_operands(kernel.problem, (options.seed or 0) % 2**64, kernel.operands)
    size = options.result_size or (None if options.input else kernel.problem._typical_size)
    if kernel.problem._untold and size is None:
        raise UsageError("The operands do not tell this data gradient's size. Give --result-size.")
    result = kernel(*operands, size=size)
    if options.output:
        arrays.write_result(options.output, result)
    check = UNCHECKED if options.no_check else checked(kernel, operands, result)
    spec = kernel.problem.result
    text = f"{spec.name}: {spec.dtype} of shape {result.shape}, on {kernel.target}"
    if not options.no_check:
        verdict = "within" if check["ok"] else "above"
        text += f"\nerror: {check['error']:.2g}, {verdict} the bound of {check['error_bound']:.2g}"
    row = described(name, kernel) | {"shape": result.shape, "file": options.output, **check}
    show(options, row, text)
    fail_if_wrong([row])


def _configure_tune(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=flags.typed(cells.number),
        default=30.0,
        metavar="SECONDS",
        help="the time to spend on each problem (default: 30)",
    )
    parser.add_argument(
        "--export",
        type=Path,
        metavar="FILE",
        help="afterwards, add all tuning records to this file",
    )
    add_csv(parser)
    flags.add_loading(parser)
    flags.add_problem(parser, tables=True)


def _tune(options: Namespace) -> None:
    network = networks.read(options)
    how = TuningOptions(flags.target(options), options.budget, options.device, options.threads)
    try:
        if network:
            budget = how.budget * max(len(set(network.layers.values())), 1)
            by_name = tuning.tune_network(network, replace(how, budget=budget))
            layers = [TableRow(name, network.layers[name]) for name in by_name]
            outcomes = list(by_name.values())
        else:
            layers = flags.layers(options)
            outcomes = tuning.tune_each([layer.problem for layer in layers], how)
    except KeyboardInterrupt:
        if options.export:
            export_tuning(options.export)
        raise KeyboardInterrupt("The winners so far are kept.") from None
    rows: list[Row] = []
    for layer, outcome in zip(layers, outcomes, strict=True):
        record = outcome.record
        rows.append(
            {"name": layer.name, "problem": layer.problem, "target": how.target}
            | {"blueprint": outcome.blueprint, "inferred": outcome.inferred}
            | {
                "timed": len(outcome.timed),
                "candidates": _candidates(outcome),
                "rejected": [{"blueprint": b, "why": why} for b, why in outcome.rejected.items()],
                "milliseconds": record and 1e3 * record.seconds,
                "gain": record and record.inferred_seconds / record.seconds,
            }
        )
    show_rows(
        options,
        rows,
        ("name", "timed", "milliseconds", "gain", "blueprint"),
        several=len(rows) != 1,
    )
    if not options.json and (
        listed := [{"name": r["name"], **c} for r in rows for c in r["candidates"]]
    ):
        print(f"\n{as_table(listed, ('name', 'milliseconds', 'gain', 'blueprint'))}")
    if options.export:
        export_tuning(options.export)


def _candidates(outcome: Outcome) -> list[Row]:
    """List every blueprint that was timed, the fastest first."""
    ratios = sorted(
        (ratio, repr(blueprint), blueprint) for blueprint, (ratio, _) in outcome.timed.items()
    )
    unit = 1e3 * outcome.inferred_seconds
    return [{"blueprint": b, "milliseconds": unit * r, "gain": 1 / r} for r, _, b in ratios]


RUN = Command(
    "run",
    "run a kernel on .npy files or random data, and check it against the reference",
    "(KIND | FILE.vmfb | FILE.onnx) [--input FILE...] [-o FILE] [FLAG...]",
    (f"convgen run {GEMM}", "convgen run conv.vmfb --input x.npy w.npy -o y.npy"),
    _configure_run,
    _run,
)
TUNE = Command(
    "tune",
    "find the fastest blueprint by timing, and keep it for compile",
    "(KIND | FILE.onnx | --layers FILE) [--budget SECONDS] [FLAG...]",
    (f"convgen tune {GEMM} --budget 10", "convgen tune --layers layers.csv --export tuning.json"),
    _configure_tune,
    _tune,
)
