"""Ctrl-C while a command starts."""

import subprocess
import sys

import pytest

from tests.support.helpers import PATIENCE

# As an installed command starts. The signal comes with the first import beyond the entry point's
# own few, and in a finalizer, where Python would print a KeyboardInterrupt and carry on.
SCRIPT = """
import os, signal, sys
from importlib import import_module

entry, trigger, *arguments = sys.argv[1:]

class Interrupter:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(100):
            pass

class Finder:
    def find_spec(self, name, path, target=None):
        if name == trigger:
            Interrupter()

sys.meta_path.insert(0, Finder())
sys.exit(import_module(entry).main(arguments))
"""


@pytest.mark.parametrize(
    "command",
    [
        "mhs.cli.main mhs.errors --version",
        "mhs.cli.main argparse --version",
        "mhs.cli.main mhs.bulk.run fetch URL -o out",
        "mhs.cli.main pycurl fetch URL -o out -q",
        "mhs.cli.main pycurl first URL",
        "mhs.cli.server mhs.errors --check",
        "mhs.cli.server mhs_frontends.line --check",
        "mhs_frontends.launcher mhs.errors --version",
    ],
)
def test_it_exits_with_130_and_no_traceback(command, origin, tmp_path):
    arguments = command.replace("URL", origin.url("/stall")).split()
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (130, "")
