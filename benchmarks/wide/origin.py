"""The model's HTTP origin: every host at once, each page after the same delay.

It keeps connections alive, as real servers do. It answers 421 to a request that came to another
host's address, so a resolver that mixes up its answers is caught.
"""

import re
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

from benchmarks import pages
from benchmarks.wide import model

TICK = 0.002  # it sleeps this long between batches, which is cheaper than waking for each request
_HOST = re.compile(rb"\r\nhost: h(\d+)\.", re.IGNORECASE)
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
_MISDIRECTED = b"HTTP/1.1 421 Misdirected Request\r\nContent-Length: 0\r\n\r\n"


class _Origin:
    def __init__(self):
        # Any address will do: the namespace has only loopback.
        self._listener = socket.create_server(("", 0), backlog=65535)
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._poll = select.epoll()
        self._connections = {}  # by descriptor
        self._unfinished = {}  # the start of a request, by connection
        self._delayed = deque()  # (when it is due, connection, response)
        self._responses = [_HEAD % len(body) + body for body in pages.bodies(model.PAGE_SIZE)]

    def turn(self):
        self._accept()
        now = time.monotonic()
        for descriptor, _ in self._poll.poll(0, 4096):
            self._read(self._connections[descriptor], now)
        while self._delayed and self._delayed[0][0] <= now + TICK / 2:
            _, connection, response = self._delayed.popleft()
            with suppress(OSError):  # the client has gone
                connection.sendall(response)  # it fits the send buffer, so this doesn't block

    def _accept(self):
        with suppress(BlockingIOError):
            while True:
                connection, _ = self._listener.accept()
                self._connections[connection.fileno()] = connection
                self._poll.register(connection, select.EPOLLIN)

    def _read(self, connection, now):
        try:
            data = connection.recv(4096)
        except ConnectionError:
            data = b""
        request = self._unfinished.pop(connection, b"") + data
        if not data:
            del self._connections[connection.fileno()]
            connection.close()
        elif not request.endswith(b"\r\n\r\n"):
            self._unfinished[connection] = request
        else:
            number = int(_HOST.search(request)[1])
            arrived = socket.inet_aton(connection.getsockname()[0]) == model.address(number)
            response = self._responses[number % pages.FILES] if arrived else _MISDIRECTED
            self._delayed.append((now + model.ORIGIN_SECONDS, connection, response))


def serve():
    origin = _Origin()
    yield origin.port
    while not select.select([sys.stdin], [], [], TICK)[0]:
        origin.turn()
