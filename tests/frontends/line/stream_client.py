"""A stream-mode client written from docs/stream.md, which checks the framing as it reads."""

import json
import socket
import struct
from typing import NamedTuple


class Frame(NamedTuple):
    kind: str
    id: str
    fields: list
    head: bytes
    body: bytes


class Outcome:
    """A request's result. `frames` are those that came before it, and `body` is the whole."""

    def __init__(self, frame, frames):
        self.id, self.head, self.frames = frame.id, frame.head, frames
        status, self.error, *numbers = frame.fields[:9]
        self.status = int(status)
        self.size, self.attempts, self.mirror, *self.timings = map(int, numbers)
        self.final_url, self.message = frame.fields[9], " ".join(frame.fields[10:])
        chunks = None
        for earlier in frames:
            if earlier.kind == "head":
                chunks = []
            elif earlier.kind == "chunk":
                chunks.append(earlier.body)
        void = self.error not in ("ok", "http_status")
        self.body = frame.body if void else b"".join([*(chunks or []), frame.body])

    @property
    def echo(self):
        return json.loads(self.body)


def read_frame(file):
    line = file.readline()
    assert line.endswith(b"\n"), f"the server closed the connection after {line!r}"
    kind, id, head_length, body_length, *fields = line[:-1].decode().split(" ")
    frame = Frame(kind, id, fields, file.read(int(head_length)), file.read(int(body_length)))
    assert file.read(1) == b"\n"
    return frame


def reset(client):
    """Close a LineClient as a crashed program with unread input does."""
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


class StreamClient:
    def __init__(self, line, command="stream"):
        assert line.lines(command) == ["stream 1"]
        self.line = line
        self._frames = {}

    def send(self, *requests):
        self.line.send(*(json.dumps(x) if isinstance(x, dict) else x for x in requests))

    def frame(self):
        frame = read_frame(self.line.file)
        self._frames.setdefault(frame.id, []).append(frame)
        return frame

    def next(self, kind):
        while (frame := self.frame()).kind != kind:
            assert frame.kind != "result", f"{frame} came before any {kind}"
        return frame

    def result(self):
        *earlier, last = self._frames.pop(self.next("result").id)
        return Outcome(last, earlier)

    def results(self, count):
        """That many results by id, in order of arrival."""
        outcomes = {outcome.id: outcome for outcome in (self.result() for _ in range(count))}
        assert len(outcomes) == count, "an id had two results"
        return outcomes

    def ask(self, request):
        self.send(request)
        return self.result()
