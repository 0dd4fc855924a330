"""Runs Python in a process of its own, for what must not disturb or depend on this one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT):
    """The finished process. A hang fails the test."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )


def run_code(code, *arguments, cwd=ROOT):
    """What `code` prints. It must exit with status 0."""
    done = python("-c", textwrap.dedent(code), *arguments, cwd=cwd)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return done.stdout
