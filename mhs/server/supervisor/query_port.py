"""The user port and the admin port. Each writes one answer and closes."""

import re
import socket
from collections.abc import Callable
from typing import Any, Protocol

from mhs.config import ServerSettings
from mhs.net.access import WRONG_TOKEN_DELAY, TokenHolder, address_of, holder_of, is_trusted
from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket, Listener

_LONGEST_VISIT = 10.0
_MOST_VISITORS = 512
_AUTH = re.compile(rb"\s*auth:?\s+(\S+)\s*", re.IGNORECASE)
_ASK_FOR_TABLES = re.compile(rb"^hosts\r?$", re.MULTILINE)
_MOST_HEARD = 1024


# Gives the tables that a visitor with this token, or with none, may see.
Tables = Callable[[TokenHolder | None], str]


class QueryReply(Protocol):
    def __call__(self, text: str, tables: Tables | None = None, /) -> None:
        """The `tables` go only to a visitor who has sent the line `hosts` by now."""


# Called with the visitor's address, and a function that takes the answer.
Answer = Callable[[str, QueryReply], None]


class _QueryConnection(BufferedSocket):
    def __init__(self, query_port: "QueryPort", sock: socket.socket, peer: str) -> None:
        super().__init__(query_port.loop, sock)
        self._query_port = query_port
        self._peer = peer
        self._line: bytes | None = None  # what has come of its token, if it needs one
        self._heard = b""
        self._timer = self.loop.call_later(_LONGEST_VISIT, self._give_up)

    def greet(self, admitted: bool) -> None:
        if admitted:
            self._query_port.answer(self._peer, self._reply)
        elif self._query_port.settings.has_tokens:
            self._line = b""
        else:
            self._refuse(f"{self._peer} is not in trusted_networks")

    def on_data(self, data: bytes) -> None:
        self._heard = (self._heard + data)[:_MOST_HEARD]
        if self._line is None:
            return
        self._line += data
        if b"\n" in self._line or len(self._line) > _MOST_HEARD:
            if holder_of(self._query_port.settings, self._offered_token()):
                self._line = None
                self.greet(True)
            elif self._offered_token():
                self._refuse_token()
            else:
                self._refuse("send 'auth: TOKEN' first")

    def _offered_token(self) -> str:
        offered = _AUTH.fullmatch(self._heard.partition(b"\n")[0])
        return offered[1].decode("latin-1") if offered else ""

    def _refuse_token(self) -> None:
        self.hold_output(WRONG_TOKEN_DELAY)
        self._refuse("wrong token")

    def on_eof(self) -> None:
        self.on_data(b"\n")

    def on_closed(self) -> None:
        self._timer.cancel()
        self._query_port.left(self)

    def _give_up(self) -> None:
        if self.closing:
            self.abort()
        else:
            self._refuse(
                "no instance is ready" if self._line is None else "send 'auth: TOKEN' first"
            )

    def _refuse(self, reason: str) -> None:
        self._reply(f"{reason}\n-Error-\n")

    def _reply(self, text: str, tables: Tables | None = None) -> None:
        if tables and _ASK_FOR_TABLES.search(self._heard):
            settings, token = self._query_port.settings, self._offered_token()
            holder = holder_of(settings, token)
            if token and settings.clients and not holder:  # or guessing would be quick here
                self._refuse_token()
                return
            text += tables(holder)
        self.write(text.encode())
        self.close()


class QueryPort:
    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        settings: ServerSettings,
        answer: Answer,
        open_to_loopback: bool = False,
    ) -> None:
        """With `open_to_loopback`, this machine's own programs need no token."""
        self.loop = loop
        self.settings = settings
        self.answer = answer
        self._open_to_loopback = open_to_loopback and settings.has_tokens
        self._visitors: dict[_QueryConnection, None] = {}
        self._listener = Listener(loop, sock, self._accept)
        self.stop = self._listener.pause

    def _accept(self, sock: socket.socket, source: Any) -> None:
        if len(self._visitors) >= _MOST_VISITORS:
            next(iter(self._visitors)).abort()
        address = address_of(source[0])
        visitor = _QueryConnection(self, sock, str(address))
        self._visitors[visitor] = None
        local = self._open_to_loopback and address.is_loopback
        visitor.greet(local or is_trusted(self.settings, str(address)))

    def left(self, visitor: _QueryConnection) -> None:
        del self._visitors[visitor]
