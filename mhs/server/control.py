"""The socketpair between the scheduler and an instance. It carries what messages.py declares."""

import json
import socket
from collections.abc import Callable
from typing import Any, get_args

from mhs.limits.messages import Outcome
from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket
from mhs.server.messages import ToInstance, ToScheduler

# A peer that is this far behind with reading is as good as frozen.
_LARGEST_BACKLOG = 32 << 20
_KINDS = {kind.__name__: kind for kind in get_args(ToInstance | ToScheduler)}


def encode(message: ToInstance | ToScheduler) -> bytes:
    """A line of JSON: the name of the message's class, and its fields."""
    return json.dumps([type(message).__name__, *message]).encode() + b"\n"


def _decode(line: bytes) -> Any:
    kind, *fields = json.loads(line)
    return _KINDS[kind](*fields)


class ControlSocket(BufferedSocket):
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

    def send(self, message: ToInstance | ToScheduler) -> None:
        if isinstance(message, Outcome) and self._queued > _LARGEST_BACKLOG // 4:
            message = Outcome(message.key, (), 0)  # it may be large, and can be done without
        self.write(encode(message))
        if self._queued > _LARGEST_BACKLOG:
            self.loop.call_soon(self.abort)

    def on_data(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            if not self.closed:
                self._on_message(_decode(line))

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
