import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convgen
from convgen import ArtifactError, Blueprint, Target
from convgen._driver.cache import records
from tests.support.compilers import TINY
from tests.support.mangling import mangled_json
from tests.support.strategies import convs, gemms
from tests.support.tuning import SPLIT, filled, record


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "tuning.json"


def exported(path, *kept):
    path.unlink(missing_ok=True)
    records.clear()
    for each in kept:
        records.keep(each)
    assert convgen.export_tuning(path) == len(set(kept))
    records.clear()
    return path.read_text()


def _no_device(kind):
    raise convgen.TargetError(f"There is no {kind} device.")


def test_compile_takes_the_record_unless_told_otherwise():
    records.keep(record(blueprint=filled(SPLIT)))
    assert convgen.compile(TINY, filled(SPLIT)).origin == "given"
    for artifact in convgen.compile(TINY), *convgen.compile_many([TINY]):
        assert (artifact.origin, artifact.blueprint.split_k) == ("tuned", 2)
    for artifact in convgen.compile(TINY, tuned=False), *convgen.compile_many([TINY], tuned=False):
        assert (artifact.origin, artifact.blueprint.split_k) == ("inferred", 1)


def test_only_cross_compiling_takes_the_record_of_another_device(monkeypatch):
    monkeypatch.setattr("convgen._driver.devices._listed", _no_device)  # not even an emulated one
    here, there = record(device="another CPU"), record(target="cuda:sm_80", device="A100")
    for each in here, there:
        records.keep(each)
    assert records.find(TINY, Target("cpu")) is None
    assert records.find(TINY, Target("cuda:sm_80")) == there
    assert records.find(TINY.at(5), Target("cuda:sm_80")) is None


@pytest.mark.parametrize(
    ("problem", "blueprint", "message"),
    [(TINY, Blueprint(depth=2), "depth=2"), (replace(TINY, strict=True), SPLIT, "another order")],
)
def test_a_record_that_is_no_longer_legal_costs_a_warning(problem, blueprint, message):
    records.keep(record(problem, blueprint=blueprint))
    with pytest.warns(RuntimeWarning, match=f"Tune it again.*{message}"):
        assert convgen._driver.kernels.resolve(problem, None, Target("cpu"), True)[1] == "inferred"


def test_a_damaged_record_costs_a_warning():
    records.keep(kept := record())
    kept.path.write_text(kept.path.read_text()[:-9])
    with pytest.warns(RuntimeWarning, match="cannot be read as tuning"):
        assert records.find(TINY, Target("cpu")) is None


@settings(max_examples=settings().max_examples // 5)
@given(problems=st.lists(convs() | gemms(), max_size=2), device=st.text(min_size=1))
def test_what_is_exported_is_imported(path, problems, device):
    kept = {record(problem, device=device) for problem in problems}
    exported(path, *kept)
    assert convgen.import_tuning(path) == len(kept)
    assert set(records.everything()) == kept


def test_exporting_adds_to_the_file_in_a_stable_order(path):
    theirs, old = record(device="theirs"), record()
    new = replace(old, seconds=5e-7)
    expected = exported(path, new, theirs)
    exported(path, theirs, old)
    records.keep(new)
    assert convgen.export_tuning(path) == 2
    assert path.read_text() == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_have_been_through_an_editor(path, encoding):
    text = json.dumps(json.loads(exported(path, record())), indent="\t", sort_keys=True)
    path.write_text(text, encoding, newline="\r\n")
    convgen.import_tuning(path)
    assert records.everything() == [record()]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"version": 2, "records"', '{"version": 4, "records"', "version 4. Upgrade convgen"),
        ('"m": 5', '"m": -5', "record 2, cannot be read as tuning: m=-5"),
        ('"device"', '"devise"', "It has no field 'devise'. Did you mean 'device'?"),
        ('"gemm"', '"GEMM"', "kind='GEMM' must be one of 'conv', 'gemm'. Did you mean 'gemm'?"),
        ('"caches"', '"cashes"', "The target has no field 'cashes'. Did you mean 'caches'?"),
        ('"n": ', '"nn": ', "The problem has no field 'nn'."),
        ('"device"', '"target"', "'target' is given twice"),
        ("1e-06", "NaN", "seconds must be numbers above 0"),
        ("\n]}", "\n=======\n]}", "line 18"),
    ],
)
def test_a_bad_file_is_neither_imported_in_part_nor_overwritten(path, old, new, message):
    text = exported(path, record(), record(TINY.at(5))).replace(old, new)
    path.write_text(text)
    for exchange in convgen.import_tuning, convgen.export_tuning:
        with pytest.raises(ArtifactError, match=f"tuning.json.*{re.escape(message)}"):
            exchange(path)
    assert (records.everything(), path.read_text()) == ([], text)


@given(data=st.data())
def test_a_mangled_file_is_read_or_refused(path, data):
    contents = data.draw(mangled_json(records._text([record(), record(target="vulkan")])))
    try:
        written = records._text(records._parse(contents, path))
    except ArtifactError:
        return
    assert records._text(records._parse(written, path)) == written
