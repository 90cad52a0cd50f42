"""A small client for the HTTP frontend, and a raw socket for what a client would never send."""

import base64
import contextlib
import http.client
import json
import socket
from typing import Any, NamedTuple

from tests.support.helpers import PATIENCE, fresh

JSON = {"Content-Type": "application/json"}


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)


class Caller:
    """Each call has a connection of its own, unless it is given one."""

    def __init__(self, server, token=None):
        self.server = server
        self.port = server.http_port
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE))

    @contextlib.contextmanager
    def open(self, path, body=None, headers=None, method=None, on=None):
        """The response, unread."""
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        headers = self.headers | (JSON if body is not None else {}) | (headers or {})
        headers = {name: value for name, value in headers.items() if value is not None}
        with contextlib.nullcontext(on) if on else self.connect() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
            with connection.getresponse() as response:
                yield response

    def ask(self, *args, **options):
        with self.open(*args, **options) as response:
            return Answer(response.status, response.headers, response.read())

    def fetch(self, *urls, on=None, **options):
        """The results, in the order of `urls`."""
        answer = self.ask("/v1/fetch", {"urls": urls, **options}, on=on)
        assert answer.status == 200, answer.body
        results = sorted(map(json.loads, answer.body.splitlines()), key=lambda r: r["index"])
        assert [result["index"] for result in results] == list(range(len(urls)))
        return results

    def status(self):
        return fresh(lambda: self.ask("/v1/status")).json

    def raw(self, data=b""):
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        sock.sendall(data)
        return sock


def post(path, order):
    body = json.dumps(order).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def answer_from(sock):
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


def rest_of(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def bytes_of(result):
    if "body_base64" in result:
        assert "body" not in result
        return base64.b64decode(result["body_base64"], validate=True)
    return result["body"].encode(result["charset"])
