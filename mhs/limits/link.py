"""A socket that carries messages between an engine and the process that coordinates it."""

import json
import socket
from collections.abc import Callable
from typing import Any, ClassVar, get_args

from mhs.limits.messages import FlightEnd, FromBroker, Lane, ToBroker
from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket

# A peer that is this far behind with reading is as good as frozen.
_LARGEST_BACKLOG = 32 << 20


def kinds_by_name(union: object) -> dict[str, Any]:
    return {kind.__name__: kind for kind in get_args(union)}


def encode(message: tuple[Any, ...]) -> bytes:
    """A line of JSON: the name of the message's class, and its fields."""
    return json.dumps([type(message).__name__, *message]).encode() + b"\n"


class MessageSocket(BufferedSocket):
    kinds: ClassVar[dict[str, Any]] = kinds_by_name(ToBroker | FromBroker)

    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        on_message: Callable[[Any], None],
        on_gone: Callable[[], None],
    ) -> None:
        super().__init__(loop, sock)
        self._on_message = on_message
        self._on_gone = on_gone
        self._partial = b""

    def send(self, message: tuple[Any, ...]) -> None:
        if isinstance(message, FlightEnd) and self._queued > _LARGEST_BACKLOG // 4:
            message = FlightEnd(message.key, (), 0)  # it may be large, and can be done without
        self.write(encode(message))
        if self._queued > _LARGEST_BACKLOG:
            self.loop.call_soon(self.abort)

    def on_data(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            if not self.closed:
                self._on_message(self._decode(line))

    def _decode(self, line: bytes) -> Any:
        name, *fields = json.loads(line)
        kind = self.kinds[name]
        if kind._fields[:1] == ("lane",):
            fields[0] = Lane(*fields[0])
        return kind(*fields)

    def on_eof(self) -> None:
        self.abort()

    def on_closed(self) -> None:
        self._on_gone()

    def abort(self) -> None:
        # A write can fail before the peer's last words are read: its counters, or why it failed.
        while not self.closed:
            try:
                data = self.sock.recv(self.read_size)
            except OSError:
                data = b""
            if data:
                self.on_data(data)
            else:
                super().abort()
