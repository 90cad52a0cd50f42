"""Frontends from other packages: the example, the one in the manual, and faulty ones."""

import ast
import re
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support import ROOT, require
from tests.support.helpers import PATIENCE

MANUAL = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")

FAULTY = """
from dataclasses import dataclass
from mhs.frontend import Connection, Frontend
from mhs.settings import port, setting

def fail(*_):
    raise RuntimeError("s3cret")

class Faulty(Connection):
    def data_received(self, data):
        place, url = data.decode().split()
        transport = self.transport
        if place == "data_received":
            fail()
        elif place == "on_done":
            transport.channel.fetch("x:", fail)
        elif place == "watch":
            transport.channel.watch(transport.channel.fetch(url, print), fail)
        elif place == "chunk":
            self.begin = self.chunk = fail
            transport.channel.fetch(url.replace("stall", "endless"), print, stream=self)
        elif place == "call_later":
            transport.call_later(0, fail)
        elif place == "status":
            transport.status(fail)
        elif place == "write_from":
            transport.write_from(map(fail, "x"))
        elif place == "drained":
            self.drained = fail
            transport.write_from([])
        elif place == "closed":
            self.closed = fail
            transport.close()

class FaultyFrontend(Frontend):
    @dataclass(frozen=True)
    class Settings:
        port: int = setting("0", port, "")

    def connect(self, transport):
        return Faulty(transport)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a server that has the example installed."""
    scratch = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/mhs-check", scratch / "source")
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        scratch / "lib",
        source,
    ]
    subprocess.run(command, check=True)
    shutil.rmtree(source)
    return {"PYTHONPATH": str(scratch / "lib")}


def port_of(server, name):
    return int(re.search(rf"{name}_port=(\d+)", server.log)[1])


def talk(port, *lines, half_close=True):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as sock:
        sock.sendall("\n".join(lines).encode())
        if half_close:
            sock.shutdown(socket.SHUT_WR)
        with sock.makefile(encoding="utf-8") as replies:
            return replies.read().splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["check", "mhs_check:CheckFrontend"])
def test_the_example_is_found_and_reads_its_section(installed, make_server, origin, name):
    own = {f"frontend:{name}": {"port": 0, "timeout": 0.5}}
    server = make_server(own, server={"frontends": f"line, {name}"}, env=installed)
    good, missing, stalled = (origin.url(path) for path in ("/text", "/status/404", "/stall"))
    assert sorted(talk(port_of(server, name), stalled, good, "", missing)) == [
        f"0 timeout {stalled}",
        f"200 ok {good}",
        f"404 http_status {missing}",
    ]


def test_the_example_keeps_the_rules(installed, make_server, origin):
    server = make_server(
        {"frontend:check": {"port": 0}},
        server={"frontends": "check", "token": "s3cret"},
        limits={"max_pages": 2, "max_line": 200},
        env=installed,
    )
    port, url = port_of(server, "check"), origin.url()
    assert talk(port, url, url) == ["the first line must be the token"]
    assert talk(port, "POST / HTTP/1.1", "s3cret", url) == ["this is no HTTP server"]
    assert talk(port, "x" * 201) == ["the line is too long"]
    assert not origin.requests
    assert talk(port, "s3cret", *[url] * 20) == [f"200 ok {url}"] * 20
    assert origin.peak <= 2


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            "[server]\nfrontends = chek",
            "'chek' (known: check, http, line, proxy); did you mean 'check'?",
        ),
        ("[server]\nfrontends = mhs_check:Nothing", "can't load the frontend 'mhs_check:Nothing'"),
        ("[server]\nfrontends = mhs_check:Checker", "not a subclass of mhs.frontend.Frontend"),
        ("[frontend:check]\ntimeuot = 1", "[frontend:check] unknown key 'timeuot'; did you mean"),
        ("[frontend:check]\ntimeout = soon", "timeout = 'soon': expected seconds"),
        ("[server]\nfrontends = check, http\n[frontend:check]\nport = 2002", "are both 2002"),
    ],
)
def test_a_mistake_is_one_clear_line(installed, tmp_path, monkeypatch, config, words):
    monkeypatch.setenv("PYTHONPATH", installed["PYTHONPATH"])
    (tmp_path / "mhs.ini").write_text(config)
    command = [require("mhs-server"), "-c", tmp_path / "mhs.ini", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert words in line


def test_an_exception_ends_only_its_connection(make_server, tmp_path, origin):
    (tmp_path / "faulty.py").write_text(FAULTY)
    frontends = "line, faulty:FaultyFrontend"
    server = make_server(server={"frontends": frontends}, env={"PYTHONPATH": tmp_path})
    gate, bystander, pids = origin.gate(), server.client(), server.report().pids
    bystander.sock.sendall(f"get: {gate.url}\n".encode())
    gate.wait()
    places = re.findall(r'place == "(\w+)"', FAULTY)
    for place in places:
        start, line = len(server.log), f"{place} {origin.url('/stall')}"
        assert talk(port_of(server, "FaultyFrontend"), line, half_close=False) == []
        server.wait_for_log("its frontend raised RuntimeError", start)
    report = server.wait_for_report(lambda report: (report.connections, report.pages) == (1, 1))
    assert report.pids == pids
    assert not gate.arrived[0].hung_up
    assert "s3cret\n" not in server.log


def test_the_frontend_in_the_manual_works(make_server, tmp_path, origin):
    (tmp_path / "mhs_cat.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1])
    config = re.search(r"```ini\n(.*?)```", MANUAL, re.S)[1].replace("2020", "0")
    config = config.replace("[server]", "[server]\nuser_port = 0\nadmin_port = 0")
    server = make_server(config, env={"PYTHONPATH": tmp_path})
    port = port_of(server, "CatFrontend")
    assert talk(port, origin.url("/text", body="hello"), "", half_close=False) == ["hello"]
    assert talk(port, origin.url("/status/404"), "") == ["HTTP status 404"]


def test_our_own_frontends_import_only_what_the_manual_offers():
    paths = [*ROOT.glob("frontends/mhs_frontends/**/*.py"), *ROOT.glob("examples/**/*.py")]
    offered = dict(re.findall(r"^\| `(mhs[.\w]*)` \|(.*)", MANUAL, re.M))
    undocumented = [
        f"{path.name}: {node.module}.{alias.name}"
        for path in paths
        if path.parent.name != "launcher"  # it starts a server, and is no plug-in
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "mhs"
        for alias in node.names
        if f"{node.module}.{alias.name}" not in offered
        and not re.search(rf"`{alias.name}\b", offered.get(node.module, ""))
    ]
    assert undocumented == []
