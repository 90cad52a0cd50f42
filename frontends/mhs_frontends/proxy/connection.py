"""One connection to the proxy: its requests one after another, until it turns into a tunnel.

An intercepted CONNECT is no tunnel. The connection goes on inside it, and each request is then sent
to the CONNECT's origin. Nobody is looked up or connected to before a request asks for it.
"""

import ssl
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from mhs.frontend import Connection, Server, StreamedBody, Transport
from mhs.request import NO_OPTIONS
from mhs.result import failed
from mhs_frontends.http_parser import HeaderBlock, MalformedRequest, RequestHead, RequestParser
from mhs_frontends.proxy import access, messages
from mhs_frontends.proxy.hello import starts_like_tls
from mhs_frontends.proxy.refusals import ProxyRefusal
from mhs_frontends.proxy.request_body import LARGEST_COLLECTED, RequestBody
from mhs_frontends.proxy.response import ResponseRelay
from mhs_frontends.proxy.settings import ProxySettings
from mhs_frontends.proxy.tls import TlsLayer
from mhs_frontends.proxy.tunnels import ESTABLISHED, ConnectRelay, TunnelRelay, WebSocketRelay
from mhs_frontends.proxy.wire import ClientWire
from mhs_frontends.worker import InputWorker

if TYPE_CHECKING:
    from mhs_frontends.proxy.authority import LocalAuthority

_MOST_READ_AHEAD = 64 * 1024
# A client that sends no more has usually left, but it may have half-closed and wait for its reply.
_PATIENCE_AFTER_EOF = 2.0
_PATIENCE_WHEN_FULL = 1.0  # with an idle or slow client, while a new one has no place
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_LAST_RECIPIENT = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_CERTIFICATE = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/x-pem-file\r\n"
    b"Content-Length: %d\r\nConnection: close\r\n\r\n%b"
)
_BODILESS = (b"GET", b"HEAD")


class ProxyConnection(Connection):
    def __init__(
        self,
        transport: Transport,
        server: Server,
        settings: ProxySettings,
        authority: "LocalAuthority | None",
    ) -> None:
        super().__init__(transport)
        self._server = server
        self._settings = settings
        self._authority = authority
        self._wire = ClientWire(transport, self._time_out)
        self._parser = RequestParser(server.limits.max_header)
        self._body_worker = InputWorker(transport, self._read_body)
        self._expires = monotonic() + settings.connection_life
        self._is_idle = False  # between requests, with no byte of the next one
        self._ended = False  # the client sends no more
        # The present request:
        self._head: RequestHead | None = None
        self._url = ""
        self._body: RequestBody | None = None
        self._response: ResponseRelay | None = None
        self._tunnel: TunnelRelay | None = None
        # Of an intercepted CONNECT: where it leads until its first byte, and then the URLs' prefix.
        self._destination: messages.ProxyTarget | None = None
        self._prefix = ""
        # What was made of the previous request, which serves again for the same headers.
        self._caller = access.Caller("", "", is_forwarded=False)
        self._caller_headers: HeaderBlock | None = None
        self._options = NO_OPTIONS
        self._options_key: tuple[bytes, HeaderBlock, str] | None = None
        self._wire.allow(settings.request_timeout)

    # Input

    def data_received(self, data: bytes) -> None:
        if self._destination:
            self._open_interception(self._destination, data)
        tls = self._wire.tls
        if tls:
            try:
                data = tls.decrypt(data)
            except ssl.SSLError as error:
                self._tls_failed(tls, error)
                return
        if not self._tunnel:
            self._parser.buffer += data
            self._advance()
        elif data:
            self._tunnel.from_client(data)
        if tls and tls.has_ended:
            self.eof_received()

    def eof_received(self) -> None:
        if self._ended:
            return
        self._ended = True
        if self._tunnel:
            self._tunnel.client_ended()
        else:
            self._advance()
        self._close_if_silent(None)

    def drained(self) -> None:
        if not self._tunnel:
            self._advance()

    def is_dispensable(self) -> bool:
        wire = self._wire
        return bool(wire.deadline) and monotonic() - wire.awaited_since > _PATIENCE_WHEN_FULL

    def closed(self) -> None:
        self._body_worker.stop()
        self._parser.take_rest()
        self._body = self._response = self._tunnel = None

    def _close_if_silent(self, writes_before: object) -> None:
        """After the client's EOF. If it has left, the origin must not go on working for it."""
        relay = self._tunnel or self._response
        writes = relay, relay and relay.writes
        if writes != writes_before or self.transport.congested or self._body:
            patience = self._settings.request_timeout if self._tunnel else _PATIENCE_AFTER_EOF
            self.transport.call_later(patience, partial(self._close_if_silent, writes))
        elif self._response and self._response.writes:
            self._response.break_off()
        else:
            self.transport.close()

    def _advance(self) -> None:
        transport, parser = self.transport, self._parser
        if self._body:
            self._body_worker.run()
            if self._body_worker.running:
                transport.set_reading(False)
        elif self._response or transport.congested:
            # Reading goes on, because that is how a client's leaving shows.
            transport.set_reading(len(parser.buffer) < _MOST_READ_AHEAD)
        elif not transport.closing:
            try:
                head = parser.next_head() if parser.buffer else None
                if head:
                    self._serve(head)
                else:
                    self._wait_for_head()
            except (MalformedRequest, ProxyRefusal) as refusal:
                self._refuse(refusal)

    def _wait_for_head(self) -> None:
        if self._ended and self._parser.buffer:
            raise MalformedRequest
        if self._ended:
            self._wire.close()
        elif not self._parser.buffer and not self._wire.deadline:
            self._is_idle = True
            self._wire.allow(self._settings.keep_alive)
        elif self._parser.buffer and (self._is_idle or not self._wire.deadline):
            self._is_idle = False
            self._wire.allow(self._settings.request_timeout)
        self.transport.set_reading(True)

    # A request

    def _serve(self, head: RequestHead) -> None:
        self._head, self._is_idle, self._wire.deadline = head, False, 0.0
        if head.method == b"CONNECT":
            self._connect(head)
            return
        if head.target == b"/ca.pem" and head.method == b"GET" and not self._prefix:
            self._admit(head)
            pem = self._authority.certificate_pem if self._authority else b""
            self._wire.write(_CERTIFICATE % (len(pem), pem))
            self._wire.close()
            return
        self._url, host = messages.locate(head, self._prefix)
        self._admit(head)
        if head.headers.connection and messages.is_websocket(head):
            self._open_websocket(head, host)
        elif "max-forwards" in head.headers.fields and messages.forwards_left(head) == 0:
            self._wire.write(_LAST_RECIPIENT)
            self._wire.close()
        elif self._parser.in_body:
            self._begin_body(head, host)
        else:
            is_empty = "content-length" in head.headers.fields and head.method not in _BODILESS
            self._fetch(head, host, b"" if is_empty else None)

    def _admit(self, head: RequestHead) -> None:
        """Inside a CONNECT, a request is from whoever sent that."""
        is_new = not self._prefix and head.headers is not self._caller_headers
        if is_new:
            self._caller = access.caller_of(head.headers.fields)
        access.admit(self._caller, self.transport, self._server)
        if is_new:  # only now, or a token in the login's place might be logged as a name
            self._caller_headers = head.headers
            self.transport.channel.set_name(self._caller.name)

    def _check_lists(self, url: str, host: str = "") -> None:
        """`host` is a Host header that differs from the URL's."""
        channel = self.transport.channel
        if refusal := channel.refusal(url) or (host and channel.refusal(f"http://{host}/")):
            raise ProxyRefusal.for_result(refusal)

    def _fetch(
        self, head: RequestHead, host: str, body: bytes | None, upload: StreamedBody | None = None
    ) -> None:
        key = head.method, head.headers, host
        if body is not None:
            options = messages.options_for(head, host, body)
        else:
            if key != self._options_key:
                self._options, self._options_key = messages.options_for(head, host, None), key
            options = self._options
        # An origin may answer before it has the whole body, and the rest is then never read.
        closes = upload is not None or self._is_last(head)
        self._response = relay = ResponseRelay(self._wire, head, closes, self._responded)
        self.transport.channel.fetch(self._url, relay.done, None, options, relay, upload=upload)

    def _is_last(self, head: RequestHead) -> bool:
        return not head.keeps_alive or monotonic() > self._expires

    def _responded(self) -> None:
        response, self._response, self._head, self._url = self._response, None, None, ""
        if response and response.closes:
            self._wire.close()
        else:
            self._advance()

    def _begin_body(self, head: RequestHead, host: str) -> None:
        self._check_lists(self._url, host)  # before the client is asked for its body
        if head.expects_continue:
            self._wire.write(_CONTINUE)
        timeout, length = self._settings.request_timeout, head.headers.body_length
        self._body = RequestBody(
            self._wire, self._parser, timeout, partial(self._fetch, head, host)
        )
        if length is None or length > min(LARGEST_COLLECTED, self._server.limits.max_post):
            self._body.upload = self.transport.channel.upload(length, self._advance)
            self._fetch(head, host, None, self._body.upload)
        self._advance()

    def _read_body(self) -> Iterator[None]:
        body, parser = self._body, self._parser
        assert body
        try:
            while parser.in_body and parser.buffer and body.wants_more:
                body.take_a_part()
                if parser.in_body and parser.buffer:
                    yield
            if parser.in_body and self._ended and not parser.buffer:
                raise MalformedRequest(400, "the request's body breaks off before its end")
        except (MalformedRequest, ProxyRefusal) as refusal:
            self._refuse(refusal)
            return
        if parser.in_body:
            body.set_deadline()
        else:
            self._body = None
            if self._head and self._response and not self._response.writes:
                self._response.closes = self._is_last(self._head)
        self.transport.set_reading(len(parser.buffer) < _MOST_READ_AHEAD)

    # Tunnels

    def _connect(self, head: RequestHead) -> None:
        if self._prefix or self._parser.in_body:
            raise ProxyRefusal(400, "a CONNECT takes no body, and no other CONNECT inside it")
        destination = messages.destination_of(head.target)
        self._url = destination.authority
        self._admit(head)
        if not any(destination.port in ports for ports in self._settings.connect_ports):
            message = f"port {destination.port} is not in connect_ports under [frontend:proxy]"
            raise ProxyRefusal(403, message)
        early, timeout = self._parser.take_rest(), self._settings.request_timeout
        if not self._authority:
            self._note_tunnel(ConnectRelay(self._wire, destination, early, timeout))
            return
        self._check_lists(destination.prefix("https"))
        self._wire.write(ESTABLISHED)
        self._wire.allow(timeout)
        self._destination, self._head = destination, None
        if early:
            self.data_received(early)

    def _open_interception(self, destination: messages.ProxyTarget, first_bytes: bytes) -> None:
        """Browsers send ws: URLs through a CONNECT without TLS, and Node even http: URLs."""
        assert self._authority
        self._destination, is_tls = None, starts_like_tls(first_bytes)
        self._prefix = destination.prefix("https" if is_tls else "http")
        if is_tls:
            context = self._authority.context_for(destination.host)
            self._wire.begin_tls(TlsLayer(context, self.transport.write))

    def _open_websocket(self, head: RequestHead, host: str) -> None:
        self._check_lists(self._url, host)
        request = messages.websocket_request(head, self._url, host)
        early, max_header = self._parser.take_rest(), self._server.limits.max_header
        self._note_tunnel(WebSocketRelay(self._wire, self._url, request, early, max_header))

    def _note_tunnel(self, tunnel: TunnelRelay) -> None:
        self._tunnel = tunnel
        self._head = self._caller_headers = None  # thousands of tunnels may be open
        if self._ended:
            tunnel.client_ended()

    # Ending badly

    def _refuse(self, cause: MalformedRequest | ProxyRefusal) -> None:
        if isinstance(cause, MalformedRequest):
            # A Transfer-Encoding that isn't understood leaves the framing in doubt too.
            cause = ProxyRefusal(400 if cause.status == 501 else cause.status, str(cause))
        method = self._head.method if self._head else b""
        if self._response and self._response.writes:
            self._response.break_off()
            return
        if not self._response:  # or else its transfer is logged
            self._report(method.decode(), cause.error, str(cause))
        self._wire.write(cause.reply(method))
        self._wire.close()

    def _report(self, method: str, error: str, message: str) -> None:
        self.transport.channel.report(method, failed(self._url, error, message))

    def _tls_failed(self, tls: TlsLayer, error: ssl.SSLError) -> None:
        if not tls.is_established:
            advice = "it must trust the certificate of the proxy's authority"
            self._report("CONNECT", "tls", f"no TLS with the client ({error.reason}); {advice}")
        self.transport.close()

    def _time_out(self) -> None:
        if self._tunnel:
            self._tunnel.time_out()
        elif self._parser.has_begun:
            limit = self._settings.request_timeout
            message = f"the request took over request_timeout ({limit:g} s) under [frontend:proxy]"
            self._refuse(ProxyRefusal(408, message, "timeout"))
        else:
            self._wire.close()
