"""Running `mhs run` with none of this machine's proxies, indexes or certificates."""

import functools
import os
import subprocess
import sys

import psutil
import pytest

from tests.support import ROOT, require
from tests.support.helpers import missing


@functools.cache
def _can_isolate():
    command = [require("unshare"), "--map-current-user", "--net", "true"]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
def namespaces():
    if not _can_isolate():
        missing("isolation needs user namespaces")


class Runner:
    def __init__(self, folder, ca_file):
        self.folder = folder
        self.temp = folder / "temp"
        self.temp.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'frontends'}",
            "HOME": str(folder),
            "TMPDIR": str(self.temp),
            "SSL_CERT_FILE": ca_file,
            "PIP_CONFIG_FILE": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.started = []

    def command(self, *words, before=""):
        """`before` is Python code to run first."""
        code = f"{before}\nimport sys; from mhs.cli.main import main; sys.exit(main())"
        return [sys.executable, "-c", code, "run", *map(str, words)]

    def __call__(self, *words, status=0, before="", **options):
        options = {"env": self.env, "cwd": self.folder, "capture_output": True} | options
        done = subprocess.run(self.command(*words, before=before), **options)
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr or status
        assert not list(self.temp.glob("mhs-run-*"))
        return done

    def start(self, *words, **options):
        options = {"env": self.env, "cwd": self.folder, "stdout": subprocess.PIPE} | options
        self.started.append(psutil.Popen(self.command(*words), text=True, **options))
        return self.started[-1]


@pytest.fixture
def run(tmp_path, authority):
    runner = Runner(tmp_path, authority.ca_file)
    yield runner
    for process in runner.started:
        if process.poll() is None:
            process.kill()
        with process:  # which closes its pipes, and waits
            pass


@pytest.fixture
def site(make_origin, authority):
    """An HTTPS origin that isn't the command's `localhost`."""
    return make_origin("127.0.0.2", tls=authority.server_context())


def python(code, *arguments):
    return "--", sys.executable, "-c", code, *arguments


def curl(*arguments):
    return "--", require("curl"), "-sS", *arguments
