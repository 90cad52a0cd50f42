"""Whose `localhost` a request means: the command's own, or the machine's.

Usually the command is told to reach `localhost` directly. But the machine's servers there may have
to be allowed, recorded or replayed, and `no_proxy` can't tell them from the command's. Then all
come to the proxy, and those for a server that the command has started are passed straight back.
"""

import errno
import re
import select
import socket
from collections.abc import Iterable
from contextlib import suppress

from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket
from mhs.run import linux
from mhs.run.command import KeptCommand

_REQUEST_LINE = re.compile(
    rb"(?P<method>[A-Z-]+) (?:http://)?(?P<host>localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0)"
    rb"(?::(?P<port>\d{1,5}))?(?P<path>/\S*)? (?P<version>HTTP/1\.[01])\r\n",
    re.IGNORECASE,
)
_HOP_HEADERS = re.compile(rb"(?im)^(?:connection|keep-alive|proxy-[a-z-]+):[^\n]*\n")
_ADDRESSES = {b"localhost": ("127.0.0.1", "::1"), b"[::1]": ("::1",)}
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
# Over loopback a connection is made or refused within the call, unless its server is overrun.
_LONGEST_CONNECT = 50  # milliseconds


class LoopbackSwitch:
    def __init__(self, loop: Loop, command: KeptCommand, recorded_ports: Iterable[int]) -> None:
        """Make it before the command starts."""
        self._loop = loop
        self._command = command
        self._machines_ports = {*linux.listening_ports(), *recorded_ports}

    def takes(self, client: BufferedSocket, data: bytes) -> bool:
        """Whether `data` opens a request that is not for the proxy. If so, `client` is closed."""
        line = _REQUEST_LINE.match(data)
        if not (line and linux.IS_LINUX):
            return False
        port, is_isolated = int(line["port"] or 80), self._command.is_isolated
        if port in self._machines_ports and not is_isolated:
            return False
        server = self._connect(line["host"].lower(), port)
        if server:
            self._join(client.sock.dup(), server, line, data[line.end() :])
        elif port in self._machines_ports or (is_isolated and port in linux.listening_ports()):
            return False
        # If nobody listens, there is no reply. A script that waits for its server to come up would
        # take the proxy's for that server's, and a replay would count a miss.
        client.abort()
        return True

    def _connect(self, host: bytes, port: int) -> socket.socket | None:
        for address in _ADDRESSES.get(host, ("127.0.0.1",)):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with suppress(OSError, OverflowError), self._command.new_socket(family) as sock:
                sock.setblocking(False)
                if sock.connect_ex((address, port)) in (0, errno.EINPROGRESS):
                    poll = select.poll()
                    poll.register(sock, select.POLLOUT)
                    poll.poll(_LONGEST_CONNECT)
                    if not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        return sock.dup()
        return None

    def _join(
        self, client: socket.socket, server: socket.socket, line: re.Match[bytes], rest: bytes
    ) -> None:
        near, far = _JoinedSocket(self._loop, client), _JoinedSocket(self._loop, server)
        near.other, far.other = far, near
        end = (b"\r\n" + rest).find(b"\r\n\r\n")
        headers, after = (rest[:end], rest[end:]) if end >= 0 else (rest, b"")
        if line["method"] == b"CONNECT":
            near.write(_ESTABLISHED)
            near.head_so_far = b"\r\n" + rest if end < 0 else b""
            far.write(after[2:])
            return
        # The client would use an open connection for other hosts too.
        is_upgrade = b"\nupgrade:" in b"\n" + headers.lower()
        far.write(b"%b %b %b\r\n" % (line["method"], line["path"] or b"/", line["version"]))
        far.write(b"Connection: upgrade\r\n" if is_upgrade else b"Connection: close\r\n")
        far.write(_HOP_HEADERS.sub(b"", headers) + after)


class _JoinedSocket(BufferedSocket):
    """Whatever it receives, the other sends."""

    other: "_JoinedSocket"
    head_so_far = b""  # the last bytes of a CONNECT's head, while more of that is to be dropped

    def __init__(self, loop: Loop, sock: socket.socket) -> None:
        super().__init__(loop, sock)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def on_data(self, data: bytes) -> None:
        if self.head_so_far:
            head, end, data = (self.head_so_far + data).partition(b"\r\n\r\n")
            self.head_so_far = b"" if end else head[-3:]
        self.other.write(data)

    def on_eof(self) -> None:
        self.other.close()
        self.close()

    def on_congestion(self) -> None:
        self.other.set_reading(not self.congested)

    def on_closed(self) -> None:
        self.other.close()
