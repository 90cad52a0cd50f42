"""A line-protocol client that forgives nothing: a stray or missing line fails the test."""

import contextlib
import socket
from typing import NamedTuple

from tests.support.helpers import PATIENCE, wait_for

UNFINISHED = ("connecting", "connected", "receiving")


class Reply(NamedTuple):
    ok: bool
    lines: list


class LineClient:
    """Connects to an instance's port and reads the banner. See also `via`."""

    def __init__(self, port, host="127.0.0.1", *, ok_line="-Ok-", source=None):
        self.port = port
        self._ends = (ok_line, "-Error-")
        self.sock = socket.create_connection((host, port), PATIENCE, source and (source, 0))
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.sock.makefile("rb")
        try:
            self.banner = self.reply()
        except BaseException:
            self.close()
            raise

    @classmethod
    def via(cls, user_port, host="127.0.0.1", **options):
        """Connect to the instance that the user port names."""
        return cls(instance_port(user_port, host), host, **options)

    def send(self, *lines):
        """Send each text as a line. Bytes go out as they are."""
        self.sock.sendall(b"".join(x if isinstance(x, bytes) else f"{x}\n".encode() for x in lines))

    def line(self):
        data = self.file.readline()
        assert data.endswith(b"\n"), f"the server closed the connection after {data!r}"
        return data[:-1].decode("utf-8", "surrogateescape")

    def read(self, count):
        data = self.file.read(count)
        assert len(data) == count, f"the server closed after {len(data)} of {count} bytes"
        return data

    def reply(self):
        lines = []
        while (line := self.line()) not in self._ends:
            lines.append(line)
        return Reply(line == self._ends[0], lines)

    def ask(self, *lines):
        self.send(*lines)
        return self.reply()

    def lines(self, command):
        """The data lines of a command that must succeed."""
        reply = self.ask(command)
        assert reply.ok, f"{command!r} failed: {reply.lines or self.ask('why').lines}"
        return reply.lines

    def do(self, command):
        """Run a command that must succeed without a data line."""
        assert self.lines(command) == []

    def value(self, command):
        """The only data line of a command that must succeed."""
        [line] = self.lines(command)
        return line

    def error(self, command):
        """The reason for which a command fails, from its reply or else from `why`."""
        reply = self.ask(command)
        assert not reply.ok, f"{command!r} succeeded: {reply.lines}"
        [reason] = reply.lines or self.lines("why")
        return reason

    def raw(self, url):
        self.send(f"raw: {url}")
        count = self.line()
        assert count.isdigit(), count
        body = self.read(int(count))
        assert self.reply() == (True, [""])
        return body

    def wait(self, url):
        """The status in which a page ends."""

        def final():
            status = self.value(f"status: {url}")
            return status not in UNFINISHED and status

        return wait_for(final, message=f"the end of {url}")

    def fetch(self, url):
        """Get a page, return its bytes, and free it."""
        self.do(f"get: {url}")
        assert (status := self.wait(url)) == "received", status
        body = self.raw(url)
        self.do(f"kill: {url}")
        return body

    def half_close(self):
        self.sock.shutdown(socket.SHUT_WR)

    def rest(self):
        """All that comes until the server closes or resets the connection."""
        data = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while chunk := self.file.read1(1 << 16):
                data += chunk
        return bytes(data)

    def close(self):
        self.file.close()
        self.sock.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def read_port(port, host="127.0.0.1"):
    """All that a port writes before it closes."""
    with socket.create_connection((host, port), PATIENCE) as sock, sock.makefile("rb") as file:
        return file.read().decode()


def instance_port(user_port, host="127.0.0.1"):
    answer = read_port(user_port, host)
    assert answer.endswith("\n") and answer[:-1].isdigit(), f"the user port wrote {answer!r}"
    return int(answer)
