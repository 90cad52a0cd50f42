"""The client whose methods block. Its loop runs only while one of them waits."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from mhs.client.arguments import Arguments, check_concurrency
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.buffered import StreamedCall
from mhs.client.calls import Calls
from mhs.client.cookies import check_cookies
from mhs.client.download import DownloadJob, Sources
from mhs.client.driver import Driver, embedded_driver, server_driver
from mhs.client.host_order import HostOrder, order_for
from mhs.client.queue import QueueBase
from mhs.client.reply import LineCutter, ReplyBase
from mhs.cookies import Cookie
from mhs.download import Destination
from mhs.http.cookie_file import Path, read_cookies, write_cookies
from mhs.request import Options, Request
from mhs.result import Progress, Result

_SLOW_INPUT = 0.01  # seconds spent on drawing URLs, after which those drawn are started

T = TypeVar("T")


class Reply(ReplyBase):
    """A response whose body is still arriving. Iterating over it gives the bytes, once."""

    def __init__(self, calls: BlockingCalls, call: StreamedCall) -> None:
        self._calls = calls
        super().__init__(call)

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._calls.close()

    def close(self) -> None:
        """Cancel the transfer, if it still runs. Any thread may call this."""
        self._closed = True
        self._calls.close()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := self._next_chunk()) != b"":
            if chunk is None:
                self._calls.wait(after=self._call.proceed)
            else:
                yield chunk

    def iter_lines(self) -> Iterator[str]:
        """The body as lines of text, without their ends."""
        cutter = LineCutter(self)
        for chunk in self:
            yield from cutter.feed(chunk)
        yield from cutter.feed(b"")

    def read(self) -> bytes:
        """The rest of the body."""
        return b"".join(self)


class Queue(QueueBase):
    """Iterating over it gives results as they finish, until none is owed. Any thread may add."""

    def __init__(self, calls: BlockingCalls, concurrency: int, arguments: Arguments) -> None:
        self._calls = calls
        self._reader_waits = False
        super().__init__(calls.calls, concurrency, arguments)

    def __enter__(self) -> "Queue":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._calls.close()

    def close(self) -> None:
        """Cancel the requests that are left."""
        self._closed = True
        self._calls.close()

    def __iter__(self) -> "Queue":
        return self

    def __next__(self) -> Result:
        while len(self):
            if self._finished:
                return self._finished.popleft().result
            self._reader_waits = True
            try:
                self._finished.extend(self._calls.wait(after=self._fill))
            finally:
                self._reader_waits = False
        raise StopIteration

    def _wake_reader(self) -> None:
        if self._reader_waits:
            self._calls.wake()


class Client:
    """Made by `mhs.connect` or `mhs.embedded`. Any number of threads may share it."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel all transfers, and let go of the server or the engine."""
        self._driver.close()

    def fetch(self, url: str | Request, **options: Any) -> Result:
        """Fetch one page. A failure is a Result too."""
        request = Arguments(options).for_one(url)
        return self._result_of(lambda calls: calls.add(*request))

    def stream(self, url: str | Request, **options: Any) -> Reply:
        """Wait for the status and headers, and leave the body to be read as it arrives."""
        calls = BlockingCalls(self._driver)
        call = StreamedCall(calls.calls, *Arguments(options).for_one(url))
        try:
            while not (call.finished or call.head):
                calls.wait(after=call.proceed_to_head)
            return Reply(calls, call)
        except BaseException:
            calls.close()
            raise

    def first(
        self, urls: Iterable[str | Request], hedge: float | None = None, **options: Any
    ) -> Result:
        """Race mirrors. With `hedge`, each starts that long after the last, or when one fails."""
        arguments = Arguments(options)
        mirrors, checked = list(arguments.apply_to_all(urls)), arguments.options
        return self._result_of(lambda calls: calls.add_race(mirrors, hedge, checked))

    def fetch_all(
        self, urls: Iterable[str | Request], concurrency: int = 100, **options: Any
    ) -> Iterator[Result]:
        """Yield one Result for each URL, as they finish. An iterator is read only as needed."""
        check_concurrency(concurrency)
        arguments, order = Arguments(options), order_for(urls, concurrency)
        source = iter(arguments.apply_to_all(order or urls))
        return self._fetch_all(source, order, concurrency, arguments.options)

    def queue(self, concurrency: int = 100, **options: Any) -> Queue:
        """Like `fetch_all`, for requests that are added while the results are read."""
        return Queue(BlockingCalls(self._driver), concurrency, Arguments(options))

    def download(
        self,
        url: Sources,
        destination: Destination,
        progress: Callable[[Progress], object] | None = None,
        *,
        sha256: str | None = None,
        split: int | None = None,
        **options: Any,
    ) -> Result:
        """Stream a body to a path or an open binary file. `url` may be a list of mirrors.

        With `split`, up to that many ranges come at once, and an interrupted download resumes.
        """
        calls = BlockingCalls(self._driver)
        job = DownloadJob(
            url, destination, progress, sha256, split, Arguments(options), calls.calls
        )
        with closing(job), calls:
            while True:
                job.work()
                job.report()
                if job.result:
                    return job.result
                calls.wait(after=job.proceed)

    def cookies(self) -> list[Cookie]:
        """The session's cookies, oldest first."""
        found: list[Cookie] = []
        self._driver.run(lambda _: found.extend(self._driver.cookies.jar))
        return found

    def set_cookies(self, cookies: Iterable[Cookie]) -> None:
        """Add these to the session's. From now on, the option `cookies` is true by default."""
        checked = check_cookies(cookies)
        self._driver.run(lambda backend: backend.set_cookies(checked))

    def load_cookies(self, path: Path) -> None:
        """`set_cookies`, from a file in the Netscape format."""
        self.set_cookies(read_cookies(path))

    def save_cookies(self, path: Path) -> None:
        """Write the session's cookies to a file in the Netscape format."""
        write_cookies(path, self.cookies())

    def _result_of(self, add_call: Callable[[Calls], object]) -> Result:
        with BlockingCalls(self._driver) as calls:
            done = calls.wait(after=add_call)
            while not done:  # a streamed body has had room
                done = calls.wait()
            return done[0].result

    def _fetch_all(
        self,
        source: Iterator[str | Request],
        order: HostOrder | None,
        concurrency: int,
        options: Options,
    ) -> Iterator[Result]:
        with BlockingCalls(self._driver) as calls:
            while True:
                open_calls = len(calls)
                requests, slow = _draw(source, max(0, concurrency - open_calls))
                for call in calls.wait(0 if slow else None, partial(_add_all, requests, options)):
                    if order:
                        order.note_finished(call.url)
                    yield call.result
                if not (open_calls or requests):
                    return


def _add_all(requests: list[str | Request], options: Options, calls: Calls) -> None:
    add = calls.add
    for request in requests:
        add(request, options)


def _draw(source: Iterator[T], count: int) -> tuple[list[T], bool]:
    """Up to `count` items, and whether the source was too slow to wait for them all."""
    items = []
    until = monotonic() + _SLOW_INPUT
    for item in islice(source, count):
        items.append(item)
        if monotonic() > until:
            return items, True
    return items, False


def connect(
    host: str = "127.0.0.1",
    port: int = 2000,
    *,
    path: str | os.PathLike[str] | None = None,
    token: str | None = None,
    instances: int = 1,
    name: str | None = None,
) -> Client:
    """A client of the server whose user port is `port`. Raises ServerError if there is none.

    With `path`, it connects to that Unix socket instead.
    `token` defaults to the variable MHS_TOKEN. The work is spread over up to `instances`.
    The server's status and access log show `name`, which defaults to the program's.
    """
    host = host if path is None else os.path.abspath(path)
    return Client(server_driver(host, port, token, instances, name))


def embedded(config: str | os.PathLike[str] | None = None, **settings: Any) -> Client:
    """A client with its own engine. `settings` are keys of [engine] and [limits], over `config`."""
    return Client(embedded_driver(settings, config))
