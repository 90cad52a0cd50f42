"""Opening sockets for libcurl. Here the egress guard judges each address that is connected to."""

import errno
import os
from socket import SocketType  # the bare socket, which is much quicker to make
from typing import Any

import pycurl

from mhs.engine.guard import Guard
from mhs.engine.routes import Route
from mhs.http.hops import HopFailure

# No failure that a user sees: the hop is simply done again.
SHORT_OF_DESCRIPTORS = HopFailure("connect", "there is no descriptor left for a socket")

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def blocked(reason: str) -> HopFailure:
    return HopFailure("blocked", f"refused by the egress guard: {reason}")


class SocketOpener:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._socket: SocketType | None = None  # until pycurl has made its own copy

    def refusal(self, route: Route, address: str, port: int) -> HopFailure | None:
        """Why a connection of this route may not go there. The config's proxy is trusted."""
        if route.via:
            reason = self._guard.refusal(address, route.via.origin.port, route.public_only)
            return blocked(f"the proxy: {reason}") if reason else None
        reason = None if route.proxy else self._guard.refusal(address, port, route.public_only)
        return blocked(reason) if reason else None

    def open(self, address: Any, route: Route) -> SocketType | HopFailure | None:
        """A socket, or why there is none, or None where libcurl's own words will do."""
        if refusal := self.refusal(route, *address.addr[:2]):
            return refusal
        try:
            self._socket = SocketType(address.family, address.socktype, address.protocol)
            # pycurl makes its own copy of the descriptor, so there must be room for two.
            os.close(os.dup(self._socket.fileno()))
        except OSError as error:
            self.close()
            return SHORT_OF_DESCRIPTORS if error.errno in _SHORTAGES else None
        return self._socket

    def adopted(self, fd: int, purpose: int) -> int:
        """libcurl's callback, once it has the copy."""
        self.close()
        os.set_inheritable(fd, False)
        return pycurl.SOCKOPT_OK

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
