"""What the scheduler's tests share."""

import http.client
import json
import re
import socket
import sys
from contextlib import closing

import pytest

from tests.support.helpers import PATIENCE, fresh

SELECTORS = ("selectors2", "stdlib")
# Three missed beats get an instance killed, and a loaded machine may hold one up for half a second.
QUICK_HEARTBEAT = 0.25
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

_TROUBLE = """
import os, pathlib
from dataclasses import dataclass
from mhs.frontend import Frontend
from mhs.settings import port, setting

@dataclass(frozen=True)
class Settings:
    port: int = setting("0", port, "")

class Trouble(Frontend):
    Settings = Settings

    def __init__(self, server, settings):
        order = pathlib.Path(__file__).with_name("order")
        if order.exists():
            exec(order.read_text())
"""


class Trouble:
    """A frontend that runs the code given to `order` in each instance that starts."""

    def __init__(self, folder):
        (folder / "trouble.py").write_text(_TROUBLE)
        self._order = folder / "order"
        self.options = {
            "server": {"frontends": "line, trouble:Trouble"},
            "env": {"PYTHONPATH": folder},
        }

    def order(self, code):
        self._order.with_suffix(".new").write_text(code)
        self._order.with_suffix(".new").replace(self._order)


def burden(client, gate, pages):
    """Give a session that many pages, which stay unfinished until the gate opens."""
    for number in range(pages):
        client.do(f"get: {gate.url}&page={number}")


def call(port, path, body=None):
    """The body of the HTTP frontend's answer."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as web:
        data = body and json.dumps(body)
        web.request("POST" if body else "GET", path, data, {"Content-Type": "application/json"})
        response = web.getresponse()
        assert response.status == 200
        return response.read()


def status(server):
    return json.loads(fresh(lambda: call(server.http_port, "/v1/status")))


def visit(port, send=b"", source="127.0.0.1"):
    """All that a port answers to a client at `source` that sends these bytes and no more."""
    address = ("127.0.0.1", port)
    with socket.create_connection(address, PATIENCE, (source, 0)) as sock:
        sock.sendall(send)
        sock.shutdown(socket.SHUT_WR)
        with sock.makefile("rb") as file:
            return file.read().decode()


def started(server):
    """The pid of every instance that was ever forked."""
    return [int(pid) for pid in re.findall(r"starting instance \d+ \(pid (\d+)\)", server.log)]


def wait_for_reload(server, mark):
    """The ports after the reload that `server.reload` began."""
    line = server.wait_for_log(r"(reloaded: .*|reload failed.*)\n", mark)[1]
    assert line.startswith("reloaded"), line
    return {name: int(port) for name, port in re.findall(r"(\w+_port)=(\d+)", line)}
