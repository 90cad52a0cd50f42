"""The two ways in which a connection turns into a stream of bytes: CONNECT, and a WebSocket."""

import ipaddress
import re
from collections.abc import Callable

from mhs.result import Result
from mhs_frontends.proxy.hello import BadHello, HelloReader, starts_like_tls
from mhs_frontends.proxy.messages import ProxyTarget
from mhs_frontends.proxy.refusals import ProxyRefusal
from mhs_frontends.proxy.wire import ClientWire

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal TLS alert
_NAME = re.compile(r"[a-z0-9_.-]{1,253}").fullmatch
_RESPONSE_STATUS = re.compile(rb"HTTP/1\.[01] ([1-9][0-9][0-9])").match
_CONNECTION_HEADERS = re.compile(rb"\r\n(?:connection|keep-alive):[^\r]*", re.I)
_SWITCHING = 101


class TunnelRelay:
    """Passes bytes both ways. A subclass says when the client's may begin to pass."""

    def __init__(self, wire: ClientWire, method: bytes, target: str, early: bytes) -> None:
        """`early` is what the client has sent without waiting for the reply."""
        self.writes = 0
        self._wire = wire
        self._method = method
        self._early = early
        self._is_answered = False
        self._client_has_ended = False
        self._tunnel = wire.transport.open_tunnel(target, self)

    def opened(self) -> None:
        raise NotImplementedError

    def _note_answer(self, status: int) -> None:
        self._is_answered, self._tunnel.status = True, status
        early, self._early = self._early, b""
        if early:
            self.from_client(early)
        if self._client_has_ended:
            self.client_ended()

    def from_client(self, data: bytes) -> None:
        self._tunnel.write(data)

    def client_ended(self) -> None:
        self._client_has_ended = True
        if self._is_answered:
            self._tunnel.write_eof()

    def from_origin(self, data: bytes) -> None:
        self.writes += 1
        self._wire.write(data)

    def ended(self, result: Result) -> None:
        if not self._is_answered:
            self._refuse(ProxyRefusal.for_result(result))
        elif result.error:
            self._wire.transport.close()  # without TLS's word that nothing is missing
        else:
            self._wire.close()

    def time_out(self) -> None:
        self._tunnel.close("timeout", "the client sent no whole TLS hello within request_timeout")
        self._wire.close()

    def _refuse(self, refusal: ProxyRefusal) -> None:
        self._tunnel.close(refusal.error, str(refusal))
        self._wire.write(refusal.reply(self._method))
        self._wire.close()


class ConnectRelay(TunnelRelay):
    """Holds a TLS hello back until it is known to name the host that was allowed."""

    def __init__(
        self, wire: ClientWire, destination: ProxyTarget, early: bytes, timeout: float
    ) -> None:
        super().__init__(wire, b"CONNECT", destination.authority, early)
        self._host = destination.host
        self._timeout = timeout
        self._hello: HelloReader | None = HelloReader()

    def opened(self) -> None:
        self._wire.write(ESTABLISHED)
        self._note_answer(200)

    def from_client(self, data: bytes) -> None:
        hello = self._hello
        if hello and (hello.received or starts_like_tls(data)):
            if not hello.received:
                self._wire.allow(self._timeout)
            if not self._is_allowed(hello, data):
                return
            data, self._wire.deadline = bytes(hello.received), 0.0
        self._hello = None
        self._tunnel.write(data)

    def _is_allowed(self, hello: HelloReader, data: bytes) -> bool:
        try:
            names = hello.names(data)
            problem = next(filter(None, map(self._problem_with, names or ())), "")
        except BadHello:
            names, problem = None, "the tunnel begins with TLS, but not with a valid hello"
        if problem:
            self._tunnel.close("blocked", problem)
            self._wire.write(_ACCESS_DENIED)
            self._wire.close()
        return names is not None and not problem

    def _problem_with(self, name: str) -> str:
        if name == self._host:
            return ""
        if not _NAME(name):
            return "the TLS hello names no valid host"
        try:
            ipaddress.ip_address(self._host)
        except ValueError:
            return f"the TLS hello names {name}, but the tunnel leads to {self._host}"
        # The client has looked the name up itself, so this is the first that is heard of it.
        refusal = self._wire.transport.channel.refusal(f"https://{name}/")
        return f"the TLS hello: {refusal.message}" if refusal else ""


class WebSocketRelay(TunnelRelay):
    """The client's bytes pass only after a 101. Or they could be requests that nobody checks."""

    def __init__(
        self, wire: ClientWire, url: str, request: bytes, early: bytes, max_header: int
    ) -> None:
        super().__init__(wire, b"GET", url, early)
        self._request = request
        self._max_header = max_header
        self._head = bytearray()
        self._send: Callable[[bytes], None] = self._keep_for_later

    def opened(self) -> None:
        self._tunnel.write(self._request)

    def from_client(self, data: bytes) -> None:
        self._send(data)

    def _keep_for_later(self, data: bytes) -> None:
        self._early += data
        if len(self._early) > self._max_header:
            self._refuse(ProxyRefusal(400, "over max_header bytes came before the origin's 101"))

    def from_origin(self, data: bytes) -> None:
        if self._is_answered:
            super().from_origin(data)
            return
        self._head += data
        while not self._is_answered and (end := self._head.find(b"\r\n\r\n")) >= 0:
            head = bytes(self._head[:end])
            status = _RESPONSE_STATUS(head)
            if not status:
                break
            del self._head[: end + 4]
            if int(status[1]) == _SWITCHING or int(status[1]) >= 200:
                self._answer(int(status[1]), head)
        if self._is_answered:
            super().from_origin(bytes(self._head))
            self._head.clear()
        elif len(self._head) > self._max_header or b"\r\n\r\n" in self._head:
            message = "the origin's answer is no HTTP head within max_header"
            self._refuse(ProxyRefusal(502, message, "protocol"))

    def _answer(self, status: int, head: bytes) -> None:
        if status == _SWITCHING:
            self._send = self._tunnel.write
        else:
            self._send = lambda data: self._wire.close()
            self._early = b""
            head = _CONNECTION_HEADERS.sub(b"", head) + b"\r\nConnection: close"
        self._wire.write(head + b"\r\n\r\n")
        self._note_answer(status)

    def ended(self, result: Result) -> None:
        if result.error or self._is_answered:
            super().ended(result)
        else:
            self._refuse(ProxyRefusal(502, "the origin hung up without an answer", "reset"))
