"""Bare clients, which can choose their instance and can misbehave as the library would not."""

import http.client
import json
import socket
import threading
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from mhs.errors import FAILURES

PATIENCE = 120
RIGHT, WRONG = "right", "wrong"


class Ended(NamedTuple):
    id: str
    error: str  # or "ok"
    checksum: int  # of the body

    def verdict(self, checksum):
        """RIGHT, WRONG, or the name of the failure."""
        if self.error != "ok":
            return self.error if self.error in FAILURES else WRONG
        return RIGHT if self.checksum == checksum else WRONG


class Line:
    """A session in command mode, on an instance's own port."""

    def __init__(self, port):
        self.sock = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.sock.makefile("rb")
        if self.reply() is None:
            raise ConnectionError("the instance refused the connection")

    def send(self, lines):
        for_wire = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        self.sock.sendall("".join(f"{line}\n" for line in for_wire).encode())

    def send_meanwhile(self, lines):
        """Send from a thread, since the server reads only as fast as its replies are read."""

        def send():
            with suppress(OSError):  # the reader meets it too
                self.send(lines)

        threading.Thread(target=send, daemon=True).start()

    def readline(self):
        if line := self.file.readline():
            return line
        raise ConnectionError("the instance closed the connection")

    def reply(self):
        """The lines of one reply, or None for -Error-."""
        lines = []
        while (line := self.readline()) not in (b"-Ok-\n", b"-Error-\n"):
            lines.append(line.decode().rstrip("\n"))
        return lines if line == b"-Ok-\n" else None

    def ask(self, command):
        self.send([command])
        return self.reply()

    def raw(self):
        """The body in the reply to `raw`."""
        body = self.file.read(int(self.readline()))
        self.reply()
        return body

    def close(self):
        self.file.close()
        self.sock.close()


class Stream(Line):
    def __init__(self, port, per_origin=0):
        super().__init__(port)
        self.ask(f"stream {per_origin}")
        self._checksums = defaultdict(int)

    def frame(self):
        """Read one frame. Gives an Ended if it is a result."""
        kind, id, head_length, body_length, *fields = self.readline().decode().split(" ", 6)
        self.file.read(int(head_length))
        body = self.file.read(int(body_length))
        self.file.read(1)
        if kind == "head":
            self._checksums.pop(id, None)
        elif kind in ("chunk", "result"):
            self._checksums[id] = zlib.crc32(body, self._checksums[id])
        return Ended(id, fields[1], self._checksums.pop(id)) if kind == "result" else None

    def result(self):
        while not (ended := self.frame()):
            pass
        return ended

    def verdicts(self, count, body):
        """Of the next `count` results, which should all have this body."""
        checksum = zlib.crc32(body)
        return Counter(self.result().verdict(checksum) for _ in range(count))

    def fetch(self, requests, body):
        self.send_meanwhile(requests)
        return self.verdicts(len(requests), body)


def post(port, path, order):
    """The HTTP frontend's reply, as a list of JSON values."""
    connection = http.client.HTTPConnection("127.0.0.1", port, PATIENCE)
    try:
        connection.request("POST", path, json.dumps(order), {"Content-Type": "application/json"})
        return [json.loads(line) for line in connection.getresponse()]
    finally:
        connection.close()
