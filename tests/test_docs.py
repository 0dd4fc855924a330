import re

import pytest

import convgen
from tests.support.process import ROOT, run_code

API = ROOT / "docs/api.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [ROOT / "README.md", API], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    examples = blocks(page, "python")
    assert examples
    run_code("\n".join(examples), cwd=tmp_path)


def test_the_blueprint_example_is_what_to_json_writes():
    (text,) = blocks(API, "json")
    assert convgen.Blueprint.from_json(text).to_json() == text.strip()


@pytest.mark.parametrize("name", convgen.__all__)
def test_the_reference_has_every_public_name(name):
    assert re.search(rf"`{name}\b", API.read_text())
