"""The flags that describe a problem, a blueprint and a target.

They are named after the API's arguments. A command's positional argument is its `subject`: a kind
of problem, or a file.
"""

import ast
import contextlib
import json
import re
import reprlib
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from convgen._cli.command import UsageError
from convgen._cli.sweeps import swept
from convgen._frontends.layer_tables import TableRow, cells, fields, read_layers
from convgen._frontends.layer_tables.fields import FIELDS, KINDS, Field
from convgen._problem.blueprint import ALGORITHMS, METHODS, PRESETS, TILE_KINDS, Blueprint
from convgen._problem.expression.text import MAX_CHARACTERS
from convgen._support.checks import nearest
from convgen._support.errors import BlueprintError, ProblemError
from convgen._support.files import as_text, failing_to, read_file
from convgen._target import Target

_BLUEPRINT_BYTES = 2**16


def _counts(text: str) -> tuple[int, ...]:
    counts = cells.per_axis(text.strip("()[]").replace(",", "x"))
    return counts if isinstance(counts, tuple) else (counts,)


def _named_constant(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    with contextlib.suppress(json.JSONDecodeError, RecursionError):
        if name:
            return name, json.loads(value.lower())
    raise ValueError("must be an input's name and a number or a list, as in 'axes=[0,2]'")


def _named_shape(text: str) -> tuple[str, tuple[Any, ...]]:
    if not (parts := re.fullmatch(r"(.*?[^<])=(.+)", text)):
        raise ValueError("must be an input's name and its shape, as in x=1x3x224x224")
    shape = FIELDS["size"].read(parts[2])
    return parts[1], shape if isinstance(shape, tuple) else (shape,)


_BLUEPRINT = {
    "preset": Field(cells.word, ", ".join(PRESETS)),
    "method": Field(cells.word, ", ".join(METHODS)),
    "algorithm": Field(cells.word, f"how stages are filled, such as {ALGORITHMS[0]}"),
    "tile_kind": Field(cells.word, ", ".join(TILE_KINDS)),
    "tile": Field(_counts, "elements of a tile, as MxNxK"),
    "partition": Field(_counts, "tiles of an owner, as MxNxK"),
    "stage": Field(_counts, "owners of a workgroup, as MxNx1"),
    "tile_size": Field(cells.word, "min or max"),
    "swizzle": Field(cells.pair, "none, b32, b64, b128, or a pair: b128+none"),
    "depth": Field(cells.integer, "slots in the ring of stages"),
    "prefetch": Field(cells.flag, "fetch the next fill into registers"),
    "fillers": Field(cells.integer, "warps that only fill"),
    "partition_buffering": Field(cells.word, "single or double"),
    "split_k": Field(cells.integer, "intervals of the reduction"),
    "persistent": Field(cells.flag, "a fixed grid that walks the blocks"),
    "winograd": Field(_counts, "outputs of a Winograd tile, as in 4x4"),
}
_TARGET = {
    "target": Field(
        str, "cpu (the default), cpu:x86-64-v3, vulkan, cuda:sm_80, ... Repeat it for CPUs"
    ),
    "shared_memory": Field(cells.integer, "bytes that a workgroup may use"),
    "max_threads": Field(cells.integer, "threads that a workgroup may have"),
    "subgroup_size": Field(cells.integer, "threads of a subgroup"),
    "features": Field(str, "features beyond those of the named device, between commas"),
    "caches": Field(_counts, "bytes of a core's L1 data and L2 caches, as in 32768x1048576"),
}


def add_problem(
    parser: ArgumentParser, *, tables: bool = False, files: str = ".onnx", sweeps: bool = False
) -> None:
    kinds = f"conv, gemm or a {files} file"
    parser.add_argument("subject", nargs="?", metavar="KIND", help=kinds)
    parser.add_argument(
        "--shape",
        action="append",
        type=typed(_named_shape),
        metavar="NAME=X",
        help="the shape of an input that a .onnx file leaves open, as in 'x=1x3x<=1280~640x640'",
    )
    parser.add_argument(
        "--constant",
        action="append",
        type=typed(_named_constant),
        metavar="NAME=X",
        help="fix an input of a .onnx file at a number or a list, as in sr=16000 or 'axes=[0,2]'",
    )
    parser.add_argument(
        "--calibrate",
        type=Path,
        metavar="FILE",
        help="with --dtype int8, an .npz file with samples of each input of a .onnx file, stacked",
    )
    parser.add_argument(
        "--tolerance", type=float, metavar="X", help="their greatest relative error (default: 0.05)"
    )
    parser.set_defaults(layers=None)
    if tables:
        parser.add_argument(
            "--layers",
            type=Path,
            metavar="FILE",
            help="a CSV table with a problem in each row, whose columns the flags override",
        )
    conv, gemm = map(fields.fields_of, KINDS)
    _add(parser, "conv", {name: FIELDS[name] for name in conv if name not in gemm}, sweeps)
    _add(parser, "gemm", {name: FIELDS[name] for name in gemm if name not in conv}, sweeps)
    _add(parser, "conv and gemm", {name: FIELDS[name] for name in conv if name in gemm}, sweeps)
    _add(parser, "target", _TARGET, sweeps)


def add_blueprint(
    parser: ArgumentParser, *, stage_flag: str = "--stage", sweeps: bool = False
) -> None:
    group = _add(parser, "blueprint (what is left out is inferred)", _BLUEPRINT, sweeps, stage_flag)
    group.add_argument(
        "--blueprint",
        default=SUPPRESS,
        metavar="X",
        help="as it was printed, or a file of that or of JSON",
    )
    tuning = "use a tuning record if no field is set (default: yes)"
    group.add_argument("--tuned", action=BooleanOptionalAction, default=SUPPRESS, help=tuning)


def add_loading(parser: ArgumentParser, *, sweeps: bool = False) -> None:
    parser.add_argument("--device", help="which GPU, as in vulkan:1")
    threads = "the most CPU threads (default: all cores)"
    count = swept(cells.integer) if sweeps else cells.integer
    parser.add_argument("--threads", type=typed(count), metavar="N", help=threads)


def layers(options: Namespace) -> list[TableRow]:
    """Return the rows of the table, or the one problem that the flags describe."""
    kind, values = options.subject, _given(options, FIELDS)
    if kind not in (None, *KINDS):
        raise UsageError(
            f"The kind of problem is {kind!r} and must be conv or gemm.{nearest(kind, KINDS)}"
        )
    if options.layers:
        if (csv := getattr(options, "csv", None)) and csv.resolve() == options.layers.resolve():
            raise UsageError(f"--csv would overwrite the table of layers, {csv}.")
        rows = read_layers(options.layers, values)
        if rows := [row for row in rows if kind in (None, fields.kind_of(row.problem))]:
            return rows
        raise ProblemError(f"{options.layers} has no {kind}.")
    if kind is None:
        raise UsageError("Name the kind of problem, conv or gemm, and describe it with flags.")
    return [TableRow(kind, fields.make_problem(kind, values, _flag))]


def blueprint(options: Namespace) -> Blueprint:
    values = _given(options, _BLUEPRINT)
    if "preset" in values:
        values["preset_name"] = values.pop("preset")
    if "blueprint" in options:
        values = _read_blueprint(options.blueprint)._given() | values
    return Blueprint(**values)


def _read_blueprint(given: str) -> Blueprint:
    """Read a blueprint as the commands print it or as JSON, from the flag itself or from a file."""
    if is_literal := given.lstrip().startswith(("Blueprint(", "{")) or "\0" in given:
        text = given
    else:
        with failing_to(f"read {given[:200]}", BlueprintError):
            text = as_text(read_file(Path(given), _BLUEPRINT_BYTES))
    try:
        printed = re.fullmatch(r"(Blueprint\(.*\))(, \w+)?", " ".join(text.split()))
        return _from_printed(printed[1]) if printed else Blueprint.from_json(text)
    except BlueprintError as error:
        raise BlueprintError(f"{'--blueprint' if is_literal else given}: {error}") from None


def _from_printed(text: str) -> Blueprint:
    try:
        match ast.parse(text, mode="eval").body:
            case ast.Call(ast.Name(), [], keywords):
                given = {str(word.arg): ast.literal_eval(word.value) for word in keywords}
                if len(given) == len(keywords):
                    return Blueprint._from_fields(given)
    except BlueprintError:
        raise
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        pass
    raise BlueprintError("It must name each field once, with a plain value, and be in quotes.")


def targets(options: Namespace) -> list[Target]:
    values = _given(options, _TARGET)
    given = values.pop("target", "cpu")
    return [Target(name, **values) for name in ([given] if isinstance(given, str) else given)]


def target(options: Namespace) -> Target:
    first, *others = targets(options)
    if others:
        raise UsageError("Only a kernel or a .onnx file compiles for several targets at once.")
    return first


def tuned(options: Namespace) -> bool:
    return bool(getattr(options, "tuned", True))


def refuse_description(options: Namespace) -> None:
    """Refuse the flags that describe a kernel, for a subject that is compiled already."""
    names = [*_given(options, (*FIELDS, *_BLUEPRINT, *_TARGET, "blueprint", "tuned"))]
    if names := names + [
        name for name in ("layers", "shape", "constant") if getattr(options, name)
    ]:
        raise UsageError(f"{options.subject} is compiled already. Drop {_flag(names[0])}.")


def refuse_problem(options: Namespace) -> None:
    """Refuse the flags that describe a problem, for a file that states the problem itself."""
    if names := [*_given(options, FIELDS)] + ["layers"] * bool(options.layers):
        raise UsageError(f"{options.subject} says what to compute. Drop {_flag(names[0])}.")


def refuse_for_network(options: Namespace) -> None:
    """Refuse the flags that describe one kernel. A network takes only --dtype and --strict."""
    names = _given(options, (*FIELDS, *_BLUEPRINT, "blueprint")).keys() - {"dtype", "strict"}
    names |= {name for name in ("layers", "script", "name") if getattr(options, name, None)}
    if names:
        raise UsageError(f"{options.subject} is a whole network. Drop {_flag(min(names))}.")


def typed(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parser from `cells` as an argparse `type`, whose error quotes the faulty text."""

    def convert(text: str) -> Any:
        if len(text) > MAX_CHARACTERS:
            raise ArgumentTypeError(f"it may have {MAX_CHARACTERS:,} characters")
        try:
            return parse(text)
        except ValueError as rule:
            raise ArgumentTypeError(
                f"{reprlib.repr(text) if text[80:] else repr(text)} {rule}".removesuffix(".")
            ) from None

    return convert


def _add(
    parser: ArgumentParser,
    title: str,
    table: Mapping[str, Field],
    sweeps: bool,
    stage_flag: str = "--stage",
) -> Any:
    group = parser.add_argument_group(title)
    for name, field in table.items():
        flag = stage_flag if name == "stage" else _flag(name)
        read = swept(field.read) if sweeps and name != "features" else field.read
        how: dict[str, Any] = {"type": typed(read), "metavar": "X"}
        if field.parse is cells.flag:
            how = {"action": BooleanOptionalAction}
        elif name == "target" and not sweeps:
            how["action"] = "append"
        group.add_argument(flag, dest=name, default=SUPPRESS, help=field.help, **how)
    return group


def _given(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if name in options}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


# The API's arguments that have a flag, whatever the subject is.
SETTINGS = (*_BLUEPRINT, *_TARGET, "preset_name", "budget", "device", "threads", "tuned")
