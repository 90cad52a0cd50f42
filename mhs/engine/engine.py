"""The engine: takes transfers from the queue to libcurl and back, hop by hop.

    submit -> queue -> _start -> libcurl -> _hop_ended -> finish
                ^                               |
                +---- sequel: redirect, retry --+

A page that simply arrives takes `submit`, `_start`, `_collect` and `finish` alone, and every line
in those shows in the benchmarks. Other cases branch off early.
"""

import socket
from functools import partial
from time import monotonic

import pycurl

from mhs import heads, urls
from mhs.config import Config
from mhs.engine.body.pump import Flow
from mhs.engine.body.store import Store
from mhs.engine.curl import codes
from mhs.engine.curl.handle import MOST_HEADER_LINES, SAMPLE_EVERY, Handle
from mhs.engine.curl.multi import Multi
from mhs.engine.curl.options import common_options
from mhs.engine.guard import Guard
from mhs.engine.plan import with_credentials
from mhs.engine.queue import FairQueue, Lane
from mhs.engine.routes import Route
from mhs.engine.sequel import Sequel
from mhs.engine.stats import Stats
from mhs.engine.transfer import Transfer
from mhs.engine.watchdog import Watchdog
from mhs.errors import FAILURES, TransferError
from mhs.hops import with_verbatim_url
from mhs.limits.broker import Broker, Member, Message
from mhs.net.descriptors import raise_descriptor_limit
from mhs.net.loop import Loop
from mhs.result import Facts, Result

_MOST_TRANSFERS = 20_000
_POOLED = 1024
# Transfers to start, sockets to serve, and results to pass on, at a time. A longer run of the same
# work is cheaper. But with a client's whole window in one batch, a server and that client would
# take turns where they can overlap.
_BATCH_ALONE = 128
_BATCH_IN_A_SERVER = 34
_MOST_WITHOUT_RESERVE = 256  # whoever sets so few expects them all to run, also on one host
_ABORTED = pycurl.E_ABORTED_BY_CALLBACK
_STATUSES = {b"HTTP/1.1 200": 200, b"HTTP/2 200 \r": 200}  # quicker than parsing
_ENCODED = b"\ncontent-encoding:"
_URL = pycurl.URL
_CONNECT_TIME = pycurl.PRETRANSFER_TIME_T
_FIRST_BYTE_TIME = pycurl.STARTTRANSFER_TIME_T


class Engine:
    def __init__(self, loop: Loop, config: Config, to_broker: Member | None = None) -> None:
        """Without `to_broker`, host limits hold for this engine alone."""
        self.loop = loop
        self.config = config
        # A third of the descriptors stays free for clients, lookups and second tries at IPv4.
        fitting = max(1, (raise_descriptor_limit() - 24) * 2 // 3)
        self.capacity = min(config.engine.max_transfers or _MOST_TRANSFERS, fitting)
        self.common_options = common_options(config.engine)
        self.guard = Guard(config)
        self.store = Store(config)
        self.active: dict[pycurl.Curl, Handle] = {}
        self.stats = Stats(self.active.values())
        self.flow = Flow(self, self._hop_ended)
        self.watchdog = Watchdog(self)
        self._sequel = Sequel(self, self._release)
        batch = _BATCH_IN_A_SERVER if to_broker else _BATCH_ALONE
        selector = config.engine.selector
        self.multi = Multi(
            loop, selector, self.capacity, batch, self.active, self._collect, self.flow.attend
        )
        reserve = self.capacity // 16 if self.capacity > _MOST_WITHOUT_RESERVE else 0
        to_broker = to_broker or self._own_broker()
        self.queue = FairQueue(loop, config, self.capacity, reserve, batch, to_broker, self._start)
        self.pages = 0  # queued, running, or held for a client
        self.weight = 0  # bytes that clients' requests take
        self.away = 0.0  # seconds for which an embedded engine's owner didn't run the loop
        self.opening: socket.socket | None = None
        self._pool: list[Handle] = []
        self._max_header = config.limits.max_header

    def _own_broker(self) -> Member:
        broker = Broker(self.loop, self.config.host_limits)

        def member(message: Message) -> None:
            self.loop.call_soon(partial(self.queue.hosts.receive, message))

        broker.attach(member)
        return partial(broker.receive, member)

    def submit(self, transfer: Transfer) -> None:
        """Queue the first hop of an attempt. Raises TransferError for a URL that won't do."""
        transfer.target, origin, credentials = urls.parse(transfer.url)
        if credentials:
            transfer.plan = with_credentials(transfer.plan, credentials)
        plan = transfer.plan
        transfer.shape = shape = plan.shape
        if origin.scheme[0] == "f" and (shape.method not in ("GET", "HEAD") or shape.body):
            raise TransferError("bad_request", "FTP takes only GET and HEAD, without a body")
        if "%" in transfer.target:
            transfer.shape = with_verbatim_url(shape, transfer.target)
        self.queue.add(transfer, transfer.channel._share, origin)
        if plan.deadline:
            self.watchdog.arm(transfer)

    def _start(self, lane: Lane, count: int) -> None:
        route, pool, active, add = lane.route, self._pool, self.active, self.multi.add
        take, portion, away = lane.waiting.popitem, self.flow.portion, self.away
        now = monotonic()
        due = now + SAMPLE_EVERY
        self.multi.touch()
        for _ in range(count):
            transfer = take(False)[0]
            handle = transfer.handle = pool.pop() if pool else Handle(self)
            handle.transfer = transfer
            plan, curl = transfer.plan, handle.curl
            if handle.shape is not transfer.shape:
                handle.set_shape(transfer.shape, route)
            if handle.route is not route or handle.waits is not route.multiplexed:
                handle.set_route(route)
            handle.begun = now
            handle.due = due
            handle.away = away
            handle.mark = portion if portion < plan.max_body else plan.max_body
            if not transfer.started:
                transfer.started = now
            active[curl] = handle
            if (route.proxy or not route.cleared) and not self._may_go(transfer, handle, route):
                continue
            try:
                curl.setopt(_URL, transfer.target)
                add(curl)
            except pycurl.error as error:
                self._abort_soon(transfer, "internal", str(error))
            if plan.timeout or plan.stall_timeout:
                self.watchdog.arm(transfer)

    def _may_go(self, transfer: Transfer, handle: Handle, route: Route) -> bool:
        origin = route.origin
        if route.proxy:
            # The proxy resolves names. Only an address in the URL itself can be judged here.
            local = origin.host.rpartition(".")[2] == "localhost"
            address = "127.0.0.1" if local else origin.host
            refusal = (local or route.literal) and self.guard.refusal(address, origin.port)
            if refusal:
                self._abort_soon(transfer, "blocked", f"refused by the egress guard: {refusal}")
            return not refusal
        if route.lookup_failure and transfer.queued_at < route.lookup_failure[0]:
            self._abort_soon(transfer, "dns", route.lookup_failure[1])
            return False
        handle.scout(route)
        return True

    def close_opening(self) -> None:
        if self.opening:
            self.opening.close()
            self.opening = None

    def _collect(
        self, succeeded: list[pycurl.Curl], failed: list[tuple[pycurl.Curl, int, str]]
    ) -> None:
        active = self.active
        self.multi.keep_connections(len(active))
        # One result's callback may cancel a transfer further down these lists.
        for curl in succeeded:
            handle = active.get(curl)
            if handle:
                self._hop_ended(handle, 0)
        for curl, code, message in failed:
            handle = active.get(curl)
            if handle:
                handle.failure = handle.failure or handle.cause(code, message)
                self._hop_ended(handle, code)

    def abort(self, transfer: Transfer, error: str, message: str) -> None:
        """End the present attempt with a failure, wherever it stands."""
        if transfer.handle:
            transfer.handle.failure = (error, message)
            self._hop_ended(transfer.handle, 0)
            self.multi.touch()
        else:
            self._leave(transfer)
            self.finish(transfer, self._bare_result(transfer, error, message))

    def _abort_soon(self, transfer: Transfer, error: str, message: str) -> None:
        def abort() -> None:
            if transfer.handle:
                self.abort(transfer, error, message)

        self.loop.call_soon(abort)

    def _bare_result(self, transfer: Transfer, error: str, message: str) -> Result:
        now = monotonic()
        total = int((now - transfer.submitted) * 1e6)
        queued = int(((transfer.started or now) - transfer.submitted) * 1e6)
        attempts = transfer.attempts if transfer.started else 0
        facts = Facts(0, attempts, 0, queued, 0, 0, total, transfer.target.encode())
        return Result(transfer.url, 0, error, message, b"", b"", facts)

    def _hop_ended(self, handle: Handle, code: int) -> None:
        transfer, curl = handle.transfer, handle.curl
        head = handle.header_block()
        route = handle.route
        assert route
        status = _STATUSES.get(head[:12]) or heads.status(head)
        if not (status and handle.size):
            if not handle.failure and route.origin.scheme[0] == "h":
                handle.failure = heads.defect(head)
        elif head.lower().rfind(_ENCODED) > 0 and not self.flow.decode(handle, status, head):
            return
        if route.multiplexed is not False and head:
            route.multiplexed = head[5] != 49  # the 1 of HTTP/1
        if len(head) > self._max_header or len(handle.lines) == MOST_HEADER_LINES:
            bounds = f"max_header ({self._max_header}) or {MOST_HEADER_LINES} lines"
            handle.failure = ("too_large", f"the headers exceed {bounds}")
            head = b""
        if not handle.reusable and transfer.shape.cookies:
            transfer.channel._cookies().trim(curl, head)
        error, message = None, ""
        if handle.failure or status > 299:
            if self._sequel.arrange(handle, code, status, head):
                return
            if handle.failure:
                error, message = handle.failure
                transfer.code = code if error in codes.EXACT and code != _ABORTED else 0
                handle.chunks.clear()
            elif status > 399:
                error, message = "http_status", f"HTTP status {status}"
        submitted, size = transfer.submitted, handle.size
        facts = Facts(
            size,
            transfer.attempts,
            0,
            (transfer.started - submitted) * 1e6,
            curl.getinfo(_CONNECT_TIME) if handle.connects else 0,
            curl.getinfo(_FIRST_BYTE_TIME) if head or size else 0,
            (monotonic() - submitted) * 1e6,
            transfer.target.encode(),
        )
        body = b"" if transfer.plan.discard else b"".join(handle.chunks)
        self._release(transfer, handle)
        self.finish(transfer, Result(transfer.url, status, error, message, head, body, facts))

    def _release(self, transfer: Transfer, handle: Handle) -> None:
        """Take a hop away from libcurl, and its slot away from the transfer."""
        curl, lane = handle.curl, transfer.lane
        assert lane
        del self.active[curl], handle.transfer
        try:  # noqa: SIM105
            self.multi.remove(curl)
        except pycurl.error:
            pass  # it was refused before libcurl saw it
        transfer.handle = transfer.lane = None
        if lane.route.scout is handle:
            lane.route.scout = None
            self.multi.lookup_left |= self.queue.looked_up(lane.route)
        self.queue.release(lane)
        handle.chunks.clear()
        handle.lines.clear()
        self.stats.bytes += handle.size
        handle.size = 0
        if (
            handle.connects
            or handle.failure
            or handle.flagged
            or handle.samples
            or handle.moved
            or handle.ended
        ):
            handle.forget()
        if handle.reusable and len(self._pool) < _POOLED:
            self._pool.append(handle)
        else:
            curl.close()

    def _leave(self, transfer: Transfer) -> None:
        if transfer.handle:
            self._release(transfer, transfer.handle)
            self.multi.touch()
        elif transfer.lane:
            self.queue.withdraw(transfer, transfer.lane)

    def finish(self, transfer: Transfer, result: Result) -> None:
        channel = transfer.channel
        if not channel._remove(transfer):
            return
        try:
            if transfer.stream is None or transfer.streamed:
                self.flow.conclude(transfer, result)
            transfer.result = result
            if result.error:
                transfer.code = transfer.code or FAILURES[result.error].code
                self.stats.note_failure(result)
            else:
                self.stats.succeeded += 1
            body, transfer.body = transfer.body, None
            transfer.on_done(transfer.tag, result, body)
        except Exception as error:
            channel._on_error(error)

    def cancel(self, transfer: Transfer) -> None:
        if transfer.channel._remove(transfer):
            self._leave(transfer)
            transfer.body = None
            if transfer.result:  # it had failed at submission
                self.stats.note_failure(transfer.result)
            else:
                self.stats.cancelled += 1

    def close(self) -> None:
        self.multi.lookup_left |= bool(self.queue.lookups)
        for handle in (*self.active.values(), *self._pool):
            handle.curl.close()
        self.multi.close()
        self.active.clear()
        self._pool.clear()
        self.close_opening()
        self.store.close()
