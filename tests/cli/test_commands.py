import csv
from pathlib import Path

import numpy as np
import pytest

import convgen
from convgen._cli import running
from convgen._driver import cache
from convgen._driver.cache import records
from convgen._problem import from_record
from tests.mlir.payloads import SHUFFLED
from tests.support.compilers import TINY, count_compiles, tiny_build
from tests.support.numbers import assert_matches_reference, random_operands, retyped
from tests.support.tuning import AMPLE, offer_only

GEMM = "gemm --m 4 --n 5 --k 6"
NAMES = ["../../outside", "=1+1"]


@pytest.fixture
def table(cli):
    rows = "".join(f"{name};4;5;6\r\n" for name in NAMES)
    Path("layers.csv").write_text(f"Our layers\r\nName;M;N;K\r\n{rows}", "utf-8-sig")


def test_compile_writes_what_the_api_does_and_inspect_reads_it(cli):
    artifact = convgen.compile(TINY)
    assert cli.json(f"compile {GEMM} -o a.vmfb")["origin"] == "inferred"
    assert Path("a.vmfb").read_bytes() == artifact.vmfb
    (kernel,) = cli.json("inspect a.vmfb")["kernels"]
    assert (kernel["name"], from_record(kernel["problem"])) == ("main", TINY)
    assert "main(a: f32[4, 6], b: f32[6, 5])" in cli("inspect a.vmfb")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_run_reads_and_writes_npy_files(dtype, cli):
    problem = retyped(TINY, dtype)
    a, b = operands = random_operands(problem)
    np.save("a.npy", np.asfortranarray(a))
    np.save("b.npy", b)
    assert cli.json(f"run {GEMM} --dtype {dtype} --input b=b.npy a.npy -o c.npy")["ok"]
    assert_matches_reference(problem, operands, np.load("c.npy").view(a.dtype))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((4, 6)), "float64"),
        (np.ones((6, 4), np.float32), "(6, 4)"),
        (np.array([print]), "a.npy is not a .npy file of numbers"),
    ],
)
def test_run_neither_converts_nor_unpickles(array, message, cli):
    np.save("a.npy", array)
    np.save("b.npy", np.ones((6, 5), np.float32))
    status, _, errors = cli.outcome(f"run {GEMM} --input a.npy b.npy")
    assert status == 1
    assert message in errors


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_wrong_result_fails(command, cli, monkeypatch):
    expected = running.Expected
    monkeypatch.setattr(
        running, "Expected", lambda problem, *_: expected(problem, random_operands(problem, 9))
    )
    status, _, errors = cli.outcome(f"{command} {GEMM}")
    assert (status, errors) == (1, "convgen: error: The error of gemm is above its bound.\n")
    assert cli.json(f"{command} {GEMM} --no-check")["ok"] is None


def test_ir_prints_one_stage_or_writes_all(cli):
    artifact = convgen.compile(TINY)
    assert cli(f"ir {GEMM} --stage transform").strip() == artifact.ir("transform").strip()
    files = cli.json(f"ir {GEMM} --all new/folder")
    assert tuple(files) == artifact.stages
    assert Path(files["linalg"]).read_text() == artifact.ir("linalg")
    assert "define " in Path("new/folder/llvm.ll").read_text()


def test_explain_says_what_the_artifact_does(cli):
    assert cli(f"explain {GEMM}").strip() == convgen.compile(TINY).explain()
    assert cli.json(f"explain {GEMM} --split-k 2 --target cuda:sm_80")["split_k"] == 2


def test_a_table_becomes_files_within_the_folder(cli, table, tmp_path):
    rows = cli.json("compile --layers layers.csv -o a/b/c")
    assert [row["name"] for row in rows] == NAMES
    written = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.vmfb"))
    assert written == [Path("a/b/c/1+1.vmfb"), Path("a/b/c/outside.vmfb")]


def test_a_table_becomes_a_bundle_that_is_run_and_timed(cli, table):
    cli("compile --layers layers.csv -o all.vmfb")
    assert "within the bound" in cli("run all.vmfb --name =1+1 --seed 3")
    assert "Pass one of these names" in cli.outcome("run all.vmfb")[2]
    rows = cli.json("bench all.vmfb --threads 1 --csv times.csv")
    assert [(row["name"], row["ok"]) for row in rows] == [(name, True) for name in NAMES]
    saved = csv.DictReader(Path("times.csv").read_text().splitlines())
    assert [row["name"] for row in saved] == ["../../outside", "'=1+1"]


def test_tune_stores_and_cache_exchanges_records(cli, table, monkeypatch, tmp_path):
    count_compiles(monkeypatch, tiny_build())
    monkeypatch.setenv("CONVGEN_CACHE_DIR", str(tmp_path / "cache"))
    offer_only(assign=monkeypatch.setattr)
    rows = cli.json(f"tune --layers layers.csv --budget {AMPLE} --export tuning.json")
    assert [(row["timed"], row["gain"]) for row in rows] == [(1, 1)] * 2
    assert [each["blueprint"] for each in rows[0]["candidates"]] == [rows[0]["blueprint"]]
    (record,) = records.everything()
    assert repr(record.blueprint) in cli("cache list")
    assert cli.json(f"compile {GEMM}")["origin"] == "tuned"
    assert cli.json(f"compile {GEMM} --no-tuned")["origin"] == "inferred"

    assert cli.json("cache")["artifacts"] == len(cache.entries()) == 2
    cleared = cli.json("cache clear")
    assert (cleared["artifacts"], cleared["records"]) == (0, 1)
    assert cli.json("cache clear --records")["records"] == 0
    assert cli.json("cache import tuning.json")["records"] == 1
    assert records.everything() == [record]


def test_ctrl_c_still_exports_the_winners(cli, own_cache, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(running.tuning, "tune_each", interrupted)
    status, _, errors = cli.outcome(f"tune {GEMM} --export tuning.json")
    assert (status, errors) == (130, "convgen: interrupted: The winners so far are kept.\n")
    assert Path("tuning.json").exists()


def test_devices_lists_each_kind(cli):
    rows = cli.json("devices")
    assert {row["device"].partition(":")[0] for row in rows} == {"cpu", "vulkan", "cuda"}
    assert convgen.Target(**rows[0]["target"]) == convgen.Target("cpu")


def test_a_file_of_linalg_compiles_and_runs_with_its_own_arguments(cli):
    Path("layer.mlir").write_text(SHUFFLED)
    script = cli("ir layer.mlir --stage transform --method implicit_gemm --split-k 2")
    Path("script.mlir").write_text(script.replace(", 2] : (!op)", ", 3] : (!op)"))
    made = cli.json("compile layer.mlir --script script.mlir -o layer.vmfb")
    assert (made["name"], made["blueprint"]["split_k"]) == ("layer", 3)
    assert "bias: f32[1, 4], input: f32[2, 5, 6, 4]" in cli("inspect layer.vmfb")
    assert cli.json("run layer.vmfb")["ok"]
    assert cli.json("bench layer.vmfb")["ok"]
    assert "Drop --kernel" in cli.outcome("compile layer.mlir --kernel 3")[2]
    assert "not both" in cli.outcome("explain layer.mlir --script script.mlir --split-k 2")[2]


def test_a_file_is_explained_and_its_printed_blueprint_is_taken_back(cli):
    cli(f"compile {GEMM} --split-k 2 -o gemm.vmfb")
    assert cli("ir gemm.vmfb") == cli(f"ir {GEMM} --split-k 2")
    (line,) = (each for each in cli("explain gemm.vmfb").splitlines() if each.startswith("blue"))
    Path("printed.txt").write_text(printed := line.split(maxsplit=1)[1], encoding="utf-16")
    for given in f'"{printed}"', "printed.txt":
        cli(f"compile {GEMM} --blueprint {given} -o again.vmfb")
        assert Path("again.vmfb").read_bytes() == Path("gemm.vmfb").read_bytes()


def test_bench_sweeps_and_gives_a_spread(cli):
    rows = cli.json("bench gemm --m 1,8 --n 1,024 --k 4 --threads 1,2 --rounds 3")
    assert sorted((row["shape"], row["threads"]) for row in rows) == [
        (shape, threads) for shape in ("1x1024x4", "8x1024x4") for threads in (1, 2)
    ]
    methods = cli.json(
        "bench gemm --m 1 --n 4 --k 64 --b-layout col --method direct,implicit_gemm --rounds 1"
    )
    assert [row["blueprint"]["method"] for row in methods] == ["direct", "implicit_gemm"]
    assert all(row["least"] <= row["milliseconds"] <= row["most"] and row["ok"] for row in rows)
    assert (
        "To sweep, write '1, 128'" in cli.outcome("bench gemm --m 1,128 --n 4 --k 4 --rounds 1")[2]
    )


def test_bench_compares_with_the_fastest_peer_or_says_why_not(cli):
    layer = "conv --in-channels 4 --out-channels 4 --size 6x6 --kernel 3 --rounds 1 --peers"
    row = cli.json(f"bench {layer}")
    assert row["peer"] in ("pytorch", "onnxruntime", "openvino", "ncnn")
    assert row["speedup"] == row["peer_milliseconds"] / row["milliseconds"]
    assert "has no peers" in cli.outcome(f"bench {layer} --bias")[2]
