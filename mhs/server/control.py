"""The socketpair between the scheduler and an instance: one JSON list a line.

to the instance    ["ping", is heartbeat]  ["ports", [[host, port], ...]]  ["unshare"]
                   ["retire"]  ["drain", seconds]
                   ["status", whole server]  and the broker's messages
to the scheduler   ["ready"]  ["failed", cause]  ["load", load]  ["pong", report]
                   ["status"]  ["closed"]  and messages to the broker
"""

import json
import socket
from collections.abc import Callable, Sequence
from typing import Any

from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket

# A peer that is this far behind with reading is as good as frozen.
_LARGEST_BACKLOG = 32 << 20


class ControlSocket(BufferedSocket):
    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        on_message: Callable[[list[Any]], None],
        on_gone: Callable[[], None],
    ) -> None:
        super().__init__(loop, sock)
        self._on_message = on_message
        self._on_gone = on_gone
        self._partial = b""

    def send(self, message: Sequence[Any]) -> None:
        self.write(json.dumps(message).encode() + b"\n")
        if self._queued > _LARGEST_BACKLOG:
            self.loop.call_soon(self.abort)

    def on_data(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            if not self.closed:
                self._on_message(json.loads(line))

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
