"""The commands as a user has them: installed beside this Python."""

import subprocess
import sysconfig
from pathlib import Path

from tests.support.helpers import PATIENCE


def command(name, *arguments):
    return [str(Path(sysconfig.get_path("scripts"), name)), *map(str, arguments)]


def run(name, *arguments, status=0):
    """Run a command, which must end with that status. Gives its standard output."""
    done = subprocess.run(
        command(name, *arguments), capture_output=True, text=True, timeout=4 * PATIENCE
    )
    assert done.returncode == status, done.stderr
    return done.stdout
