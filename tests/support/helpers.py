"""Waiting, ports, programs and processes."""

import os
import shutil
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 15  # seconds before a wait counts as a failure; generous, for loaded machines


def wait_for(condition, timeout=PATIENCE, message=None):
    """The first true value of `condition()`. `message` is text, or a function that makes it."""
    end = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > end:
            detail = message() if callable(message) else message or condition
            raise AssertionError(f"still waiting after {timeout} s: {detail}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value


def free_port(host="127.0.0.1"):
    """A port on which nothing listens."""
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


def accepts(port, host="127.0.0.1"):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def missing(reason):
    """Skip the test for want of something. CI must have everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    """The full path of `program`, also of this environment's own commands, such as `mhs`."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]
    return shutil.which(program, path=os.pathsep.join(folders)) or missing(
        f"{program} is not installed"
    )


def private_network():
    """What to put before a command, so that it has only loopback and leaves no process behind."""
    alone = [require("unshare"), "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    alone += ["--mount-proc", "sh", "-c", '"$0" link set lo up && exec "$@"', require("ip")]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        missing("a private network needs user namespaces")
    return alone


def gone(pid):
    """Whether a process has ended, even if nobody has collected it yet."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
