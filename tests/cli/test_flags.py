"""What the arguments mean, and how wrong ones are refused. Nothing here compiles."""

import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm, Target
from convgen._cli import _COMMANDS, flags, parser
from tests.support.process import python

GEMM = "gemm --m 4 --n 5 --k 6"


def parsed(line):
    return parser().parse_args(shlex.split(line))


def test_every_argument_of_the_api_has_a_flag(cli):
    names = {
        field.name for each in (Conv, Gemm, Epilogue, Blueprint, Target) for field in fields(each)
    }
    text = cli("compile --help")
    for name in names - {"epilogue", "name", "preset_name"} | {"target", "preset", "tuned"}:
        assert f"  --{name.replace('_', '-')}" in text


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            "conv --batch '<=8' --in-channels 4 --out-channels 6 --size 9×7 --kernel 3x1 "
            "--padding -1x0..2 --groups 2 --op backward-data --bias --activation relu",
            Conv(
                batch=Dynamic(8),
                in_channels=4,
                out_channels=6,
                size=(9, 7),
                kernel=(3, 1),
                padding=(-1, (0, 2)),
                groups=2,
                op="backward_data",
                epilogue=Epilogue(bias=True, activation="relu"),
            ),
        ),
        (
            f"{GEMM} --b-layout col --dtype u8+i8 --out-dtype f32 --alpha -1e-3",
            Gemm(
                4,
                5,
                6,
                b_layout="col",
                dtype=("u8", "i8"),
                out_dtype="f32",
                epilogue=Epilogue(-1e-3),
            ),
        ),
    ],
)
def test_flags_describe_a_problem(line, problem):
    assert [layer.problem for layer in flags.layers(parsed(f"compile {line}"))] == [problem]


def test_flags_describe_a_target_and_amend_a_blueprint_file(cli):
    Path("b.json").write_text(Blueprint(depth=2, split_k=3).to_json(), "utf-8-sig")
    options = parsed(
        f"compile {GEMM} --blueprint b.json --depth 1 --tile 4x4x4 --no-prefetch --preset wide "
        "--target vulkan --max-threads 64"
    )
    asked = Blueprint.preset("wide", depth=1, split_k=3, tile=(4, 4, 4), prefetch=False)
    assert (flags.blueprint(options), flags.target(options)) == (
        asked,
        Target("vulkan", max_threads=64),
    )


@pytest.mark.parametrize("command", _COMMANDS, ids=lambda command: command.name)
def test_the_help_has_examples_that_parse(command, cli):
    examples = cli(f"{command.name} --help").partition("examples:\n")[2].splitlines()
    assert examples
    for example in examples:
        options = parsed(example.strip().removeprefix("convgen"))
        assert options.run is command.run
        if getattr(options, "subject", None) in ("conv", "gemm"):
            assert flags.layers(options)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("compile", 2, "Name the kind of problem"),
        ("compile matmul", 2, "must be conv or gemm"),
        ("compile gemm --m 4", 1, "A gemm needs --n and --k."),
        ("compile gemm --m four", 2, "--m: 'four' must be a whole number"),
        (f"compile {GEMM} --stride 2", 1, "A gemm takes no --stride."),
        (f"compile {GEMM} --target tpu", 1, "--target tpu must be one of"),
        (f"compile {GEMM} --blueprint absent.json", 1, "Cannot read absent.json"),
        (f"compile {GEMM} --blueprint notes.txt", 1, "notes.txt: A blueprint must be JSON"),
        ("compile --layers notes.txt", 1, "notes.txt has no header"),
        (f"explain {GEMM} --depth 2", 1, "no ring of stages. Drop --depth."),
        (f"ir {GEMM} --stage 16x8x1", 2, "--blueprint-stage"),
        (f"run {GEMM} --name first", 2, "--name picks a kernel of a .vmfb file"),
        ("run absent.vmfb", 1, "Cannot read absent.vmfb"),
        ("run notes.txt --m 4", 2, "compiled already. Drop --m."),
        ("bench --layers notes.txt --csv ./notes.txt", 2, "would overwrite the table"),
        (f"tune {GEMM} --budget 0", 1, "--budget 0.0 must be"),
        ("inspect notes.txt", 1, "notes.txt is not a convgen artifact"),
        ("explan", 2, "Did you mean 'explain'?"),
        (f"compile {GEMM} --splitk 2", 2, "Did you mean '--split-k'?"),
        (f"compile {GEMM} --method winogard", 1, "Did you mean 'winograd'?"),
        (f"compile {GEMM} --dtype fp16", 1, "--dtype fp16 is not supported. Did you mean 'f16'?"),
        (f"compile {GEMM} --target cuda:sm80", 1, "Did you mean 'sm_80'?"),
        (f"explain {GEMM} --tile 4x7x1", 1, "Use --tile 4x"),
        (f"explain {GEMM} --blueprint 'Blueprint(tile=print())'", 1, "with a plain value"),
        (
            "explain conv --in-channels 3 --out-channels 8 --size 224 --kernel 3x3",
            1,
            "--size 224 has one axis, and --kernel 3x3 has 2. Give each axis of an image, as in "
            "--size 224x224.",
        ),
        (f"bench {GEMM} --rounds 0", 2, "must be at least 1"),
        ("cache import", 2, "takes a file"),
        ("cache import notes.txt", 1, "notes.txt cannot be read as tuning"),
        ("cache list --records", 2, "--records goes with cache clear"),
    ],
)
def test_an_error_is_one_line_and_a_status(line, status, message, cli):
    Path("notes.txt").write_text("notes\nand more")
    ended, output, errors = cli.outcome(line)
    assert (ended, output, errors.count("\n")) == (status, "", 1)
    assert errors.startswith("convgen: error: ")
    assert message in errors


def test_python_runs_the_package():
    assert python("-m", "convgen", "--version").stdout.startswith("convgen")
    assert python("-m", "convgen", "nothing").returncode == 2


def test_an_empty_file_is_not_called_undecodable(cli, caplog, tmp_path):
    (empty := tmp_path / "empty.json").touch()
    status, _, error = cli.outcome(f"explain {GEMM} --blueprint {empty}")
    assert (status, caplog.text) == (1, "")
    assert "A blueprint must be JSON" in error
