"""`--server`: finding a running server's proxy frontend, and its authority's certificate."""

import base64
import contextlib
import http.client
import json
import socket
from typing import NamedTuple
from urllib.parse import quote

from mhs import frames
from mhs.client.handshake import Handshake, OpenStream, ServerTarget, find_target, no_server
from mhs.errors import ServerError
from mhs.net.access import address_of
from mhs.net.loop import Loop

_TIMEOUT = 10.0
_LARGEST_ANSWER = 64 * 1024
_CERTIFICATE_TYPE = "application/x-pem-file"


class ServersProxy(NamedTuple):
    where: str  # HOST:PORT
    url: str  # with the token
    certificate: bytes  # empty if it doesn't intercept, or is on another machine


def find_proxy(host: str, port: int) -> ServersProxy:
    """The address is the frontend's own, or any that a client could use. Raises ServerError."""
    target = find_target(host, port, None, "mhs run")
    try:
        if "/" not in host and (proxy := _ask_as_proxy(host, port, target.token)):
            return proxy
        host, port = _ask_for_proxy(target)
        if proxy := _ask_as_proxy(host, port, target.token):
            return proxy
    except ServerError:  # which is an OSError too
        raise
    except OSError as error:
        raise no_server(target.where, error) from None
    raise ServerError(f"port {port} of {host} doesn't answer as a proxy frontend does")


def _ask_as_proxy(host: str, port: int, token: str) -> ServersProxy | None:
    where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    login = base64.b64encode(f":{token}".encode()).decode()
    with contextlib.closing(http.client.HTTPConnection(host, port, _TIMEOUT)) as connection:
        connection.connect()
        is_local = address_of(connection.sock.getpeername()[0]).is_loopback
        try:
            connection.request("GET", "/ca.pem", headers={"Proxy-Authorization": f"Basic {login}"})
            with connection.getresponse() as response:
                body = response.read(_LARGEST_ANSWER)
        except (http.client.HTTPException, ConnectionError):
            return None
    if response.getheader("Mhs-Error"):
        hint = " (set MHS_TOKEN)" if response.status == 407 else ""
        reason = body.decode(errors="replace").strip().removeprefix("mhs: ")
        raise ServerError(f"the server at {where} refused: {reason}{hint}")
    if response.getheader("Content-Type") != _CERTIFICATE_TYPE:
        return None
    url = f"http://mhs-run:{quote(token, safe='')}@{where}" if token else f"http://{where}"
    # Over a network, anybody on the way could put in an authority of their own.
    return ServersProxy(where, url, body if is_local else b"")


def _ask_for_proxy(target: ServerTarget) -> tuple[str, int]:
    outcomes: list[OpenStream | ServerError | None] = []
    with contextlib.closing(Loop()) as loop:
        Handshake(loop, target, (), outcomes.append)
        while not outcomes:
            loop.run_once()
    [stream] = outcomes
    if not isinstance(stream, OpenStream):
        raise stream or ServerError(f"can't reach the server at {target.where}")
    with stream.sock as sock, sock.makefile("rb") as replies:
        sock.settimeout(_TIMEOUT)
        sock.sendall(f"{frames.ASK_FOR_PORTS}\n".encode())
        has_ports = replies.readline(_LARGEST_ANSWER).startswith(b"ports ")
        ports = json.loads(replies.readline(_LARGEST_ANSWER)) if has_ports else {}
        host = "127.0.0.1" if sock.family == socket.AF_UNIX else sock.getpeername()[0]
    if "proxy" not in ports:
        advice = "add proxy to frontends under [server]"
        raise ServerError(f"the server at {target.where} has no proxy frontend: {advice}")
    return host, ports["proxy"]
