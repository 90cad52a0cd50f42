"""A libcurl easy handle with its callbacks: one hop of one transfer at a time.

Handles are pooled, and keep their options from one hop to the next, so a plain GET costs one
setopt. A handle that could carry something over to another client (cookies, a password, Digest
state) is closed instead. What arrives is collected by its base class, in receiver.py.
"""

from contextlib import suppress
from socket import SocketType
from typing import Any

import pycurl

from mhs.cookies import CookieJar
from mhs.engine.curl import codes
from mhs.engine.curl.opener import SHORT_OF_DESCRIPTORS
from mhs.engine.curl.options import READ_SIZE, apply_request, apply_route, header_collector
from mhs.engine.curl.receiver import MOST_HEADER_LINES, HopReceiver
from mhs.engine.curl.sender import BodySender
from mhs.engine.curl.shared import SharedCurlState
from mhs.engine.curl.tracer import Tracer
from mhs.engine.routes import Route
from mhs.engine.rules.base import Contact
from mhs.engine.transfer import Transfer
from mhs.errors import Cause
from mhs.http import heads
from mhs.http.hops import HopFailure, HopRequest, cookie_header, place_of
from mhs.http.streamed_body import StreamedBody

# No failure that a user sees: libcurl's entry for the host was taken out just as the hop began.
ADDRESSES_LOST = HopFailure("dns", "libcurl has lost the host's addresses")

_LARGEST_POOLED_BODY = 4096
_UNANSWERED = HopFailure(
    "reset", "the connection closed before a response came", cause=Cause.ENDED_EARLY
)
_USUAL_STATUSES = {b"HTTP/1.1 200": 200, b"HTTP/2 200 \r": 200}  # quicker than parsing
_URL = pycurl.URL


class Handle(HopReceiver):
    """Others read its fields, and change them through its methods only."""

    __slots__ = (
        "_address_changes",
        "_asked_for_certificate",
        "_connect_timeout",
        "_cookies",
        "_obstacle",
        "_ordinary_head",
        "_route_state",
        "_sent",
        "_tracer",
        "connects",
        "reusable",
        "sender",
    )

    def __init__(self, shared: SharedCurlState, route: Route) -> None:
        super().__init__(shared, route)
        # Below this length, a head needs no closer look.
        self._ordinary_head = min(shared.max_header, 2 * MOST_HEADER_LINES)
        self._connect_timeout = shared.connect_timeout
        self.reusable = True
        self.sender: BodySender | None = None  # if the request body is streamed
        self._sent = False  # the server may have acted on a request that can't be repeated
        self._asked_for_certificate = False  # only known when a hop is sent again
        self._tracer: Tracer | None = None
        self._cookies: str | None = None  # that were sent, if the request has a jar
        curl = self.curl
        for option, value in shared.options:
            curl.setopt(option, value)
        curl.setopt(pycurl.WRITEFUNCTION, self._write)
        curl.setopt(pycurl.HEADERFUNCTION, header_collector(self.lines))
        curl.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        curl.setopt(pycurl.SOCKOPTFUNCTION, shared.opener.adopted)
        curl.setopt(pycurl.RESOLVER_START_FUNCTION, self._before_lookup)
        apply_route(curl, route, None)
        self._route_state: object = None  # as of the last `_set_route`

    def _reset(self) -> None:
        super()._reset()
        self.connects = False  # rather than using a kept-alive connection
        self._obstacle: HopFailure | None = None  # why the latest address wasn't tried
        self._address_changes: list[str] = []

    # Beginning and ending a hop

    def begin(self, transfer: Transfer, route: Route, now: float) -> None:
        """Raises pycurl.error."""
        shared, max_body = self._shared, transfer.plan.max_body
        self.transfer = transfer
        self.began = now
        self.suspended_before = shared.clock.suspended_seconds
        self._drain_at_size = shared.portion if shared.portion < max_body else max_body
        if self._route_state is not route.state:
            self._set_route(route)
        if self.request is not transfer.request:
            self._set_request(transfer.request)
        if transfer.lookup or not route.handshake_done:
            self._prepare_first_contact(transfer)
        self.curl.setopt(_URL, transfer.target)

    def _set_route(self, route: Route) -> None:
        apply_route(self.curl, route, self.route)
        self.route, self._route_state = route, route.state
        if route.via or not route.proxy:
            changes = self._shared.addresses.changes_for(route, self._shared.multi.running)
            self.curl.setopt(pycurl.RESOLVE, changes)
            self._address_changes, self._used_hard = changes, True
        if route.via or route.public_only:
            self.curl.setopt(pycurl.PREREQFUNCTION, self._before_request)

    def _set_request(self, request: HopRequest) -> None:
        previous, self.request = self.request, request
        if request == previous:
            return
        curl, route = self.curl, self.route
        bulky = isinstance(request.body, bytes) and len(request.body) > _LARGEST_POOLED_BODY
        marked = request.auth or request.jar or request.verbatim_url or request.resends
        if request.jar:  # the handle isn't used again
            self._ordinary_head = 0
            self._cookies = cookie_header(self.transfer.target, route.origin, request)
        self.reusable = request.repeatable and not (marked or bulky or request.access)
        apply_request(curl, self.transfer.target, request, route)
        if isinstance(request.body, StreamedBody):
            self.sender = BodySender(
                curl, request.body, self._send_on, lambda: not self._sent, self._loop.call_soon
            )
            self._used_hard = True
        write = self._write_paced if request.bandwidth else self._write
        # For HEAD with FTP, libcurl makes up headers and writes them as the body.
        curl.setopt(pycurl.WRITEFUNCTION, len if request.method == "HEAD" else write)
        if not request.repeatable:
            curl.setopt(pycurl.PREREQFUNCTION, self._before_request)
        if request.resends or (not request.repeatable and route.multiplexed is not False):
            curl.setopt(pycurl.DEBUGFUNCTION, self._overhear)
            curl.setopt(pycurl.VERBOSE, 1)
        if request.on_trace:
            self._tracer = Tracer(self.transfer.target, request.on_trace, self._overhear)
            self.reusable, self._used_hard = False, True
            curl.setopt(pycurl.DEBUGFUNCTION, self._tracer.hear)
            curl.setopt(pycurl.VERBOSE, 1)

    def _prepare_first_contact(self, transfer: Transfer) -> None:
        self._used_hard = True
        if not self.route.handshake_done:
            self.curl.setopt(pycurl.PREREQFUNCTION, self._before_request)
        whole, spent = self._shared.connect_timeout, transfer.lookup_seconds
        if spent > whole / 100:
            self._set_connect_timeout(whole - spent)

    def _set_connect_timeout(self, seconds: float) -> None:
        self._connect_timeout = seconds
        self.curl.setopt(pycurl.CONNECTTIMEOUT_MS, max(1, int(seconds * 1000)))

    def conclude(self) -> tuple[int, bytes]:
        """The status and head of a hop that has ended. Sets `failure` if they won't do."""
        head, route = b"".join(self.lines), self.route
        status, length = _USUAL_STATUSES.get(head[:12]), len(head)
        if not (status and self.size and head.find(b"\n\r\n") + 3 == length):
            head = self.head()
            status = heads.status(head)
            if not (status and self.size) and not self.failure and route.is_http:
                self.failure = heads.defect(head)
        elif length < self._ordinary_head and route.multiplexed is False:
            return status, head
        if route.multiplexed is not False and head:
            route.note_protocol(multiplexed=not head.startswith(b"HTTP/1"))
        if len(head) > self._shared.max_header or len(self.lines) == MOST_HEADER_LINES:
            self.failure, head = self._head_too_large(), b""
        if self.request.jar:
            self._store_cookies(self.request.jar, head)
        return status, head

    def contact(self) -> Contact:
        route, peer = self.route, self.curl.getinfo(pycurl.PRIMARY_IP)
        addresses: tuple[str, ...] = (peer,)
        if route.proxy:  # the config's is trusted
            addresses = (peer if route.via else "", route.fixed_address, *route.addresses)
        seconds = self.microseconds_to_first_byte() / 1e6
        return Contact(tuple(filter(None, addresses)), self._cookies, seconds)

    def _store_cookies(self, jar: CookieJar, head: bytes) -> None:
        if not head or b"\nset-cookie:" not in (block := b"".join(self.lines)).lower():
            return
        place = place_of(self.transfer.target, self.route.origin, self.request)
        for response in (*heads.challenges(block), head) if self.request.auth else (head,):
            jar.store(place, response)

    def end(self) -> None:
        """Make it ready for another hop."""
        del self.transfer
        self.chunks.clear()
        self.lines.clear()
        self.size = 0
        if self._used_hard or self.failure:
            if self.sender:
                self.sender.end()
                self.sender = None
            if self._tracer:
                self._tracer.flush()
                self._tracer = None
            if self._address_changes and self._shared.multi.acted_at <= self.began:
                self._shared.addresses.undelivered(self._address_changes)
                self._route_state = None
                self.curl.unsetopt(pycurl.RESOLVE)
            if self.failure is ADDRESSES_LOST:
                self._route_state = None
            if self.attended_at:
                self.curl.setopt(pycurl.BUFFERSIZE, READ_SIZE)
            self.curl.unsetopt(pycurl.PREREQFUNCTION)
            if self._connect_timeout != self._shared.connect_timeout:
                self._set_connect_timeout(self._shared.connect_timeout)
            self._reset()

    def fail(self, failure: HopFailure) -> None:
        self.failure = failure

    def note_error(self, code: int, message: str) -> None:
        """libcurl has ended the hop with this error."""
        if self.sender and code == pycurl.E_SEND_FAIL_REWIND and not self.failure:
            # It has tried to send the body again. If a challenge made it, that is the response.
            self.failure = None if self._was_challenged() else _UNANSWERED
        else:
            self.failure = self.failure or self._cause(code, message)

    def _cause(self, code: int, message: str) -> HopFailure:
        if self._obstacle and code == pycurl.E_COULDNT_CONNECT:
            return self._obstacle if self.may_repeat else _UNANSWERED
        if not self.route.is_http and (failure := codes.ftp_setback(code, self.lines)):
            return failure
        failure = codes.explain(code, message, bool(self.route.proxy))
        if codes.is_vague_handshake_failure(failure) or self._was_dropped_after_handshake(code):
            # Only libcurl's log shows if a client certificate was asked for. Listening to that is
            # too dear for every hop, so this one is sent once more.
            if self._asked_for_certificate:
                return codes.client_certificate_failure(failure)
            return failure._replace(resendable=not self.request.resends)
        if self.may_repeat and not self.lines and self.route.multiplexed is not False:
            shared_connection = bool(self.route.multiplexed) and not self.connects
            return failure._replace(resendable=codes.is_refusal(failure, shared_connection))
        return failure

    def _was_dropped_after_handshake(self, code: int) -> bool:
        """In TLS 1.3, a server that misses a certificate may hang up before its alert is read."""
        is_new_tls = self.connects and self.route.origin.scheme == "https" and not self.lines
        if code != pycurl.E_SEND_ERROR or not is_new_tls or self.route.multiplexed:
            return False
        return self.request.repeatable or not self._number(pycurl.REQUEST_SIZE)

    @property
    def may_repeat(self) -> bool:
        if self.sender and not self.sender.body.can_rewind:
            return False
        return self.request.repeatable or not self._sent

    @property
    def lacked_resources(self) -> bool:
        return self.failure is SHORT_OF_DESCRIPTORS or self.failure is ADDRESSES_LOST

    def resume(self) -> None:
        """Let libcurl deliver again, which it does before this returns. Raises TransferError."""
        self.paused = False
        try:
            self.curl.pause(pycurl.PAUSE_CONT)
        except pycurl.error as error:
            raise (self.failure or self._cause(*error.args)).as_error() from None
        # Now, or all the hops that were resumed would be served in one call, however long it took.
        self._shared.multi.do_what_is_due()

    def _send_on(self) -> None:
        # If this fails, libcurl ends the hop with the error.
        with suppress(pycurl.error):
            self.curl.pause(pycurl.PAUSE_RECV if self.paused else pycurl.PAUSE_CONT)
        self._shared.multi.touch()

    # libcurl's other callbacks

    def _before_lookup(self, *_: object) -> int:
        self._shared.multi.note_new_descriptor()
        lookups = self.route.lookups
        if lookups and all(named.addresses for named in lookups) and self.route.is_http:
            # libcurl must not ask the system, which may know other names than dns_servers do.
            self.failure = ADDRESSES_LOST if self.may_repeat else _UNANSWERED
            return 1
        return 0

    def _open_socket(self, purpose: int, address: Any) -> SocketType | int:
        self._shared.multi.note_new_descriptor()
        self.connects = self._used_hard = True
        opened = self._shared.opener.open(address, self.route)
        if isinstance(opened, SocketType):
            self._obstacle = None
            return opened
        self._obstacle = opened
        return pycurl.SOCKET_BAD

    def _before_request(self, address: str, _local: str, port: int, _local_port: int) -> int:
        # A kept-alive connection may have been opened for a request with a looser guard. And a
        # client's proxy may be the config's too, whose connections were opened without any.
        route = self.route
        stricter = route.via or route.public_only
        if stricter and (refusal := self._shared.opener.refusal(route, address, port)):
            self.failure = refusal
            return pycurl.PREREQFUNC_ABORT
        if not self.route.handshake_done:
            self._shared.on_handshake(self.route)
        if self.request.repeatable:
            return pycurl.PREREQFUNC_OK
        # When a kept-alive connection dies without an answer, libcurl sends the request again,
        # although the server may have acted on it.
        if self._sent and not self._was_challenged():
            self.failure = _UNANSWERED
            return pycurl.PREREQFUNC_ABORT
        self._sent = True
        self.lines.clear()
        return pycurl.PREREQFUNC_OK

    def _was_challenged(self) -> bool:
        return any(heads.status(line) in (401, 407) for line in self.lines)

    def _overhear(self, kind: int, text: bytes) -> None:
        if kind == pycurl.INFOTYPE_TEXT and b"Request CERT" in text:
            self._asked_for_certificate = True
        # A refused HTTP/2 stream is safe to send again, and only libcurl's log tells of one.
        if kind == pycurl.INFOTYPE_TEXT and (b"refused by" in text or b"REFUSED_STREAM" in text):
            self._sent = False
