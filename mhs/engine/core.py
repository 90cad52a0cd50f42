"""The engine: takes transfers from the queue to libcurl and back, hop by hop.

    submit -> queue -> _start -> libcurl -> _hop_ended -> finish
                ^                               |
                +------- redirect, retry -------+

A page that simply arrives takes `submit`, `_start`, `_collect` and `finish` alone, and every line
in those shows in the benchmarks. Other cases branch off early.
"""

import contextlib
import resource
import socket
from collections.abc import Callable
from functools import partial
from time import monotonic

import pycurl

from mhs.config import Config
from mhs.engine import codes, urls
from mhs.engine.broker import Broker, Member, Message
from mhs.engine.flow import Flow
from mhs.engine.guard import Guard
from mhs.engine.handle import MOST_HEADER_LINES, SAMPLE_EVERY, Handle, lacks_descriptors
from mhs.engine.multi import Multi
from mhs.engine.options import common_options
from mhs.engine.plan import REDIRECTS, is_passing, redirected, retry_delay, with_credentials
from mhs.engine.queue import FairQueue, Lane
from mhs.engine.routes import Route
from mhs.engine.stats import Stats
from mhs.engine.store import Store
from mhs.engine.transfer import Transfer
from mhs.engine.watchdog import Watchdog
from mhs.errors import FAILURES, TransferError
from mhs.loop import Loop
from mhs.result import Headers, Result
from mhs.text import one_line

_MOST_TRANSFERS = 20_000
_POOLED = 1024
_SHORTAGE_DELAY = 0.1
_ABORTED = pycurl.E_ABORTED_BY_CALLBACK
_STATUSES = {b"HTTP/1.1 200": 200, b"HTTP/2 200 \r": 200}  # quicker than asking libcurl
_URL = pycurl.URL
_CONNECT_TIME = pycurl.PRETRANSFER_TIME_T
_FIRST_BYTE_TIME = pycurl.STARTTRANSFER_TIME_T


def raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return 65536
    # macOS refuses what its hard limit seems to allow, so there are smaller tries.
    for wanted in (65536, 24576, 10240):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if wanted > soft:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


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
        self.stats = Stats()
        self.flow = Flow(self)
        self.watchdog = Watchdog(self)
        self.multi = Multi(loop, self.capacity, self._collect, self.flow.attend)
        to_broker = to_broker or self._own_broker()
        self.queue = FairQueue(loop, config, self.capacity, to_broker, self._start)
        self.pages = 0  # queued, running, or held for a client
        self.weight = 0  # bytes that clients' requests take
        self.away = 0.0  # seconds for which an embedded engine's owner didn't run the loop
        self.opening: socket.socket | None = None
        self.active: dict[pycurl.Curl, Handle] = {}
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
                handle.set_shape(transfer.shape)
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
                assert handle.route
                if not handle.failure:
                    name = codes.name_of(code, message, bool(handle.route.proxy))
                    handle.failure = (name, one_line(message or pycurl.easy_strerror(code)))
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
        facts = (0, attempts, 0, queued, 0, 0, total, transfer.target.encode())
        return Result(transfer.url, 0, error, message, b"", b"", facts)

    def _hop_ended(self, handle: Handle, code: int) -> None:
        transfer, curl = handle.transfer, handle.curl
        head = handle.header_block()
        route = handle.route
        assert route
        status = _STATUSES.get(head[:12]) or (curl.getinfo(pycurl.RESPONSE_CODE) if head else 0)
        if route.multiplexed is not False and head:
            route.multiplexed = head[5] != 49  # the 1 of HTTP/1
        if len(head) > self._max_header or len(handle.lines) == MOST_HEADER_LINES:
            handle.failure = ("too_large", f"the headers exceed max_header ({self._max_header})")
            head = b""
        if not handle.reusable and transfer.shape.cookies:
            transfer.channel._cookies().trim(curl, head)
        error, message = None, ""
        if handle.failure or status > 299:
            if self._goes_on(transfer, handle, code, status, head):
                return
            if handle.failure:
                error, message = handle.failure
                transfer.code = code if error in codes.EXACT and code != _ABORTED else 0
                handle.chunks.clear()
            elif status > 399:
                error, message = "http_status", f"HTTP status {status}"
        submitted, size = transfer.submitted, handle.size
        facts = (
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
        self.stats.bytes += size
        self._release(transfer, handle)
        self.finish(transfer, Result(transfer.url, status, error, message, head, body, facts))

    def _goes_on(
        self, transfer: Transfer, handle: Handle, code: int, status: int, head: bytes
    ) -> bool:
        """After a hop that was no plain success, arrange the next one if there is to be one."""
        route, plan, settings = handle.route, transfer.plan, self.config.engine
        assert route
        error = handle.failure[0] if handle.failure else "http_status"
        if code and not head and self._is_our_fault(handle, error):
            self._release(transfer, handle)
            self._after(transfer, _SHORTAGE_DELAY, self._requeue, route.origin)
            return True
        if error == "dns" and code:
            route.cleared = False
            route.lookup_failure = (monotonic(), handle.failure[1] if handle.failure else "")
        if not handle.failure and status in REDIRECTS and plan.follow:
            try:
                return self._redirect(transfer, handle, route, status, head)
            except TransferError as refusal:
                handle.failure = (refusal.name, str(refusal))
                return False
        pause = 0.0
        if status in (429, 503):
            pause = min(handle.curl.getinfo(pycurl.RETRY_AFTER), settings.max_retry_after)
            if pause > 0:
                self.queue.hosts.pause(route.origin.host, pause)
        if transfer.attempts > plan.retries or not is_passing(error, status):
            return False
        delay = max(pause, retry_delay(settings.retry_delay, transfer.attempts))
        if plan.deadline and monotonic() + delay >= transfer.submitted + plan.deadline:
            return False
        self._release(transfer, handle)
        transfer.body = transfer.detour = None
        self._after(transfer, delay, self._retry)
        return True

    def _is_our_fault(self, handle: Handle, error: str) -> bool:
        """Whether a hop failed before sending anything, for a reason that lies on this side."""
        if error == "starved":
            return True
        if error == "timeout":  # libcurl's only clock is the one for connecting
            return self.away - handle.away > self.config.engine.connect_timeout / 2
        return error in ("dns", "connect", "certificate", "internal") and lacks_descriptors()

    def _redirect(
        self, transfer: Transfer, handle: Handle, route: Route, status: int, head: bytes
    ) -> bool:
        location = Headers(head).get_all("location")
        if not (location and location[0]):
            return False
        hops, spent = transfer.detour or (0, 0.0)
        most = self.config.engine.max_redirects
        if hops >= most:
            raise TransferError("too_many_redirects", f"more than {most} redirects")
        try:
            target, origin, credentials = urls.parse_fully(location[0], transfer.target)
        except TransferError as error:
            raise TransferError(error.name, f"bad redirect: {error}") from None
        shape = redirected(transfer.shape, status, route.origin, origin)
        transfer.detour = (hops + 1, spent + self.watchdog.spent(handle))
        self._release(transfer, handle)
        transfer.target = target
        transfer.shape = shape._replace(auth=credentials) if credentials else shape
        self._requeue(transfer, origin)
        return True

    def _after(
        self, transfer: Transfer, delay: float, step: Callable[..., None], *args: object
    ) -> None:
        self.watchdog.disarm(transfer)
        transfer.timer = self.loop.call_later(delay, step, transfer, *args)

    def _requeue(self, transfer: Transfer, origin: urls.Origin) -> None:
        transfer.queued_at = monotonic()
        self.queue.add(transfer, transfer.channel._share, origin, first=True)
        self.watchdog.arm(transfer)

    def _retry(self, transfer: Transfer) -> None:
        self.stats.retries += 1
        transfer.attempts += 1
        transfer.queued_at = monotonic()
        self.submit(transfer)

    def _release(self, transfer: Transfer, handle: Handle) -> None:
        """Take a hop away from libcurl, and its slot away from the transfer."""
        curl, lane = handle.curl, transfer.lane
        assert lane
        del self.active[curl], handle.transfer
        self.multi.remove(curl)
        transfer.handle = transfer.lane = None
        if lane.route.scout is handle:
            lane.route.scout = None
        self.queue.release(lane)
        handle.chunks.clear()
        handle.lines.clear()
        handle.size = 0
        if handle.connects or handle.failure or handle.flagged or handle.samples or handle.moved:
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
            self.stats.cancelled += 1

    def close(self) -> None:
        self.multi.close()
        for handle in (*self.active.values(), *self._pool):
            handle.curl.close()
        self.active.clear()
        self._pool.clear()
        self.close_opening()
        self.store.close()
