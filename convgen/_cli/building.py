"""The commands that need no device: `compile`, `ir` and `explain`."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convgen._cli import flags, networks
from convgen._cli.command import Command, UsageError, show, show_rows
from convgen._driver import compiling, kernels, nvidia
from convgen._driver.bundling import bundle
from convgen._driver.cache.key import Request
from convgen._driver.mlir import compile_mlir
from convgen._driver.workers import pool
from convgen._frontends.layer_tables import TableRow, file_names
from convgen._frontends.network import Network
from convgen._problem.blueprint import Blueprint
from convgen._runtime import container
from convgen._runtime.artifact import Artifact
from convgen._runtime.starting import open_program
from convgen._support.files import replace_file

CONV = "conv --batch 8 --in-channels 64 --out-channels 64 --size 56x56 --kernel 3 --padding 1"
GEMM = "gemm --m 512 --n 512 --k 512"

_SUFFIXES = {"llvm": "ll", "asm": "s", "ptx": "ptx", "sass": "sass"}
_SUFFIXES |= dict.fromkeys(
    ("model", "fold", "quantise", "algebra", "layout", "fuse", "place", "chain"), "txt"
)


def compiled(options: Namespace, layers: Sequence[TableRow]) -> list[Artifact]:
    blueprint, tuned = flags.blueprint(options), flags.tuned(options)
    problems = [layer.problem for layer in layers]
    if options.layers:
        return kernels.compile_each(problems, blueprint, flags.target(options), tuned)
    return [compiling.compile(problems[0], blueprint, target=flags.targets(options), tuned=tuned)]


def _from_file(options: Namespace) -> Any:
    """Compile the subject, if it is a .mlir or an .onnx file."""
    if network := networks.compiled(options):
        return network
    if not (options.subject or "").lower().endswith(".mlir"):
        if options.script:
            raise UsageError("--script goes with a .mlir file, and none is given.")
        return None
    flags.refuse_problem(options)
    blueprint = flags.blueprint(options)
    return compile_mlir(
        Path(options.subject),
        options.script,
        blueprint=None if blueprint == Blueprint() else blueprint,
        target=flags.target(options),
        tuned=flags.tuned(options),
    )


def _contents(options: Namespace) -> container.Contents | None:
    """Read the subject, if it is a compiled file."""
    if not (source := options.subject or "").lower().endswith(".vmfb"):
        if options.name:
            raise UsageError("--name picks a kernel of a .vmfb file, and none is given.")
        return None
    flags.refuse_description(options)
    return container.Contents(container.read(Path(source)), source)


def _compiled_again(options: Namespace) -> Artifact | None:
    """Compile a .vmfb file's problem and blueprint again, because the file holds no IR."""
    if (stored := _contents(options)) is None:
        return None
    if not (header := (file := open_program(stored, options.name)).header).kernel:
        raise UsageError(f"{options.subject} is a network, whose IR comes from its .onnx file.")
    again = compiling.compile(*header.layer, target=header.target)
    if file.vmfb != container.unseal(again.vmfb, "The artifact"):
        warnings.warn(
            f"{options.subject} comes from another release or from a .mlir file. This is today's "
            "IR for its problem and its blueprint, which gives other bytes.",
            stacklevel=1,
        )
    return again


def _add_subject(parser: ArgumentParser, *, tables: bool = False) -> None:
    if not tables:
        parser.add_argument("--name", help="which kernel of a bundle")
    parser.add_argument(
        "--script", type=Path, metavar="FILE", help="a transform script for the .mlir file"
    )
    flags.add_problem(
        parser, tables=tables, files=".mlir or .onnx" if tables else ".vmfb, .mlir or .onnx"
    )


def _configure_compile(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="the file to write: a .vmfb, or a C library such as libmodel.so. With --layers, a "
        "folder for a file each, or a .vmfb file for one bundle. Without it, only the cache "
        "is filled",
    )
    _add_subject(parser, tables=True)
    flags.add_blueprint(parser)


def _compile(options: Namespace) -> None:
    if artifact := _from_file(options):
        artifacts, names = [artifact], [Path(options.subject).stem]
    else:
        layers = flags.layers(options)
        artifacts, names = compiled(options, layers), [layer.name for layer in layers]
    files = [output := options.output] * len(names)
    if output and options.layers and output.suffix == ".vmfb":
        bundle(dict(zip(names, artifacts, strict=True))).save(output)
    elif output and not options.layers and ".so" in output.suffixes:
        artifacts[0].save_library(output)
    elif output:
        if options.layers:
            output.mkdir(parents=True, exist_ok=True)
            files = [output / f"{name}.vmfb" for name in file_names(names)]
        for artifact, file in zip(artifacts, files, strict=True):
            artifact.save(file)
    rows = [
        {"name": name, "file": file, "bytes": len(artifact.vmfb)}
        | {key: getattr(artifact, key) for key in ("problem", "target", "origin", "blueprint")}
        for name, artifact, file in zip(names, artifacts, files, strict=True)
    ]
    columns = "name", "file", "bytes", "target", "origin", "blueprint"
    if isinstance(rows[0]["problem"], Network):
        rows[0]["problem"], columns = rows[0]["problem"].layers, columns[:4]  # type: ignore[assignment]
    show_rows(options, rows, columns)


def _configure_ir(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--stage",
        dest="shown",
        metavar="STAGE",
        help="linalg, contraction, transform, tiled, staged, scheduled (the default), then llvm, "
        "asm, ptx, sass or spirv. A network also has model, fold, quantise, algebra, layout, fuse, "
        "place, chain, loops and host (its default)",
    )
    which.add_argument("--all", type=Path, metavar="DIR", help="write every stage to this folder")
    _add_subject(parser)
    flags.add_blueprint(parser, stage_flag="--blueprint-stage")


def _ir(options: Namespace) -> None:
    if options.shown and options.shown[0].isdecimal():
        raise UsageError("Here --stage picks the IR. The blueprint's field is --blueprint-stage.")
    artifact = _compiled_again(options) or _from_file(options)
    artifact = artifact or compiled(options, flags.layers(options))[0]
    if not options.all:
        text = artifact.ir(
            stage := options.shown or ("host" if "host" in artifact.stages else "scheduled")
        )
        show(options, {stage: text}, text.removesuffix("\n"))
        return
    options.all.mkdir(parents=True, exist_ok=True)
    files = {
        stage: options.all / f"{stage}.{_SUFFIXES.get(stage, 'mlir')}" for stage in artifact.stages
    }
    for stage, file in files.items():
        replace_file(file, artifact.ir(stage).encode())
    show(options, files, "\n".join(map(str, files.values())))


def _configure_explain(parser: ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write it as pictures")
    _add_subject(parser)
    flags.add_blueprint(parser)


def _explain(options: Namespace) -> None:
    stored = _contents(options)
    header = None if stored is None else open_program(stored, options.name).header
    if header and not header.kernel:
        if options.html:
            raise UsageError(
                f"{options.subject} is a network, whose report comes from its .onnx file."
            )
        rows = [{"name": n, "problem": p, "blueprint": b} for n, (p, b) in header.layers.items()]
        show_rows(options, rows, ("name", "problem", "blueprint"), several=True)
        return
    if not header and (made := _from_file(options)) and isinstance(made.problem, Network):
        if options.html:
            replace_file(options.html, made.report().encode())
        show(options, made._rows(), made.explain())
        return
    if header:
        _explain_kernel(options, Request(*header.layer, header.target), "compiled")
    elif made:
        _explain_kernel(options, Request(made.problem, made.blueprint, made.target), made.origin)
    else:
        (layer,) = flags.layers(options)
        asked = flags.blueprint(options), flags.target(options), flags.tuned(options)
        _explain_kernel(options, *kernels.resolve(layer.problem, *asked))


def _explain_kernel(options: Namespace, request: Request, origin: str) -> None:
    # These are imported here, as no other command needs the planner.
    from convgen._driver.explain import explain
    from convgen._driver.report.kernel import kernel_report

    is_assembled = request.target.kind == "cuda" and nvidia.has_assembler()
    with pool.interruptible():
        used = nvidia.register_use(kernels.cached(request, is_linked=False)) if is_assembled else {}
    explanation = explain(request.problem, request.blueprint, request.target, origin, used)
    if options.html:
        replace_file(options.html, kernel_report(explanation).encode())
    show(options, explanation.to_record(), str(explanation))


COMPILE = Command(
    "compile",
    "compile a problem, a network, a function of linalg or a table of layers to a vmfb",
    "(KIND | FILE.mlir | FILE.onnx | --layers FILE) [-o PATH] [FLAG...]",
    (f"convgen compile {CONV} -o conv.vmfb", "convgen compile --layers layers.csv -o layers.vmfb"),
    _configure_compile,
    _compile,
)
IR = Command(
    "ir",
    "print the IR of one stage, or write every stage to a folder",
    "(KIND | FILE.vmfb | FILE.mlir | FILE.onnx) [--stage STAGE | --all DIR] [FLAG...]",
    (f"convgen ir {GEMM} --stage transform", f"convgen ir {GEMM} --target cuda:sm_80 --all ir"),
    _configure_ir,
    _ir,
)
EXPLAIN = Command(
    "explain",
    "say what is chosen for a problem, and why",
    "(KIND | FILE.vmfb | FILE.mlir | FILE.onnx) [FLAG...]",
    (f"convgen explain {CONV}",),
    _configure_explain,
    _explain,
)
