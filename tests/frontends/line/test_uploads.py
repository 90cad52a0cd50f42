"""Streamed request bodies in stream mode, as a client in any language sends them."""

import json
import socket

import pytest

from tests.support.helpers import PATIENCE


class Wire:
    def __init__(self, server):
        with socket.create_connection((server.host, server.user_port)) as scheduler:
            port = int(scheduler.recv(100))
        self.sock = socket.create_connection((server.host, port), PATIENCE)
        self._replies = self.sock.makefile("rb")
        self.sock.sendall(b"stream\n")

    def ask(self, url, **fields):
        self.sock.sendall(json.dumps({"url": url, **fields}).encode() + b"\n")

    def until(self, start):
        return next(line for line in self._replies if line.startswith(start))

    def close(self):
        self._replies.close()
        self.sock.close()


@pytest.fixture
def wire(server):
    opened = Wire(server)
    yield opened
    opened.close()


def test_pieces_may_be_cut_anywhere(wire, origin):
    wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wire.ask(origin.url(), upload=True)
    wire.until(b"room 1 ")
    for byte in b"#upload 1 0 3\na\n#\n#upload 9 0 2\nxy#upload 1 3 1\r\nb#upload 1 4 0\n":
        wire.sock.sendall(bytes([byte]))
    assert b" 200 ok " in wire.until(b"result ")
    assert [(seen.method, seen.body) for seen in origin.requests] == [("POST", b"a\n#b")]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"#upload 1 5 1\na", b"begins at 5"),
        (b"#upload 1 0 999999\na", b"larger than"),
        (b"#upload 1 0 2\na", b"input ended"),
    ],
)
def test_a_broken_upload_fails(wire, origin, sent, words):
    wire.ask(origin.url(), upload=True)
    wire.until(b"room 1 ")
    wire.sock.sendall(sent)
    wire.sock.shutdown(socket.SHUT_WR)
    result = wire.until(b"result ")
    assert b" upload " in result
    assert words in result
    assert not origin.requests


@pytest.mark.parametrize(
    "fields", [{"upload": "5"}, {"upload": -1}, {"upload": 1, "body": "a"}, {"body": ["a"]}]
)
def test_a_bad_announcement(wire, origin, fields):
    wire.ask(origin.url(), **fields)
    assert b" bad_request " in wire.until(b"result ")


def test_an_upload_behind_too_many_requests_fails_instead_of_hanging(make_server, origin):
    wire = Wire(make_server(limits={"max_pages": 1}))
    try:
        wire.ask(origin.url(), upload=True)
        wire.until(b"room 1 ")
        wire.sock.sendall(b"x\n" * 5000 + b"#upload 1 0 0\n" * 1000)
        assert b"stuck behind" in wire.until(b"result 1 ")
    finally:
        wire.close()
