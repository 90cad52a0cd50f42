"""Opening a tunnel's connection. libcurl does it, so proxies and TLS work as for any transfer.

Each connection has a CurlMulti of its own. In the engine's, thousands of idle tunnels would slow
down every search for a kept-alive connection, and libcurl might close them as too old.
"""

import os
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pycurl

from mhs.engine.curl import codes
from mhs.engine.curl.opener import SHORT_OF_DESCRIPTORS, SocketOpener
from mhs.engine.guard import Guard
from mhs.engine.routes import Route
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop, Timer

_TLS_RECORD = 16 * 1024


class CurlSocket:
    """A connection on which libcurl does TLS, with the methods that BufferedSocket uses."""

    def __init__(self, multi: pycurl.CurlMulti, curl: pycurl.Curl) -> None:
        self._multi = multi
        self._curl = curl
        self._descriptor: int = curl.getinfo(pycurl.ACTIVESOCKET)

    def fileno(self) -> int:
        return self._descriptor

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def recv(self, size: int) -> bytes:
        """More may be left in libcurl afterwards, which doesn't make the descriptor readable."""
        try:
            return self._curl.recv(min(size, _TLS_RECORD))
        except pycurl.error:
            raise ConnectionResetError from None

    def sendmsg(self, buffers: Iterable[bytes | memoryview]) -> int:
        sent = 0
        try:
            for buffer in buffers:
                rest = memoryview(buffer)
                while rest:
                    count = self._curl.send(rest)
                    sent, rest = sent + count, rest[count:]
        except BlockingIOError:
            pass
        except pycurl.error:
            raise ConnectionResetError from None
        return sent

    def shutdown(self, how: int) -> None:
        """Of TCP alone, since libcurl can't close one direction of TLS."""
        with socket.socket(fileno=os.dup(self._descriptor)) as copy:
            copy.shutdown(how)

    def close(self) -> None:
        self._curl.close()
        self._multi.close()


class Connector:
    """Calls `on_done` once, later, unless it is cancelled."""

    def __init__(
        self,
        loop: Loop,
        guard: Guard,
        options: Sequence[tuple[int, Any]],
        route: Route,
        addresses: Sequence[tuple[Route, Sequence[str]]],
        tls: bool,
        on_done: Callable[[socket.socket | CurlSocket | HopFailure], None],
    ) -> None:
        """`addresses` are those of the origin, its proxy, or both. Raises TransferError."""
        self._loop = loop
        self._route = route
        self._on_done = on_done
        self._needs_libcurl = tls or route.proxy.lower().startswith("https:")
        self._opener = SocketOpener(guard)
        self._obstacle: HopFailure | None = None  # why the latest address wasn't tried
        self._watched: set[int] = set()
        try:
            self._multi, self._curl = pycurl.CurlMulti(), pycurl.Curl()
        except pycurl.error:  # a multi takes a descriptor
            raise SHORT_OF_DESCRIPTORS.as_error() from None
        curl = self._curl
        for option, value in options:
            curl.setopt(option, value)
        scheme = "https" if tls else "http"
        curl.setopt(pycurl.URL, f"{scheme}://{_authority(route)}/")
        curl.setopt(pycurl.CONNECT_ONLY, 1)
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        curl.setopt(pycurl.PROXY, route.proxy.encode())
        curl.setopt(pycurl.HTTPPROXYTUNNEL, bool(route.proxy))
        entries = [
            f"+{_authority(of)}:{','.join(map(_bracketed, found))}" for of, found in addresses
        ]
        curl.setopt(pycurl.RESOLVE, entries)
        curl.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        curl.setopt(pycurl.SOCKOPTFUNCTION, self._opener.adopted)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._note_socket)
        self._multi.add_handle(curl)
        self._timer: Timer = loop.call_later(0, self._act)

    def _open_socket(self, purpose: int, address: Any) -> socket.SocketType | int:
        opened = self._opener.open(address, self._route)
        if isinstance(opened, socket.SocketType):
            self._obstacle = None
            return opened
        self._obstacle = opened
        return pycurl.SOCKET_BAD

    def _note_socket(self, what: int, fd: int, multi: object, data: object) -> None:
        if what == pycurl.POLL_REMOVE or not what:
            if fd in self._watched:
                self._watched.remove(fd)
                self._loop.unwatch(fd)
        else:
            self._watched.add(fd)
            self._loop.watch(fd, what, self._ready)  # libcurl's IN and OUT are READ and WRITE

    def _ready(self, fd: int, events: int) -> None:
        if fd in self._watched:
            self._act(fd, events)

    def _act(self, fd: int = pycurl.SOCKET_TIMEOUT, events: int = 0) -> None:
        self._timer.cancel()
        self._multi.socket_action(fd, events)
        _, succeeded, failed = self._multi.info_read()
        if succeeded:
            self._on_done(self._take_connection())
        elif failed:
            _, code, message = failed[0]
            obstacle = self._obstacle if code == pycurl.E_COULDNT_CONNECT else None
            self.cancel()
            self._on_done(obstacle or codes.explain(code, message, bool(self._route.proxy)))
        elif (milliseconds := self._multi.timeout()) >= 0:
            self._timer = self._loop.call_later(milliseconds / 1000, self._act)

    def _take_connection(self) -> socket.socket | CurlSocket | HopFailure:
        self._stop_watching()
        if self._needs_libcurl:
            return CurlSocket(self._multi, self._curl)
        descriptor = self._curl.getinfo(pycurl.ACTIVESOCKET)
        try:
            # As it closes its descriptor, libcurl reads and drops what has come, such as an SSH
            # server's greeting. So it is left with one that leads nowhere.
            with open(os.devnull, "rb") as nowhere:
                taken = socket.socket(fileno=os.dup(descriptor))
                os.dup2(nowhere.fileno(), descriptor, inheritable=False)
        except OSError as error:
            return HopFailure("connect", f"can't keep the connection: {error.strerror}")
        finally:
            self.cancel()
        return taken

    def _stop_watching(self) -> None:
        while self._watched:
            self._loop.unwatch(self._watched.pop())

    def cancel(self) -> None:
        self._timer.cancel()
        self._stop_watching()
        self._curl.close()
        self._multi.close()
        self._opener.close()


def _authority(route: Route) -> str:
    return f"{_bracketed(route.name)}:{route.origin.port}"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
