"""One request to the origin, and the means to answer it well or badly.

`Exchange.reply` obeys these query parameters, so they work on every route:

    delay=SECONDS            wait before the head
    status=N                 use this status
    type=TYPE                set Content-Type
    header=NAME:VALUE        add a header; may be repeated
    retry_after=VALUE        add Retry-After
    encoding=gzip|br         compress the body
    chunked=1                send chunks and no Content-Length
    close=1                  close the connection after the reply
    drip=SECONDS&piece=N     wait between pieces of N bytes (default 1)
    fault=KIND&after=N       after N bytes of the body, or before the head without `after`:
                             `cut` closes, `reset` resets, `stall` waits for the client to leave
    gate=NAME&after=N        wait at the same point for a Gate; see Origin.gate
"""

import gzip
import http.client
import select
import socket
import struct
import time
from urllib.parse import parse_qsl

import brotli

try:
    from compression import zstd
except ImportError:
    from backports import zstd

_ENCODERS = {
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "br": brotli.compress,
    "zstd": zstd.compress,
}


class Over(Exception):
    """Ends the exchange and closes its connection."""


class Connection:
    """A socket with its unread input."""

    def __init__(self, sock, number):
        self.sock = sock
        self.number = number
        self._input = bytearray()

    def fill(self):
        data = self.sock.recv(1 << 16)
        if not data:
            raise ConnectionResetError("the client hung up")
        self._input += data

    def read(self, count):
        while len(self._input) < count:
            self.fill()
        data = bytes(self._input[:count])
        del self._input[:count]
        return data

    def read_until(self, mark):
        while (at := self._input.find(mark)) < 0:
            self.fill()
        return self.read(at + len(mark))[:at]


class Exchange:
    """A request as handlers get it, and as it stays in `Origin.requests`."""

    def __init__(self, origin, connection):
        self.origin = origin
        self._connection = connection
        self.connection = connection.number  # the same for requests that shared a connection
        self.head = connection.read_until(b"\r\n\r\n")
        self.time = time.monotonic()
        first, *lines = self.head.decode("latin-1").split("\r\n")
        self.method, self.target, _ = first.split(" ")
        self.path, _, query = self.target.partition("?")
        self._parameters = parse_qsl(query, keep_blank_values=True)
        self.query = dict(self._parameters)
        self.header_pairs = [(n, v.strip()) for n, _, v in (x.partition(":") for x in lines)]
        self.headers = {name.lower(): value for name, value in self.header_pairs}
        self.body = self._read_body()
        self.sent = 0  # bytes of the body, as they went on the wire
        self.ended = None  # the time of the last write
        self._length = None
        self.hung_up = False  # whether the client left before the reply was complete

    def __repr__(self):
        return f"<{self.method} {self.target}>"

    def _read_body(self):
        connection = self._connection
        if self.headers.get("expect", "").lower() == "100-continue":
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self.headers.get("transfer-encoding") != "chunked":
            return connection.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(connection.read_until(b"\r\n"), 16):
            chunks.append(connection.read(size + 2)[:-2])
        connection.read_until(b"\r\n")
        return b"".join(chunks)

    def send(self, data):
        """Put raw bytes on the wire."""
        self._connection.sock.sendall(data)

    def send_head(self, status=200, headers=()):
        self.send(_head(status, _pairs(headers)))

    def finish(self):
        """Stop counting as open. Done before the last write, so that `Origin.peak` is exact."""
        if self.ended is None:
            self.origin.finished(self)

    def close(self):
        raise Over

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self._connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        raise Over

    def pause(self, seconds=None, until=None):
        """Wait that long, or for `until` to be readable. Ends the exchange if the client leaves."""
        poll = select.poll()
        descriptor = self._connection.sock.fileno()
        poll.register(descriptor, select.POLLIN)
        if until is not None:
            poll.register(until, select.POLLIN)
        end = None if seconds is None else time.monotonic() + seconds
        while True:
            ready = poll.poll(None if end is None else max(0, end - time.monotonic()) * 1000)
            if descriptor not in dict(ready):
                return
            self._connection.fill()

    def reply(self, status=200, body=b"", headers=()):
        """A whole response, bent by the query parameters. `headers` is a dict or pairs."""
        query = self.query
        status = int(query.get("status", status))
        body = body.encode() if isinstance(body, str) else body
        pairs = _pairs(headers) + self._asked_headers()
        if "encoding" in query:
            body = _ENCODERS[query["encoding"]](body)
        if status in (204, 304):
            body = None
        elif "chunked" in query:
            pairs.append(("Transfer-Encoding", "chunked"))
        else:
            pairs.append(("Content-Length", len(body)))
        if "delay" in query:
            self.pause(float(query["delay"]))
        if "after" not in query:
            self._interrupt()
        if body is None or self.method == "HEAD":
            self.finish()
            self.send(_head(status, pairs))
        else:
            self._length = None if "chunked" in query else len(body)
            if self._length == 0:
                self.finish()
            self.send(_head(status, pairs))
            self._send_body(memoryview(body))
        if "close" in query:
            self.close()

    def _asked_headers(self):
        names = {
            "type": "Content-Type",
            "retry_after": "Retry-After",
            "encoding": "Content-Encoding",
        }
        pairs = [(name, self.query[key]) for key, name in names.items() if key in self.query]
        pairs += [tuple(value.split(":", 1)) for key, value in self._parameters if key == "header"]
        return pairs + [("Connection", "close")] * ("close" in self.query)

    def _send_body(self, body):
        if "after" in self.query:
            after = int(self.query["after"])
            self._send_pieces(body[:after])
            self._interrupt()
            body = body[after:]
        self._send_pieces(body)
        if "chunked" in self.query:
            self.finish()
            self.send(b"0\r\n\r\n")

    def _send_pieces(self, data):
        drip = float(self.query.get("drip", 0))
        size = int(self.query.get("piece", 1 if drip else 1 << 16))
        for start in range(0, len(data), size):
            if drip and self.sent:
                self.pause(drip)
            piece = data[start : start + size]
            if self.sent + len(piece) == self._length:
                self.finish()
            self.send(b"%x\r\n%b\r\n" % (len(piece), piece) if "chunked" in self.query else piece)
            self.sent += len(piece)

    def _interrupt(self):
        if "gate" in self.query:
            self.origin.gates[self.query["gate"]].hold(self)
        if "fault" in self.query:
            {"cut": self.close, "reset": self.reset, "stall": self.pause}[self.query["fault"]]()


def _pairs(headers):
    return list(headers.items() if isinstance(headers, dict) else headers)


def _head(status, pairs):
    lines = [f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}"]
    lines += [f"{name}: {str(value).strip()}" for name, value in pairs]
    return "\r\n".join([*lines, "", ""]).encode()
