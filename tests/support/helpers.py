"""Waiting, ports, programs and processes."""

import os
import random
import shutil
import socket
import subprocess
import sysconfig
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 15  # seconds before a wait counts as a failure; generous, for loaded machines
_UNASSIGNED_PORTS = range(20_000, 30_000)  # below those that the system gives out by chance
_recent_ports = deque(maxlen=2000)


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


def fresh(ask):
    """What `ask()` gives once all instances have reported in time for it.

    The scheduler waits a quarter of a second for an instance, and then uses its old figures.
    So only a quicker answer is sure to be up to date. If none comes, this gives the fourth.
    """
    for _ in range(4):
        began = time.monotonic()
        answer = ask()
        if time.monotonic() - began < 0.25:
            break
    return answer


def free_range(count):
    """Consecutive ports on which nothing listens, and which no other test will be given.

    This process keeps the UDP ports of the same numbers until it ends, which tells parallel
    workers that they are taken.
    """
    for _ in range(1000):
        first = random.SystemRandom().choice(_UNASSIGNED_PORTS)
        ports, claims = range(first, first + count), []
        with suppress(OSError), ExitStack() as stack:
            for port in ports:
                claims.append(stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
                claims[-1].bind(("127.0.0.1", port))
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            for claim in claims:
                claim.detach()
            return ports
    raise AssertionError("no free ports")


def free_port():
    return free_range(1)[0]


def listen_on_new_port(host="127.0.0.1", **options):
    """A listening socket on a port that no recent test has had.

    A shared server remembers a port in its log, its cache and the limits that it has learned.
    """
    while True:
        listener = socket.create_server((host, 0), **options)
        if (port := listener.getsockname()[1]) not in _recent_ports:
            _recent_ports.append(port)
            return listener
        listener.close()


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
