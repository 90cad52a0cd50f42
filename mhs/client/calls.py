"""What fronts and back ends share: a call, a set of calls, and where a body goes."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import IO, Any, Protocol

from mhs.errors import Error, RequestError
from mhs.net.loop import Loop, Timer
from mhs.request import Options, Request, check_race, make_options, may_repeat, with_defaults
from mhs.result import Progress, Result, failed


class Sink:
    """Takes a large body as it arrives. A small one comes in its result instead."""

    wants_progress = False

    def begin(self, head: Result) -> None:
        """The body starts, or starts over."""

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def progress(self, progress: Progress) -> None:
        pass


class FileSink(Sink):
    """Writes to an open file. The body of an error page is left out."""

    def __init__(
        self, file: IO[bytes], on_progress: Callable[[Progress], object] | None = None
    ) -> None:
        self.wants_progress = on_progress is not None
        self.failure: OSError | None = None
        self._file = file
        self._on_progress = on_progress
        self._written = 0
        self._wanted = True

    def begin(self, head: Result) -> None:
        self._wanted = head.status < 400
        if self._written:
            self._file.seek(-self._written, 1)
            self._file.truncate()
            self._written = 0

    def write(self, data: bytes) -> None:
        rest = memoryview(data if self._wanted else b"")
        try:
            while rest:  # a raw file may take only a part
                count = self._file.write(rest)
                rest = rest[len(rest) if count is None else count :]
        except OSError as error:
            self.failure = error
            raise
        self._written += len(data) * self._wanted

    def progress(self, progress: Progress) -> None:
        if self._on_progress:
            self._on_progress(progress)


class Backend(Protocol):
    loop: Loop

    def submit(self, call: "Call") -> None: ...

    def cancel(self, call: "Call") -> None: ...

    def excuse(self, seconds: float) -> None:
        """The loop wasn't run for this long, which is no transfer's fault."""

    def close(self) -> None: ...


class Call:
    """One request, or one race, from submission to its one result."""

    __slots__ = (
        "calls",
        "job",
        "options",
        "parts",
        "race",
        "restarted",
        "result",
        "sink",
        "tag",
        "timer",
        "url",
    )

    result: Result
    job: Any  # the back end's own

    def __init__(
        self, calls: "Calls", url: str, options: Options, tag: Any, sink: Sink | None
    ) -> None:
        self.calls = calls
        self.url = url
        self.options = options
        self.tag = tag
        self.sink = sink
        self.race: tuple[list[str | Request], float | None] | None = None  # mirrors and hedge
        self.parts: list[bytes] | None = None  # a list once the body comes in chunks
        self.restarted = False
        self.timer: Timer | None = None

    def _each_options(self) -> list[Options]:
        return [split(m, self.options)[1] for m in self.race[0]] if self.race else [self.options]

    @property
    def repeatable(self) -> bool:
        return all(map(may_repeat, self._each_options()))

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

    def chunk(self, data: bytes) -> None:
        if self.sink:
            self._tell_sink(self.sink.write, data)
        elif self.parts is not None:
            self.parts.append(data)

    def progress(self, progress: Progress) -> None:
        if self.sink:
            self._tell_sink(self.sink.progress, progress)

    def _tell_sink(self, method: Callable[[Any], None], value: object) -> None:
        if self not in self.calls.pending:
            return
        try:
            method(value)
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(value, Progress):
                self.fail("storage", f"can't write the body: {error.strerror or error}")
                return
            self.calls.raised = error
            self.fail("cancelled", "a callback raised an exception")

    def fail(self, error: str, message: str) -> None:
        self.calls.backend.cancel(self)
        self.finish(failed(self.url, error, message))

    def finish(self, result: Result) -> None:
        if self.restarted and self.parts is None and result.error in (None, "http_status"):
            self.begin(result)  # a sink still has the beginning of the lost body
        if self.parts is not None:
            self._join(result, self.parts)
        if self.race:
            result.url = split(self.race[0][result.mirror], self.options)[0]
        calls = self.calls
        if self in calls.pending:
            calls.pending.remove(self)
            self.result = result
            calls.done.append(self)
            if calls.on_done:
                calls.on_done()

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
        self.raised: Exception | None = None
        self.on_done: Callable[[], object] | None = None

    def __len__(self) -> int:
        return len(self.pending) + len(self.done)

    def add(
        self, request: str | Request, options: Options, tag: Any = None, sink: Sink | None = None
    ) -> None:
        if not isinstance(request, str):
            request, options = split(request, options)
        call = Call(self, request, options, tag, sink)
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
        urls = [split(mirror, options)[0] for mirror in mirrors]
        call = Call(self, urls[0], options, None, sink)
        call.race = (mirrors, hedge)
        self.backend.submit(call)
        self.pending.add(call)

    def take(self) -> list[Call]:
        if self.raised:
            raised, self.raised = self.raised, None
            raise raised
        done, self.done = self.done, []
        return done

    def close(self) -> None:
        while self.pending:
            self.backend.cancel(self.pending.pop())
        self.done.clear()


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


def check_fetch_all(requests: object, concurrency: object, options: Mapping[str, Any]) -> Options:
    many(requests)
    if not isinstance(concurrency, int) or concurrency < 1:
        raise RequestError("concurrency must be a whole number, 1 or more")
    return make_options(options)


def closed_error() -> Error:
    return Error("the client is closed")
