"""Binding the server's ports.

A frontend's fixed port is bound once, and all instances accept on that socket. With SO_REUSEPORT,
an instance that left would take its waiting connections along.
"""

import errno
import socket
from collections.abc import Container, Sequence

from mhs.config import Config
from mhs.errors import ServerError
from mhs.server.plugins import Plugin
from mhs.server.supervisor.unix_socket import UnixSocket

_BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. "::" takes IPv4 too, and a name means its IPv4 address if it has one."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )


def bind_instance(
    host: str, ports: range, named: Container[int], lent: Sequence[socket.socket]
) -> socket.socket:
    """A socket on one of `ports`, if possible one that no instance is `named` after.

    Where none is free, it is a copy of one that is `lent`. So a reload needs no spare port.
    """
    for port in sorted(ports, key=named.__contains__) or (0,):
        try:
            return bind(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    for sock in lent:
        if address(sock)[1] in ports:
            return sock.dup()
    raise OSError(errno.EADDRINUSE, "every port of instance_ports is in use")


def address(sock: socket.socket) -> tuple[str, int]:
    host, port = sock.getsockname()[:2]
    return host, port


class FixedPorts:
    """The user port, the admin port and the frontends' shared ports of one config."""

    def __init__(
        self, config: Config, plugins: Sequence[Plugin], previous: "FixedPorts | None" = None
    ) -> None:
        """Takes over what it can from `previous`. Raises ServerError."""
        server = config.server
        wanted = {"user": server.user_port, "admin": server.admin_port}
        wanted |= {f"frontend:{p.name}": p.port for p in plugins if p.port is not None}
        # A port that was left to chance belongs to its role. Any other may change roles.
        self.keys = {role: (server.host, port or role) for role, port in wanted.items()}
        inherited = {previous.keys[r]: s for r, s in previous.sockets.items()} if previous else {}
        self.sockets: dict[str, socket.socket] = {}
        self.numbers: dict[str, int] = {}
        self.unix: UnixSocket | None = None
        self._portless = [plugin.name for plugin in plugins if plugin.port is None]
        for role, port in wanted.items():
            try:
                self.sockets[role] = inherited.get(self.keys[role]) or bind(server.host, port)
            except (OSError, UnicodeError) as error:
                self.close(keep=previous)
                what = f"the {role.removeprefix('frontend:')} port, {server.host}:{port}"
                ours = previous and port in previous.numbers.values()
                hint = " (this server has it; a restart frees it)" if ours else ""
                raise ServerError(f"can't listen on {what}: {_cause(error)}{hint}") from None
            self.numbers[role.removeprefix("frontend:")] = address(self.sockets[role])[1]
        if path := server.unix_socket:
            old = previous.unix if previous else None
            try:
                is_same = old and old.path == path and old.is_in_place
                self.unix = old if is_same else UnixSocket(path, _BACKLOG)
            except OSError as error:
                self.close(keep=previous)
                raise ServerError(f"can't listen on unix_socket, {path}: {_cause(error)}") from None

    @property
    def shared(self) -> dict[str, socket.socket]:
        """By the frontend's name. The one without a port of its own gets the Unix socket."""
        prefix = "frontend:"
        ports = {r[len(prefix) :]: s for r, s in self.sockets.items() if r.startswith(prefix)}
        return ports | (dict.fromkeys(self._portless, self.unix.sock) if self.unix else {})

    def close(self, keep: "FixedPorts | None" = None) -> None:
        for sock in self.sockets.values():
            if not (keep and sock in keep.sockets.values()):
                sock.close()
        if self.unix and not (keep and keep.unix is self.unix):
            self.unix.close()


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        return "the port is already in use"
    return str(getattr(error, "strerror", None) or error).partition(" (while")[0]
