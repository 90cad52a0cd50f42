"""One client's door to the engine: its transfers, its turn in the queue, its cookies."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from mhs.cookies import Cookie, CookieJar
from mhs.engine.account import ClientAccount
from mhs.engine.body.store import Body
from mhs.engine.curl.opener import blocked
from mhs.engine.engine import Engine
from mhs.engine.named_client import ChannelUser, NamedClient
from mhs.engine.plan import Plan, make_plan, with_streamed_body
from mhs.engine.queue_records import ClientQueue
from mhs.engine.race import Race, cancel_in_steps
from mhs.engine.reports import ReportedTransfer, TunnelFacts
from mhs.engine.routes import Route
from mhs.engine.rules.host_lists import rule_for_client
from mhs.engine.sizes import options_overhead
from mhs.engine.transfer import ClientState, Transfer
from mhs.engine.waiting import REPORT_EVERY, find_backlogs
from mhs.errors import FAILURES, Cause, TransferError
from mhs.http import urls
from mhs.http.hops import HopFailure, OnTrace
from mhs.http.streamed_body import StreamedBody
from mhs.net.backlog import Steps
from mhs.net.loop import Timer
from mhs.request import NO_OPTIONS, Options, Request, with_defaults
from mhs.result import Backlogged, Progress, Result, failed
from mhs.sink import Sink
from mhs.text import client_name

Job = Transfer | Race
# Called once with the tag, the result, and the body if the engine has held it.
OnDone = Callable[[Any, Result, Body | None], None]
OnProgress = Callable[[Any, Progress], None]

_PROGRESS_EVERY = 0.25
_WITH_COOKIES = Options(cookies=True)
_POST = Options(method="POST")
_LARGEST_KEPT_PLAN = 32 * 1024


class Stream(Protocol):
    """Like a Sink, but one serves many transfers, and tells them apart by their tags."""

    def begin(self, tag: Any, head: Result) -> None: ...

    def chunk(self, tag: Any, data: bytes) -> None: ...


class _StreamSink:
    __slots__ = ("_client", "_stream", "_tag")

    def __init__(self, stream: Stream, tag: Any, client: ClientState) -> None:
        self._stream = stream
        self._tag = tag
        self._client = client

    def begin(self, head: Result) -> None:
        if not self._client.closed:
            self._stream.begin(self._tag, head)

    def write(self, data: bytes) -> None:
        if not self._client.closed:
            self._stream.chunk(self._tag, data)


class Channel:
    def __init__(self, engine: Engine, on_error: Callable[[Exception], None]) -> None:
        """`on_error` is told when one of this client's callbacks raises."""
        self._engine = engine
        self._account = ClientAccount(engine.account)
        engine.note_clients()
        self._client = ClientState(engine, self._account, on_error)
        self._max_line = engine.config.limits.max_line
        self._ticker: Timer | None = None
        self._on_backlogs: Callable[[list[Backlogged]], None] | None = None
        self._options = NO_OPTIONS
        self._jar = CookieJar()
        self._cookie_default = NO_OPTIONS
        self._user = ChannelUser(engine.config)
        self._on_cookie: Callable[[Cookie], None] | None = None
        self._on_trace: OnTrace | None = None
        self._plan = self._make_plan(NO_OPTIONS)

    def fetch(
        self,
        request: str | Request,
        on_done: OnDone,
        tag: Any = None,
        options: Options = NO_OPTIONS,
        stream: Stream | None = None,
        sink: Sink | None = None,
        upload: StreamedBody | None = None,
    ) -> Transfer:
        """Start a transfer. `on_done` is called later, even for a request that fails at once."""
        size = 0
        if not isinstance(request, str):
            size = options_overhead(request)
            options = with_defaults(request, options)
            request = request.url
        engine, client = self._engine, self._client
        if stream is not None:
            sink = _StreamSink(stream, tag, client)
        transfer = Transfer(client, request, on_done, tag, sink)
        if client.closed:
            return transfer
        client.transfers.add(transfer)
        url_size = len(request)
        size += url_size
        try:
            if upload is not None:
                plan = self._plan_upload(transfer, options, upload)
            else:
                plan = self._plan if options is self._options else self._plan_for(options)
            transfer.plan = plan
            if url_size > self._max_line:
                message = f"the URL exceeds max_line ({self._max_line})"
                raise TransferError("too_large", message, Cause.REQUEST)
            size += plan.request_bytes
            if named := self._user.client:
                transfer.plan = named.charge(plan)
            engine.submit(transfer)
        except TransferError as error:
            transfer.result = failed(request, error.name, str(error), error.cause)
            transfer.code = FAILURES[error.name].code
            engine.loop.call_soon(partial(engine.finish, transfer, transfer.result))
        transfer.request_bytes = size
        self._account.add(1, size)
        return transfer

    def upload(self, length: int | None, on_room: Callable[[], None]) -> StreamedBody:
        """A request body to give to `fetch`, and to write piece by piece whenever it has room."""
        client = self._client

        def tell_of_room() -> None:
            try:
                if not client.closed:
                    on_room()
            except Exception as error:
                client.on_error(error)

        return StreamedBody(length, tell_of_room, self._account, self._engine.loop.call_soon)

    def _plan_upload(self, transfer: Transfer, options: Options, body: StreamedBody) -> Plan:
        def break_off(message: str) -> None:
            self._engine.abort(transfer, HopFailure("upload", message))

        if not body.attach(break_off):
            raise TransferError("bad_request", "a streamed body can be sent only once")
        transfer.upload = body
        return with_streamed_body(self._make_plan(with_defaults(options, _POST)), body)

    def _make_plan(self, options: Options) -> Plan:
        engine, options = self._engine, with_defaults(options, self._cookie_default)
        user = self._user
        plan = make_plan(
            user.tightened(options),
            engine.config,
            engine.rule_book,
            self._jar,
            self._on_trace,
            client_hosts=user.hosts,
            client_rules=user.rules,
        )
        if plan.request.jar:
            self._jar.on_stored = self._cookies_stored
        return plan

    def _plan_for(self, options: Options) -> Plan:
        if options.given == self._options.given:  # as with each `get` of the line protocol
            return self._plan
        plan = self._make_plan(options)
        # The next request may share it. But a large one would stay uncounted with an idle client.
        if plan.request_bytes <= _LARGEST_KEPT_PLAN:
            self._options, self._plan = options, plan
        return plan

    def first(
        self,
        requests: Sequence[str | Request],
        on_done: OnDone,
        tag: Any = None,
        options: Options = NO_OPTIONS,
        hedge: float | None = None,
    ) -> Race:
        """Race mirrors. `on_done` gets the first success, or the last failure."""
        return Race(self._engine, self._client, self.fetch, requests, on_done, tag, options, hedge)

    def refusal(self, url: str) -> Result | None:
        """Why this client may not reach the URL's origin, as far as that shows without a lookup."""
        engine = self._engine
        try:
            origin = urls.origin_of(url)
        except TransferError as error:
            return failed(url, error.name, str(error))
        failure = engine.rule_book.host_lists.refusal(origin.host)
        if hosts := self._user.hosts:
            failure = failure or rule_for_client(hosts).refusal(origin.host)
        address = Route(origin, "").fixed_address
        if address and (
            reason := engine.guard.refusal(address, origin.port, self._user.public_only)
        ):
            failure = failure or blocked(reason)
        return failed(url, failure.name, failure.message) if failure else None

    def report(self, method: str, result: Result, tunnel: TunnelFacts | None = None) -> None:
        """Log a request that was no transfer, such as one that the frontend has refused."""
        if on_result := self._engine.on_result:
            on_result(
                ReportedTransfer(self._client, self._plan, method, result.url, tunnel), result
            )

    def watch(self, job: Job, on_progress: OnProgress) -> None:
        """Call `on_progress(tag, progress)` four times a second until the job ends."""
        self._client.watched[job] = on_progress
        if not self._ticker:
            self._ticker = self._engine.loop.call_later(_PROGRESS_EVERY, self._tick)

    def _tick(self) -> None:
        self._engine.backlog.run(self._report_progress())

    def _report_progress(self) -> Steps:
        client = self._client
        try:
            for job in list(client.watched):
                if job in client.watched and not client.queue.paused:
                    client.watched[job](job.tag, job.progress())
                    yield
        except Exception as error:
            client.on_error(error)
        self._ticker = None
        if client.watched:
            self._ticker = self._engine.loop.call_later(_PROGRESS_EVERY, self._tick)

    def watch_backlogs(self, on_backlogs: Callable[[list[Backlogged]], None]) -> None:
        """Tell it four times a second at which hosts this client's transfers have to wait."""
        if not self._on_backlogs:
            self._plan_backlog_report()
        self._on_backlogs = on_backlogs

    def _plan_backlog_report(self) -> None:
        engine = self._engine
        engine.loop.call_later(REPORT_EVERY, engine.backlog.run, self._report_backlogs())

    def _report_backlogs(self) -> Steps:
        client = self._client
        if client.transfers and not client.queue.paused:
            backlogs = yield from find_backlogs(client)
            try:
                if self._on_backlogs and not client.closed:
                    self._on_backlogs(backlogs)
            except Exception as error:
                client.on_error(error)
        if not client.closed:
            self._plan_backlog_report()

    @property
    def full(self) -> bool:
        """Whether this client has all the pages that the limits allow. Start no more if so."""
        return self._account.full

    def limit_per_origin(self, count: int) -> None:
        """Run at most `count` of this client's transfers at once for each origin. 0: any number."""
        self._client.queue.per_origin = count

    def limit_transfers(self, count: int) -> None:
        """Run at most `count` of this client's transfers at once, in all. 0: any number."""
        self._engine.queue.limit_client(self._client.queue, count)

    def set_name(self, name: str) -> None:
        """What this client is called from now on, unless its token decides that."""
        if not self._user.client:
            self._user.claimed_name = client_name(name)
            self._user.label(self._client.queue)

    def trace(self, on_trace: OnTrace) -> None:
        """Pass on each head that later transfers send or receive, as text without secrets."""
        self._on_trace = on_trace
        self._plan = self._make_plan(self._options)

    def forget_cookies(self) -> None:
        """Give later transfers an empty cookie jar."""
        self._jar.on_stored = None
        self._jar = CookieJar()
        self._account.fit_cookies(0)
        if self._plan.request.jar:
            self._plan = self._make_plan(self._options)

    def set_cookies(self, cookies: Iterable[Cookie], switch_on: bool = False) -> None:
        """Put checked cookies into the jar.

        `switch_on` makes `cookies` true by default, and these outlast those that responses set.
        """
        for cookie in cookies:
            self._jar.add(cookie, given=switch_on)
        self._count_cookies()
        if switch_on and self._cookie_default is not _WITH_COOKIES:
            self._cookie_default = _WITH_COOKIES
            self._plan = self._make_plan(self._options)

    def watch_cookies(self, on_cookie: Callable[[Cookie], None] | None) -> None:
        """Call `on_cookie` for each cookie that a response puts into the jar."""
        self._on_cookie = on_cookie

    def _cookies_stored(self, cookies: list[Cookie]) -> None:
        self._count_cookies()
        if self._on_cookie and not self._client.closed:
            try:
                for cookie in cookies:
                    self._on_cookie(cookie)
            except Exception as error:  # later, since the engine is in the middle of a hop
                self._engine.loop.call_soon(partial(self._client.on_error, error))

    def _count_cookies(self) -> None:
        self._jar.shrink_to(self._account.fit_cookies(self._jar.size))
        self._account.fit_cookies(self._jar.size)

    def hold(self, pages: int, size: int) -> None:
        """Count finished pages that are kept for the client, or with negatives, let them go."""
        self._account.add(pages, size)

    def reserve(self, size: int) -> bool:
        """Declare that `size` bytes of unfinished input are buffered. False: there is no room."""
        return self._account.set_input(size)

    def tidy(self, steps: Steps) -> None:
        """Spread the freeing of many pages over turns. It goes on after the client has left."""
        self._engine.backlog.run(steps)


class OwnedChannel(Channel):
    """A channel as the server sees it. A frontend gets to use only what Channel has."""

    @property
    def user(self) -> ChannelUser:
        return self._user

    def set_user(self, client: NamedClient | None, is_forwarded: bool) -> None:
        """Later transfers are this client's."""
        user = self._user
        if (client, is_forwarded) != (user.client, user.is_forwarded):
            user.client, user.is_forwarded = client, is_forwarded
            self.apply_user()

    def apply_user(self) -> None:
        """Hold later transfers to the user's present settings, whatever their options say."""
        self._options, self._plan = NO_OPTIONS, self._make_plan(NO_OPTIONS)
        self._user.label(self._client.queue)

    @property
    def queue(self) -> ClientQueue:
        return self._client.queue

    @property
    def pages(self) -> int:
        """Those that are queued, running or held."""
        return self._account.pages

    @property
    def has_transfers(self) -> bool:
        return bool(self._client.transfers)

    @property
    def has_pages(self) -> bool:
        """Whether any is queued, running or held."""
        return self._account.pages > 0

    def set_paused(self, paused: bool) -> None:
        """While the client doesn't read, nothing of its own starts, and its streams stop."""
        self._engine.set_client_paused(self._client, paused)

    def close(self) -> None:
        """No callback is called after this, though cancelling many transfers takes some turns."""
        client = self._client
        if client.closed:
            return
        client.closed = True
        if client.transfers:
            example = next(iter(client.transfers)).url
            stats = self._engine.stats
            stats.note_client_left(client.queue.identity, len(client.transfers), example)
        client.watched.clear()
        for transfer in client.transfers:
            transfer.on_done = _ignore
        self.set_paused(True)
        self.tidy(self._cancel_all())

    def _cancel_all(self) -> Steps:
        yield from cancel_in_steps(list(self._client.transfers))
        self.forget_cookies()
        self._jar.on_stored = self._on_cookie = None  # which would be cycles
        self._account.close()
        self._engine.note_clients()


def _ignore(tag: Any, result: Result, body: Body | None) -> None:
    pass
