"""Reading the report on a server's admin port, for `mhs status` and the launcher."""

import re
import socket
from typing import NamedTuple

from mhs.client.handshake import Refused
from mhs.errors import ServerError

_LARGEST_REPORT = 1 << 20
_HOSTS, _CLIENTS = b"Busiest hosts:\n", b"Clients:\n"
_MOST_TRIES_FOR_TABLES = 20
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_REPORT = re.compile(
    rb"MultiHttpServer .*^Adminport is (?P<admin>\d+), userport is (?P<user>\d+)\.$"
    rb".*^Scheduler pid is (?P<pid>\d+)\.$",
    re.MULTILINE | re.DOTALL,
)


class AdminReport(NamedTuple):
    text: bytes
    user_port: int
    admin_port: int
    pid: int


def reachable_host(host: str) -> str:
    """Where to find a server on this machine that listens on `host`."""
    return _LOOPBACK_OF.get(host, host)


def read_report(host: str, port: int, token: str, timeout: float, request: str = "") -> AdminReport:
    """Raises Refused, ServerError if something else answers, or what connecting raises."""
    with socket.create_connection((host, port), timeout) as sock, sock.makefile("rb") as file:
        sock.sendall(f"auth: {token}\n{request}".encode())
        text = file.read(_LARGEST_REPORT)
    if text.endswith(b"\n-Error-\n"):
        reason = text.decode(errors="replace").partition("\n")[0]
        raise Refused(f"the server refused: {reason}")
    match = _REPORT.match(text)
    if not match:
        raise ServerError(f"{host}:{port} is not the admin port of an mhs server")
    return AdminReport(text, int(match["user"]), int(match["admin"]), int(match["pid"]))


class ReportWithTables(NamedTuple):
    report: bytes
    hosts: bytes
    clients: bytes


def read_tables(host: str, port: int, token: str, timeout: float) -> ReportWithTables:
    """The report, the hosts and the clients, each as text. Raises like `read_report`."""
    # The port waits for no request, so it may have answered before ours has reached it.
    for _attempt in range(_MOST_TRIES_FOR_TABLES):
        text = read_report(host, port, token, timeout, "hosts\n").text
        report, _, tables = text.partition(b"\n" + _HOSTS)
        if tables:
            hosts, _, clients = tables.partition(b"\n" + _CLIENTS)
            return ReportWithTables(report, _HOSTS + hosts, _CLIENTS + clients)
    raise ServerError(f"the server at {host}:{port} has not sent its list of hosts")
