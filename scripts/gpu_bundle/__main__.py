"""Writes a folder of compiled kernels, with a script that checks and times them on a GPU.

Copy the folder to a machine with an NVIDIA GPU and PyTorch, and run `python run.py` in it.
"""

import argparse
import re
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from convgen import Target
from convgen._backends import search_space
from scripts.bench.cases import PASSES, TABLES, Numerics, read_table, select
from scripts.errors import ScriptError, plain_errors
from scripts.gpu_bundle import folder
from scripts.gpu_bundle.candidates import candidates
from scripts.gpu_bundle.coverage import Item, coverage
from scripts.gpu_bundle.harness import report
from scripts.gpu_bundle.harness.manifest import UNCHECKED, Manifest
from scripts.gpu_bundle.run import positive


def python_version(text: str) -> str:
    if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be like 3.12, and 3.11 or later")
    return text


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "scripts/run gpu-bundle",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = top.add_argument
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    tables = [TABLES / "conv.csv", TABLES / "gemm.csv"]
    add("folder", nargs="?", type=Path, default=Path("gpu-bundle"), help="where to write")
    add("--target", default="cuda:sm_90a", help="a CUDA target, or a CPU's for a rehearsal")
    add("--python", type=python_version, default=own, help="the other machine's version")
    add("--machine", choices=("x86_64", "aarch64"), default="x86_64", help="its processor")
    add("--checks", nargs="*", default=["*"], metavar="PATTERN", help="small problems to check")
    add("--layers", nargs="*", default=["*"], metavar="PATTERN", help="names or families to time")
    add("--passes", nargs="+", choices=PASSES, default=PASSES, help="of the layers")
    add("--tables", nargs="+", type=Path, default=tables, metavar="CSV", help="that hold them")
    add("--dtype", choices=("f16", "bf16", "tf32", "f32"), default="f16", help="of the layers")
    add("--batch-factors", nargs="+", type=positive, default=[1], metavar="N", help="or of m")
    add("--candidates", type=positive, default=6, metavar="N", help="blueprints for each layer")
    return top


def checks(patterns: list[str], target: Target) -> Iterator[Item]:
    items = list(coverage(target))
    for pattern in patterns:
        if not any(fnmatchcase(item.name, pattern) for item in items):
            kinds = dict.fromkeys(f"{item.name.partition('/')[0]}/*" for item in items)
            raise ScriptError(f"{pattern!r} matches no check. They are {', '.join(kinds)}.")
    for item in items:
        if any(fnmatchcase(item.name, pattern) for pattern in patterns):
            legal = search_space(item.problem, target).legal(item.blueprints)
            yield from [replace(item, blueprints=tuple(legal))] if legal else []


def layers(options: Namespace, target: Target) -> Iterator[Item]:
    listed = [case for table in options.tables for case in read_table(table)]
    tf32 = options.dtype == "tf32"
    numerics = Numerics(PASSES, "f32" if tf32 else options.dtype)
    chosen = select(listed, options.passes, options.layers)
    for factor, case in product(dict.fromkeys(options.batch_factors), chosen):
        problem = numerics.applied(case.enlarged(factor).problem)
        problem = replace(problem, precision="tf32") if tf32 else problem
        suite = case.pass_name + (f"_x{factor}" if factor > 1 else "")
        blueprints = candidates(search_space(problem, target), options.candidates)
        yield Item(f"{suite}/{case.name}", problem, blueprints, suite)


def main(arguments: list[str]) -> None:
    options = parser().parse_args(arguments)
    target, final = Target(options.target), options.folder.absolute()
    if target.kind == "vulkan":
        raise ScriptError("PyTorch shares no memory with Vulkan. Use a CUDA target, or cpu.")
    if final.exists():
        raise ScriptError(f"{options.folder} exists. Remove it, or name another folder.")
    items = [*checks(options.checks, target), *layers(options, target)]
    if not items:
        raise ScriptError(f"There is nothing to check or time on {target}.")
    command = shlex.join(["scripts/run", "gpu-bundle", *arguments])
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=f".{final.name}-") as scratch:
        (draft := Path(scratch, "bundle")).mkdir()
        folder.write_wheels(draft, target, options.python, options.machine)
        folder.write_code(draft)
        groups = folder.write_artifacts(draft, items, target)
        (manifest := Manifest(command, str(target), options.python, groups)).save(
            draft / "bundle.json"
        )
        if (size := folder.size_of(draft)) >= folder.MOST_BYTES:
            raise ScriptError(
                f"The bundle has {size / folder.MIB:.1f} MiB, and must have under "
                f"{folder.MOST_BYTES // folder.MIB}. Use fewer --candidates or --layers."
            )
        draft.rename(final)
    for group in groups:
        for candidate in group.candidates:
            if candidate.verdict != UNCHECKED:
                report.print_fault(group, candidate)
    count = manifest.verdicts[UNCHECKED]
    print(f"{options.folder}: {count} artifacts for {target}, in {size / folder.MIB:.1f} MiB.")


if __name__ == "__main__":
    with plain_errors():
        main(sys.argv[1:])
