import json
import shlex

import pytest

from convgen._cli import main


class Shell:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def outcome(self, line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit:
            status = exit.code
        return status, *self._capsys.readouterr()

    def __call__(self, line):
        status, output, errors = self.outcome(line)
        assert (status, errors) == (0, "")
        return output

    def json(self, line):
        return json.loads(self(f"{line} --json"))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
