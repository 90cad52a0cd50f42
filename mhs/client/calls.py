"""What fronts and back ends share: a call, and a set of calls."""

import socket
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from mhs.body_source import BodySource
from mhs.client.upload import LARGEST_HELD_BODY, BodyFeed
from mhs.cookies import Cookie
from mhs.errors import Error, RequestError
from mhs.net.loop import Loop, Timer
from mhs.request import Options, Request, check_race, may_repeat, with_defaults
from mhs.result import Backlogged, Progress, Result, failed
from mhs.sink import Sink

OnProgress = Callable[[Progress], object]
OnBacklogs = Callable[[list[Backlogged]], None]


class EndCall(Exception):
    """A sink or a progress callback raises this to end its own call, as `cancelled`."""


class Mirrors(NamedTuple):
    """What a call races."""

    requests: list[str | Request]
    hedge: float | None


class Backend(Protocol):
    loop: Loop

    def submit(self, call: "Call") -> None: ...

    def cancel(self, call: "Call") -> None: ...

    def grant(self, call: "Call", count: int) -> None:
        """Let a call that has a `window` receive that many more bytes."""

    def set_cookies(self, cookies: list[Cookie]) -> None:
        """Put them into the session's jar, and make using it the default."""

    def limit_transfers(self, count: int) -> None:
        """Run at most `count` of this client's transfers at once, in each engine that it uses."""

    def watch_backlogs(self, on_backlogs: OnBacklogs) -> None:
        """Tell it four times a second at which hosts the calls have to wait."""

    def share_limits(self, sock: socket.socket) -> None:
        """Keep the host limits also for the back end that has the other end of `sock`."""

    def join_limits(self, sock: socket.socket) -> None:
        """The other end of `share_limits`. Call it before any request."""

    def note_suspension(self, seconds: float) -> None:
        """The loop wasn't run for this long, which is no transfer's fault."""

    def close(self) -> None: ...


class Call:
    """One request, or one race, from submission to its one result."""

    __slots__ = (
        "calls",
        "instance_port",
        "job",
        "losses",
        "on_progress",
        "options",
        "parts",
        "race",
        "request_id",
        "restarted",
        "result",
        "sink",
        "submitted_at",
        "tag",
        "timer",
        "upload",
        "url",
    )

    window = 0  # if set, the back end pauses the body after so many bytes, until it grants more
    result: Result
    # Set by the embedded back end:
    job: Any  # the engine's Job
    # Set by the back end that is a server:
    instance_port: int  # of the instance that has the call; 0 while none has
    request_id: int  # on the connection to that instance
    losses: int  # how many instances were lost with it
    submitted_at: float  # only if it has a deadline

    def __init__(
        self,
        calls: "Calls",
        url: str,
        options: Options,
        tag: Any,
        sink: Sink | None,
        on_progress: OnProgress | None,
    ) -> None:
        self.calls = calls
        self.url = url
        self.options = options
        self.tag = tag
        self.sink = sink
        self.on_progress = on_progress
        self.race: Mirrors | None = None
        self.parts: list[bytes] | None = None  # a list once the body comes in chunks
        self.upload: BodyFeed | None = None  # if its request body is streamed
        self.restarted = False
        self.timer: Timer | None = None

    def _each_options(self) -> list[Options]:
        if not self.race:
            return [self.options]
        return [split(mirror, self.options)[1] for mirror in self.race.requests]

    @property
    def repeatable(self) -> bool:
        if self.upload and self.upload.source.is_spent:
            return False
        return all(map(may_repeat, self._each_options()))

    @property
    def why_not_repeatable(self) -> str:
        if self.upload and self.upload.source.is_spent:
            return "a streamed body is sent only once"
        return "the request may have been sent, and is not safe to repeat"

    @property
    def deadline(self) -> float:
        """By when the result is due. 0: never."""
        if not self.race:
            return self.options.deadline or 0
        deadlines = [options.deadline or 0 for options in self._each_options()]
        return max(deadlines) if all(deadlines) else 0

    def begin(self, head: Result) -> None:
        self.parts = []
        if self.sink:
            self._tell_sink(self.sink.begin, head)

    def start_over(self) -> None:
        """Forget the chunks so far. The next `begin` or whole body replaces them."""
        self.restarted = self.restarted or self.parts is not None
        self.parts = None

    def write(self, data: bytes) -> None:
        if self.sink:
            self._tell_sink(self.sink.write, data)
        elif self.parts is not None:
            self.parts.append(data)

    def progress(self, progress: Progress) -> None:
        if self.on_progress and self in self.calls.pending:
            try:
                self.on_progress(progress)
            except Exception as error:
                self._callback_raised(error)

    def _tell_sink(self, method: Callable[[Any], None], value: object) -> None:
        if self in self.calls.pending:
            try:
                method(value)
            except OSError as error:
                self.fail("storage", f"can't write the body: {error.strerror or error}")
            except Exception as error:
                self._callback_raised(error)

    def _callback_raised(self, error: Exception) -> None:
        if isinstance(error, EndCall):
            self.fail("cancelled", "a callback ended the call")
        elif self.calls.reraises:
            self.calls.raised = error
            self.fail("cancelled", "a callback raised an exception")
        else:
            self.fail("internal", f"{type(error).__name__}: {error}")

    def fail(self, error: str, message: str) -> None:
        self.calls.backend.cancel(self)
        self.finish(failed(self.url, error, message))

    def finish(self, result: Result) -> None:
        if self.restarted and self.parts is None and result.error in (None, "http_status"):
            self.begin(result)  # a sink still has the beginning of the lost body
        if self.upload:
            self.upload.stop()
        if self.parts is not None:
            self._join(result, self.parts)
        if self.race:
            mirror = self.race.requests[result.mirror]
            result.url, self.tag = split(mirror, self.options)[0], getattr(mirror, "tag", None)
        if self.tag is not None:
            result.tag = self.tag
        calls = self.calls
        if self in calls.pending:
            self.result = result
            # In this order, another thread may count the call twice, but never misses it.
            calls.done.append(self)
            calls.pending.remove(self)
            if calls.on_news:
                calls.on_news()

    def _join(self, result: Result, parts: list[bytes]) -> None:
        self.parts = None
        tail, result.body = result.body, b""
        if result.error in (None, "http_status"):
            if not self.sink:
                result.body = b"".join((*parts, tail))
            elif tail:
                self._tell_sink(self.sink.write, tail)


class Calls:
    """The calls of one `fetch`, `first` or `fetch_all`. Its length counts those not yet taken."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.pending: set[Call] = set()
        self.done: list[Call] = []
        self.feeds: dict[BodyFeed, None] = {}  # of the request bodies that are being streamed
        self.reraises = True  # or else a callback's exception only fails its own call
        self.raised: Exception | None = None
        self.on_news: Callable[[], object] | None = None  # of a result, or from `notify`
        self.waits_when_empty = False  # whether a wait lasts although nothing is pending
        self._notified = False

    def __len__(self) -> int:
        return len(self.pending) + len(self.done)

    @property
    def has_news(self) -> bool:
        """Whether there is no reason to wait."""
        return bool(self.done or self._notified or not (self.pending or self.waits_when_empty))

    def notify(self) -> None:
        """Wake whoever waits, although no call has finished."""
        self._notified = True
        if self.on_news:
            self.on_news()

    def start(self, call: Call) -> None:
        body = None if call.race else call.options.body
        if isinstance(body, bytes) and len(body) > LARGEST_HELD_BODY:
            body = BodySource(body)
        if isinstance(body, BodySource):
            self._start_upload(call, body)
        else:
            self.backend.submit(call)
            self.pending.add(call)

    def _start_upload(self, call: Call, source: BodySource) -> None:
        if source.in_use or source.is_spent:
            self.pending.add(call)
            call.finish(failed(call.url, "upload", "a streamed body serves only one request"))
            return
        call.options = replace(call.options, body=None, method=call.options.effective_method)
        feed = call.upload = BodyFeed(source, call.fail)
        try:
            self.backend.submit(call)
        except Error:
            feed.stop()
            raise
        self.pending.add(call)
        self._start_feeding(feed)

    def _start_feeding(self, feed: BodyFeed) -> None:
        """Whoever waits for these calls reads it, when there is room."""

        def note_change() -> None:
            if feed.is_over:
                del self.feeds[feed]
            self.notify()

        self.feeds[feed], feed.on_change = None, note_change
        if feed.source.is_awaitable and not isinstance(feed.source.content, Iterable):
            feed.pass_on(RequestError("an asynchronous body needs a client of mhs.aio"))

    def add(
        self,
        request: str | Request,
        options: Options,
        tag: Any = None,
        sink: Sink | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        if not isinstance(request, str):
            tag = getattr(request, "tag", None) if tag is None else tag
            request, options = split(request, options)
        call = Call(self, request, options, tag, sink, on_progress)
        if options.body is not None:
            self.start(call)
            return
        self.backend.submit(call)
        self.pending.add(call)

    def add_race(
        self,
        mirrors: list[str | Request],
        hedge: float | None,
        options: Options,
        sink: Sink | None = None,
    ) -> None:
        check_race(mirrors, hedge)
        each = [split(mirror, options) for mirror in mirrors]
        if any(isinstance(own.body, BodySource) for own in (options, *(pair[1] for pair in each))):
            raise RequestError("a streamed body is sent only once, so mirrors can't race with it")
        call = Call(self, each[0][0], options, None, sink, None)
        call.race = Mirrors(mirrors, hedge)
        self.start(call)

    def take(self) -> list[Call]:
        if self.raised:
            raised, self.raised = self.raised, None
            raise raised
        self._notified = False
        done = self.done[:]
        del self.done[: len(done)]  # another thread may have appended since
        return done

    def drop(self, is_unwanted: Callable[[Call], bool]) -> None:
        """Cancel these pending calls. They get no result."""
        for call in list(filter(is_unwanted, self.pending)):
            self.pending.remove(call)
            self._cancel(call)

    def _cancel(self, call: Call) -> None:
        self.backend.cancel(call)
        if call.upload:
            call.upload.stop()

    def interrupt(self) -> None:
        """The back end is gone, and what is pending with it."""
        for call in list(self.pending):
            call.finish(failed(call.url, "cancelled", "the client was interrupted"))

    def close(self) -> None:
        while self.pending:
            self._cancel(self.pending.pop())
        self.done.clear()
        self.notify()


def split(request: object, options: Options) -> tuple[str, Options]:
    if isinstance(request, str):
        return request, options
    if isinstance(request, Request):
        return request.url, with_defaults(request, options)
    raise RequestError(f"expected a URL or a Request, not {type(request).__name__}")


def many(requests: Any) -> Any:
    """`requests`, if it isn't a single one, which would be taken for a list of characters."""
    if isinstance(requests, str | bytes) or not isinstance(requests, Iterable | AsyncIterable):
        raise RequestError("expected several URLs; put a single one in a list")
    return requests


def closed_error() -> Error:
    return Error("the client is closed")
