import pytest

from tests.support.compilers import tiny_build
from tests.support.process import python


@pytest.mark.parametrize("trial", ["kill", "full_disk", "one_file", "no_record_lost"])
def test_nothing_is_half_written_or_lost(trial, tmp_path):
    build = tiny_build()
    (tmp_path / build.key).write_bytes(build.to_bytes())
    done = python("-m", "tests.files.writers", trial, build.key, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
