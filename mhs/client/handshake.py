"""From the user port, or the Unix socket, to a socket in stream mode, without blocking."""

import contextlib
import errno
import os
import re
import socket
import sys
from collections.abc import Callable, Container, Generator
from typing import Any, NamedTuple

from mhs import frames
from mhs.errors import RequestError, ServerError
from mhs.net.loop import READ, WRITE, Loop
from mhs.text import LONGEST_NAME, client_name

_STEP_TIMEOUT = 5.0  # seconds to connect, or for the next bytes of an answer
_HIGHEST_PORT = 65535
_LONGEST_GREETING = 4096
_PID = re.compile(rb"^Instance pid is (\d+)\.$", re.M).search

Steps = Generator[int, None, Any]  # each yields the event that it waits for


class ServerTarget(NamedTuple):
    where: str  # HOST:PORT, or a path
    token: str
    addresses: list[tuple[socket.AddressFamily, Any]]
    name: str = ""  # the client's own
    verbose: bool = False  # whether to ask for `trace` frames


class OpenStream(NamedTuple):
    """A socket in stream mode, and what its instance is known by: its port, or else its pid."""

    sock: socket.socket
    port: int


class NotListening(ServerError):
    """Nothing answers on the user port."""


class Refused(ServerError):
    """Something answers, and asking again won't help."""


class Silent(ServerError):
    """Something accepts, and says nothing."""


def no_server(where: str, error: BaseException) -> NotListening:
    cause = getattr(error, "strerror", None) or str(error)
    return NotListening(
        f"no mhs server at {where} ({cause}). Start one with 'mhs-server', "
        "or do without one: mhs.embedded()"
    )


def _program_name() -> str:
    path = sys.argv[0] if sys.argv else ""
    folder, name = os.path.split(path)
    if name == "__main__.py":  # python -m PACKAGE
        name = os.path.basename(folder)
    return client_name("python" if name in ("", "-", "-c", "-m") else name)


def find_target(host: str, port: int, token: str | None, name: str | None = None) -> ServerTarget:
    """A `host` with a slash is the path of a Unix socket. This may block, for the lookup."""
    token = os.environ.get("MHS_TOKEN", "") if token is None else token
    if not (token.isascii() and token.isprintable()):
        raise RequestError("the token must be printable ASCII")
    if not isinstance(port, int) or not 0 < port <= _HIGHEST_PORT:
        raise RequestError(f"port must be a whole number from 1 to {_HIGHEST_PORT}")
    if name is None:
        name = _program_name()
    elif not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
        raise RequestError(f"name must be 1 to {LONGEST_NAME} printable characters")
    if isinstance(host, str) and "/" in host and "://" not in host:
        return ServerTarget(host, token, [(socket.AF_UNIX, os.path.abspath(host))], name)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise no_server(f"{host}:{port}", error) from None
    return ServerTarget(f"{host}:{port}", token, [(entry[0], entry[4]) for entry in found], name)


def _is_in_stream_mode(lines: list[bytes]) -> bool:
    # The line that ends a reply is the server's to choose, so go by the one before it.
    return b"stream 1" in lines[:-1]


class Handshake:
    """Calls `on_done` once: with an OpenStream, an error, or None for a port in `known`."""

    def __init__(
        self,
        loop: Loop,
        target: ServerTarget,
        known: Container[int],
        on_done: Callable[[OpenStream | ServerError | None], None],
    ) -> None:
        self._loop = loop
        self._target = target
        self._on_done = on_done
        self._sock: socket.socket | None = None
        self._steps = self._run(known)
        self._timer = loop.call_later(0, self._step)

    def cancel(self) -> None:
        self._timer.cancel()
        self._steps.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._sock:
            self._loop.unwatch(self._sock.fileno())
            self._sock.close()
            self._sock = None

    def _step(self, *_: int) -> None:
        self._timer.cancel()
        try:
            event = next(self._steps)
        except StopIteration as end:
            self._end(end.value)
        except ServerError as error:
            self._end(error)
        except OSError as error:
            self._end(self._trouble(error.strerror or str(error)))
        else:
            assert self._sock
            self._loop.watch(self._sock.fileno(), event, self._step)
            silence = Silent(str(self._trouble("no answer")))
            self._timer = self._loop.call_later(_STEP_TIMEOUT, self._end, silence)

    def _trouble(self, cause: str) -> ServerError:
        where = self._target.where
        return ServerError(f"can't reach an instance of the server at {where}: {cause}")

    def _end(self, outcome: OpenStream | ServerError | None) -> None:
        self.cancel()
        self._on_done(outcome)

    def _run(self, known: Container[int]) -> Steps:
        _, token, addresses, name, verbose = self._target
        greeting = f"stream 0\n{frames.GIVE_NAME}{name}\n".encode()
        if verbose:
            greeting += f"{frames.ASK_FOR_TRACE}\n".encode()
        auth = f"auth: {token}\n".encode() if token else b""
        if addresses[0][0] == socket.AF_UNIX:
            yield from self._open_any(auth + greeting)  # a token says which named client this is
            pid = _PID(b"\n".join((yield from self._read(_is_in_stream_mode, True))))
            instance = int(pid[1]) if pid else 1
        else:
            # An empty line makes a server that wants a token say so at once.
            family, address = yield from self._open_any(auth or b"\n")
            lines = yield from self._read(lambda lines: bool(lines) and lines[0].isdigit(), False)
            instance = int(lines[0])
            if instance not in known:
                yield from self._open(family, (address[0], instance, *address[2:]), auth + greeting)
                yield from self._read(_is_in_stream_mode, True)
        if instance in known:
            return None
        sock, self._sock = self._sock, None
        assert sock
        self._loop.unwatch(sock.fileno())
        return OpenStream(sock, instance)

    def _open_any(self, greeting: bytes) -> Steps:
        """Gives the family and the address that have answered."""
        for family, address in self._target.addresses:
            try:
                yield from self._open(family, address, greeting)
                return family, address
            except OSError as error:
                failure = no_server(self._target.where, error)
        raise failure

    def _open(self, family: socket.AddressFamily, address: Any, greeting: bytes) -> Steps:
        self._hang_up()
        sock = self._sock = socket.socket(family, socket.SOCK_STREAM)
        sock.setblocking(False)
        code = sock.connect_ex(address)
        if code == errno.EINPROGRESS:
            yield WRITE
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        # A server that refuses may have hung up already. Its reason can still be read.
        with contextlib.suppress(BrokenPipeError):
            sock.sendall(greeting)

    def _read(self, complete: Callable[[list[bytes]], bool], at_instance: bool) -> Steps:
        where = self._target.where
        data = b""
        while len(data) < _LONGEST_GREETING:
            yield READ
            assert self._sock
            try:
                received = self._sock.recv(_LONGEST_GREETING)
            except BlockingIOError:
                continue
            data += received
            lines = data.split(b"\n")[:-1]
            if b"-Error-" in lines[1:]:
                reason = lines[lines.index(b"-Error-", 1) - 1].decode(errors="replace")
                hint = " (pass token=, or set MHS_TOKEN)" if "TOKEN" in reason else ""
                raise Refused(f"the server at {where} refused: {reason}{hint}")
            if complete(lines):
                return lines
            if len(lines) > 1 and not at_instance:
                break
            if not received:
                if at_instance or not data:
                    raise self._trouble("it closed the connection")
                break
        raise Refused(f"{where} is not the user port of an mhs server")
