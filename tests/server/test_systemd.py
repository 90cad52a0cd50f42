import re
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.server.helpers import linux_only
from tests.support import ROOT, require

UNIT = (ROOT / "conf/mhs.service").read_text()


@pytest.fixture(params=["path", pytest.param("abstract", marks=linux_only)])
def manager(request):
    """A socket like systemd's, and the environment that names it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock,
    ):
        name = f"{folder}/notify" if request.param == "path" else f"@{folder}"
        sock.bind(name.replace("@", "\0"))
        sock.settimeout(15)
        yield sock, {"NOTIFY_SOCKET": name}


def test_readiness_reloads_and_the_end_are_announced(make_server, manager):
    sock, env = manager
    server = make_server(env=env, wait=False)
    assert sock.recv(100) == b"READY=1"
    assert "ready: " in server.log
    for retries, outcome in ((1, "reloaded: "), ("many", "reload failed")):
        server.reload(engine={"retries": retries})
        assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", sock.recv(100))
        assert sock.recv(100) == b"READY=1"
        assert outcome in server.log
    assert server.stop() == 0
    assert sock.recv(100) == b"STOPPING=1"


def test_the_scheduler_feeds_the_units_watchdog(make_server, manager):
    sock, env = manager
    assert re.search(r"^WatchdogSec=\d+$", UNIT, re.M)
    make_server(env=env | {"WATCHDOG_USEC": 60_000})
    assert [sock.recv(100) for _ in range(5)].count(b"WATCHDOG=1") >= 4


def test_another_process_s_watchdog_is_not_fed(make_server, manager):
    sock, env = manager
    make_server(env=env | {"WATCHDOG_USEC": 60_000, "WATCHDOG_PID": 1})
    assert sock.recv(100) == b"READY=1"


def _installed(config):
    programs = Path(require("mhs-server")).parent
    return UNIT.replace("/opt/mhs/bin", str(programs)).replace("/etc/mhs/mhs.ini", str(config))


@linux_only
def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "mhs.service").write_text(_installed("/etc/mhs/mhs.ini"))
    command = [require("systemd-analyze"), "verify", tmp_path / "mhs.service"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "mhs.service" not in run.stdout + run.stderr


def test_the_units_commands_reload_the_server(make_server):
    server = make_server()
    unit = _installed(server.config).replace("$MAINPID", str(server.pid))
    for command in re.findall(r"^ExecReload=(.*)", unit, re.M):
        subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL)
    assert server.wait_for_log("reloaded: ")
