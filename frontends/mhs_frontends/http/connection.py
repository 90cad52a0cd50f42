"""One HTTP/1.1 connection: reads a request, hands it to its endpoint, and awaits the reply's end.

A proxy may carry several users on one connection, so nothing passes from one request to the next:
the token is checked each time, and cookies are forgotten. The socket is read during a reply too,
because that is how a client's leaving shows.
"""

import itertools
from collections.abc import Iterator
from time import monotonic

from mhs.frontend import Connection, Server, Timer, Transport
from mhs_frontends.forwarding import is_forwarded
from mhs_frontends.http import checks
from mhs_frontends.http.endpoints import Endpoint, find_endpoint
from mhs_frontends.http.reply import HttpReply, Refusal
from mhs_frontends.http.runner import OrderRunner
from mhs_frontends.http.settings import HttpSettings
from mhs_frontends.http_parser import MalformedRequest, RequestHead, RequestParser
from mhs_frontends.worker import InputWorker

_PARTS_IN_A_STEP = 8
_MOST_READ_AHEAD = 64 * 1024
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class HttpConnection(Connection):
    def __init__(self, transport: Transport, server: Server, settings: HttpSettings) -> None:
        super().__init__(transport)
        self._limits = server.limits
        self._settings = settings
        self._has_token = server.settings.has_tokens
        self._names = (server.settings.host, *settings.allowed_hosts)
        self._parser = RequestParser(server.limits.max_header)
        self._head: RequestHead | None = None  # of the request that is being read or answered
        self._expires = monotonic() + settings.connection_life
        self._reply = HttpReply(transport, self._replied)
        self._endpoint: Endpoint | None = None
        self._body = bytearray()
        self._runner: OrderRunner | None = None
        self._answering = False
        self._idle = False  # between requests, with no byte of the next one
        self._ended = False
        self._worker = InputWorker(transport, self._advance)
        self._timer: Timer | None = transport.call_later(settings.request_timeout, self._time_out)

    def data_received(self, data: bytes) -> None:
        self._parser.buffer += data
        self._worker.run()
        if self._worker.running:
            self.transport.set_reading(False)

    def eof_received(self) -> None:
        self._ended = True
        self._worker.run()

    def drained(self) -> None:
        if self._runner:
            self._runner.work()
        self._worker.run_soon()

    def closed(self) -> None:
        # These are in reference cycles, and may be large.
        if self._runner:
            self._runner.drop()
        self._body.clear()

    def _advance(self) -> Iterator[None]:
        transport = self.transport
        for count in itertools.count(1):
            if count % _PARTS_IN_A_STEP == 0:
                yield
            if self._answering or transport.congested or transport.closing:
                break
            try:
                if not self._take_a_part():
                    self._wait_for_data()
                    return
            except MalformedRequest as error:
                self._refuse(Refusal(error.status, str(error)))
            except Refusal as refusal:
                self._refuse(refusal)
        if self._ended and self._runner:
            transport.close()
        transport.set_reading(len(self._parser.buffer) < _MOST_READ_AHEAD)

    def _take_a_part(self) -> bool:
        """Act on a head, or on a part of a body. False if that has yet to come."""
        parser = self._parser
        if parser.in_body and parser.buffer:
            self._body += parser.next_body()
            if len(self._body) > self._limits.max_post:
                raise checks.body_too_large(self._limits)
            if not self.transport.channel.reserve(len(self._body)):
                raise Refusal(503, "max_memory has no room for this request now")
        elif not parser.in_body and (head := parser.next_head()):
            self._admit(head)
        elif self._ended and parser.has_begun:
            raise MalformedRequest
        else:
            if self._ended:
                self.transport.close()
            return False
        if not parser.in_body:
            self._answer()
        return True

    def _admit(self, request: RequestHead) -> None:
        self._head = request
        self._reply.head_only = request.method == b"HEAD"
        self._reply.may_be_chunked = not request.is_http_1_0
        fields = request.headers.fields
        authority, path = checks.split_target(request.target)
        checks.check_not_for_a_proxy(request, authority, self.transport.local_port, self._names)
        if authority:
            fields = fields | {"host": authority}  # it overrules the header, in every check
        checks.check_host(fields, self._names)
        token = checks.token_of(fields)
        self._endpoint = endpoint = find_endpoint(request.method, path)
        forwarded = is_forwarded(fields)
        if not self.transport.authorise(token, forwarded) and not endpoint.public:
            if not self._has_token:
                raise Refusal(401, "a request that a proxy has forwarded needs a token in [server]")
            advice = "this server has a token: send the header Authorization: Bearer TOKEN"
            raise Refusal(401, "wrong token" if token else advice)
        if request.method == b"POST":
            checks.check_post(request.headers._replace(fields=fields), self._limits)
            self.transport.channel.set_name(checks.name_of(fields))
        else:
            checks.check_get(request.headers)
        if request.expects_continue and self._parser.in_body:
            self.transport.write(_CONTINUE)

    def _answer(self) -> None:
        assert self._endpoint and self._head
        self._stop_timer()
        self._answering = True
        # The server soon drops a connection without a token, even in the midst of a request.
        lasting = self._settings.keep_alive and self._head.keeps_alive and self.transport.authorised
        self._reply.last = not lasting or monotonic() > self._expires
        body, self._body = self._body, bytearray()
        self._runner = self._endpoint.answer(self._reply, body)
        if self._runner:
            self._runner.work()

    def _refuse(self, refusal: Refusal) -> None:
        self._stop_timer()
        self._body.clear()
        self._reply.refuse(refusal)

    def _replied(self) -> None:
        transport = self.transport
        self._answering = False
        self._runner = self._head = None
        if self._reply.last:
            transport.close()
            return
        transport.channel.reserve(0)
        transport.channel.forget_cookies()
        self._reply = HttpReply(transport, self._replied)
        self._worker.run_soon()

    def _wait_for_data(self) -> None:
        self.transport.set_reading(True)
        if self._timer and not self._idle:
            return
        if self._parser.has_begun:
            self._stop_timer()
            self._timer = self.transport.call_later(self._settings.request_timeout, self._time_out)
        elif not self._timer:
            self._idle = True
            self._timer = self.transport.call_later(self._settings.keep_alive, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._idle = None, False

    def _time_out(self) -> None:
        if self._parser.has_begun:
            limit = self._settings.request_timeout
            self._refuse(Refusal(408, f"the request took over request_timeout ({limit:g} s)"))
        self.transport.close()
