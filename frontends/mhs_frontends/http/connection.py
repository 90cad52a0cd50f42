"""One HTTP/1.1 connection: reads a request, hands it to its endpoint, and awaits the reply's end.

A proxy may carry several users on one connection, so nothing passes from one request to the next:
the token is checked each time, and cookies are forgotten. The socket is read during a reply too,
because that is how a client's leaving shows.
"""

import itertools
from collections.abc import Iterator
from http import HTTPStatus
from time import monotonic

import h11

from mhs.frontend import Connection, Server, Timer, Transport
from mhs_frontends.forwarding import is_forwarded
from mhs_frontends.http import checks
from mhs_frontends.http.endpoints import Endpoint, find_endpoint
from mhs_frontends.http.reply import HttpReply, Refusal
from mhs_frontends.http.runner import OrderRunner
from mhs_frontends.http.settings import HttpSettings
from mhs_frontends.worker import InputWorker

_EVENTS_IN_A_STEP = 8
_MOST_READ_AHEAD = 64 * 1024
_CONTINUE = h11.InformationalResponse(status_code=100, reason="Continue", headers=[])


class HttpConnection(Connection):
    def __init__(self, transport: Transport, server: Server, settings: HttpSettings) -> None:
        super().__init__(transport)
        self._limits = server.limits
        self._settings = settings
        self._has_token = bool(server.settings.token)
        self._names = (server.settings.host, *settings.allowed_hosts)
        self._http = h11.Connection(h11.SERVER, server.limits.max_header)
        self._expires = monotonic() + settings.connection_life
        self._reply = HttpReply(transport, self._http, self._replied)
        self._endpoint: Endpoint | None = None
        self._body = bytearray()
        self._runner: OrderRunner | None = None
        self._answering = False
        self._idle = False  # between requests, with no byte of the next one
        self._ended = False
        self._worker = InputWorker(transport, self._advance)
        self._timer: Timer | None = transport.call_later(settings.request_timeout, self._time_out)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._worker.run()
        if self._worker.running:
            self.transport.set_reading(False)

    def eof_received(self) -> None:
        self._ended = True
        self._http.receive_data(b"")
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
            if count % _EVENTS_IN_A_STEP == 0:
                yield
            if self._answering or transport.congested or transport.closing:
                break
            try:
                event = self._next_event()
                if event is h11.NEED_DATA:
                    self._wait_for_data()
                    return
                self._take(event)
            except Refusal as refusal:
                self._refuse(refusal)
        if self._ended and self._runner:
            transport.close()
        transport.set_reading(len(self._http.trailing_data[0]) < _MOST_READ_AHEAD)

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            # Not h11's own message, which quotes the line.
            if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                raise checks.head_too_large(self._limits) from None
            if error.error_status_hint == HTTPStatus.NOT_IMPLEMENTED:
                raise Refusal(501, "the only Transfer-Encoding understood is chunked") from None
            raise Refusal(400, "this is not a whole, valid HTTP/1.1 request") from None

    def _take(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._admit(event)
        elif isinstance(event, h11.Data):
            self._body += event.data
            if len(self._body) > self._limits.max_post:
                raise checks.body_too_large(self._limits)
            if not self.transport.channel.reserve(len(self._body)):
                raise Refusal(503, "max_memory has no room for this request now")
        elif isinstance(event, h11.EndOfMessage):
            self._answer()
        else:
            self.transport.close()

    def _admit(self, request: h11.Request) -> None:
        self._reply.head_only = request.method == b"HEAD"
        fields = checks.fields_of(request, self._limits)
        authority, path = checks.split_target(request.target)
        if authority:
            fields[b"host"] = authority  # it overrules the header, in every check
        checks.check_host(fields, self._names)
        token = checks.token_of(fields)
        self._endpoint = endpoint = find_endpoint(request.method, path)
        forwarded = is_forwarded(name.decode("latin-1") for name in fields)
        if not self.transport.authorise(token, forwarded) and not endpoint.public:
            if not self._has_token:
                raise Refusal(401, "a request that a proxy has forwarded needs a token in [server]")
            advice = "this server has a token: send the header Authorization: Bearer TOKEN"
            raise Refusal(401, "wrong token" if token else advice)
        if request.method == b"POST":
            checks.check_post(fields, self._limits)
            self.transport.channel.set_name(checks.name_of(fields))
        else:
            checks.check_get(fields)
        if self._http.they_are_waiting_for_100_continue:
            self.transport.write(self._http.send(_CONTINUE))

    def _answer(self) -> None:
        assert self._endpoint
        self._stop_timer()
        self._answering = True
        # The server soon drops a connection without a token, even in the midst of a request.
        lasting = self._settings.keep_alive and self.transport.authorised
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
        self._runner = None
        if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            transport.close()
            return
        transport.channel.reserve(0)
        transport.channel.forget_cookies()
        self._http.start_next_cycle()
        self._reply = HttpReply(transport, self._http, self._replied)
        self._worker.run_soon()

    def _wait_for_data(self) -> None:
        self.transport.set_reading(True)
        if self._timer and not self._idle:
            return
        if self._has_begun():
            self._stop_timer()
            self._timer = self.transport.call_later(self._settings.request_timeout, self._time_out)
        elif not self._timer:
            self._idle = True
            self._timer = self.transport.call_later(self._settings.keep_alive, self._time_out)

    def _has_begun(self) -> bool:
        return self._http.their_state is not h11.IDLE or bool(self._http.trailing_data[0])

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._idle = None, False

    def _time_out(self) -> None:
        if self._has_begun():
            limit = self._settings.request_timeout
            self._refuse(Refusal(408, f"the request took over request_timeout ({limit:g} s)"))
        self.transport.close()
