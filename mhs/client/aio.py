"""The client for asyncio. Its mhs loop is nested in asyncio's, by the selector's descriptor."""

import asyncio
import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
)
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from mhs.client.aio_upload import start_feeding
from mhs.client.arguments import Arguments, check_concurrency
from mhs.client.buffered import StreamedCall
from mhs.client.calls import Backend, Call, Calls, closed_error
from mhs.client.cookies import SessionCookies, check_cookies
from mhs.client.download import DownloadJob, Sources
from mhs.client.handshake import find_target
from mhs.client.host_order import HostOrder, order_for
from mhs.client.queue import QueueBase
from mhs.client.remote import Remote
from mhs.client.reply import LineCutter, ReplyBase
from mhs.client.upload import BodyFeed
from mhs.cookies import Cookie
from mhs.download import Destination
from mhs.http.cookie_file import Path, read_cookies, write_cookies
from mhs.request import Options, Request
from mhs.result import Progress, Result


class _AsyncDriver:
    """Runs turns of a back end's loop whenever it has work."""

    def __init__(self, backend: Backend, cookies: SessionCookies) -> None:
        self.cookies = cookies
        self.backend = backend
        self.failure: BaseException | None = None  # set once no more turns will run
        self.waiters: set[asyncio.Event] = set()
        self.feeders: dict[asyncio.Task[None], BodyFeed] = {}  # of streamed request bodies
        self.after_turn: Callable[[], object] | None = None
        self._host = asyncio.get_running_loop()
        self._next: asyncio.Handle | None = None
        self._kicked = False
        self._host.add_reader(backend.loop.fileno(), self._turn)

    def kick(self) -> None:
        if not (self._kicked or self.failure):
            self._kicked = True
            self._host.call_soon(self._turn)

    def call_soon(self, callback: Callable[[], object]) -> None:
        """From anywhere: another thread, or the collector in the middle of a turn."""
        with suppress(RuntimeError):  # asyncio's loop is closed
            self._host.call_soon_threadsafe(callback)

    def _turn(self) -> None:
        self._kicked = False
        if self.failure:
            return
        if self._next:
            self._next.cancel()
        try:
            self.backend.loop.run_once(0)
        except BaseException as error:
            self.close(error)
            raise
        wait = self.backend.loop.next_wait()
        self._next = None if wait is None else self._host.call_later(wait, self._turn)
        if self.after_turn:
            self.after_turn()

    def close(self, failure: BaseException) -> None:
        if self.failure:
            return
        self.failure = failure
        if self._next:
            self._next.cancel()
        self._host.remove_reader(self.backend.loop.fileno())
        self.backend.close()
        for waiter in self.waiters:
            waiter.set()
        for feed in list(self.feeders.values()):
            feed.stop()


class _AsyncCalls(Calls):
    def __init__(self, driver: _AsyncDriver) -> None:
        super().__init__(driver.backend)
        self._driver = driver
        self.news = asyncio.Event()
        self.on_news = self.news.set
        self.check()

    def __enter__(self) -> "_AsyncCalls":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def _start_feeding(self, feed: BodyFeed) -> None:
        task = start_feeding(feed, self._driver.kick)
        self._driver.feeders[task] = feed
        task.add_done_callback(self._driver.feeders.pop)

    def abandon(self) -> None:
        if self.pending and not self._driver.failure:
            self.close()
            self._driver.kick()

    def abandon_soon(self) -> None:
        if self.pending:
            self._driver.call_soon(self.abandon)

    def check(self) -> None:
        if self._driver.failure:
            raise closed_error() from self._driver.failure

    async def wait(self, after: Callable[[Calls], object] | None = None) -> list[Call]:
        """The calls that have finished. Empty if someone else has set `news`."""
        self.check()
        if after:
            after(self)
        self._driver.kick()
        self._driver.waiters.add(self.news)
        try:
            await self.news.wait()
        finally:
            self._driver.waiters.discard(self.news)
        self.news.clear()
        self.check()
        return self.take()


class Reply(ReplyBase):
    """A response whose body is still arriving. `async for` gives the bytes, once."""

    def __init__(self, calls: _AsyncCalls, call: StreamedCall) -> None:
        self._calls = calls
        super().__init__(call)

    async def __aenter__(self) -> "Reply":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __del__(self) -> None:
        self._calls.abandon_soon()

    async def close(self) -> None:
        """Cancel the transfer, if it still runs."""
        self._closed = True
        self._calls.abandon()

    def __aiter__(self) -> "Reply":
        return self

    async def __anext__(self) -> bytes:
        while (chunk := self._next_chunk()) is None:
            await self._calls.wait(self._call.proceed)
        if not chunk:
            raise StopAsyncIteration
        return chunk

    async def iter_lines(self) -> AsyncIterator[str]:
        """The body as lines of text, without their ends."""
        cutter = LineCutter(self)
        async for chunk in self:
            for line in cutter.feed(chunk):
                yield line
        for line in cutter.feed(b""):
            yield line

    async def read(self) -> bytes:
        """The rest of the body."""
        return b"".join([chunk async for chunk in self])


class Queue(QueueBase):
    """`async for` gives results as they finish, until none is owed. Any task may add."""

    def __init__(self, calls: _AsyncCalls, concurrency: int, arguments: Arguments) -> None:
        self._calls = calls
        super().__init__(calls, concurrency, arguments)

    async def __aenter__(self) -> "Queue":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __del__(self) -> None:
        self._calls.abandon_soon()

    async def close(self) -> None:
        """Cancel the requests that are left."""
        self._closed = True
        self._calls.abandon()

    def __aiter__(self) -> "Queue":
        return self

    async def __anext__(self) -> Result:
        while len(self):
            if self._finished:
                return self._finished.popleft().result
            self._finished.extend(await self._calls.wait(self._fill))
        raise StopAsyncIteration

    def _wake_reader(self) -> None:
        self._calls.notify()


class Client:
    """Made by `mhs.aio.connect` or `mhs.aio.embedded`. Any number of tasks may share it."""

    def __init__(self, driver: _AsyncDriver) -> None:
        self._driver = driver

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel all transfers, and let go of the server or the engine."""
        self._driver.close(closed_error())

    async def fetch(self, url: str | Request, **options: Any) -> Result:
        """Fetch one page. A failure is a Result too."""
        with _AsyncCalls(self._driver) as calls:
            calls.add(*Arguments(options).for_one(url))
            return (await calls.wait())[0].result

    def stream(self, url: str | Request, **options: Any) -> "_Opening[Reply]":
        """Wait for the status and headers, and leave the body to be read as it arrives."""
        request = Arguments(options).for_one(url)

        async def open_reply() -> Reply:
            calls = _AsyncCalls(self._driver)
            call = StreamedCall(calls, *request)
            try:
                while not (call.finished or call.head):
                    await calls.wait(call.proceed)
                return Reply(calls, call)
            except BaseException:
                calls.abandon()
                raise

        return _Opening(open_reply)

    async def first(
        self, urls: Iterable[str | Request], hedge: float | None = None, **options: Any
    ) -> Result:
        """Race mirrors. With `hedge`, each starts that long after the last, or when one fails."""
        arguments = Arguments(options)
        with _AsyncCalls(self._driver) as calls:
            calls.add_race(list(arguments.apply_to_all(urls)), hedge, arguments.options)
            return (await calls.wait())[0].result

    def fetch_all(
        self,
        urls: Iterable[str | Request] | AsyncIterable[str | Request],
        concurrency: int = 100,
        **options: Any,
    ) -> AsyncIterator[Result]:
        """Yield one Result for each URL, as they finish. An iterator is read only as needed."""
        check_concurrency(concurrency)
        arguments = Arguments(options)
        if isinstance(urls, AsyncIterable):
            return self._fetch_awaited(urls, concurrency, arguments)
        order = order_for(urls, concurrency)
        source = arguments.apply_to_all(order or urls)
        return self._fetch_all(source, order, concurrency, arguments.options)

    def queue(self, concurrency: int = 100, **options: Any) -> Queue:
        """Like `fetch_all`, for requests that are added while the results are read."""
        return Queue(_AsyncCalls(self._driver), concurrency, Arguments(options))

    async def download(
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
        with _AsyncCalls(self._driver) as calls:
            job = DownloadJob(url, destination, progress, sha256, split, Arguments(options), calls)
            return await job.run_in_asyncio(partial(calls.wait, job.proceed))

    async def cookies(self) -> list[Cookie]:
        """The session's cookies, oldest first."""
        return list(self._driver.cookies.jar)

    async def set_cookies(self, cookies: Iterable[Cookie]) -> None:
        """Add these to the session's. From now on, the option `cookies` is true by default."""
        checked = check_cookies(cookies)
        self._driver.backend.set_cookies(checked)
        self._driver.kick()

    async def load_cookies(self, path: Path) -> None:
        """`set_cookies`, from a file in the Netscape format."""
        await self.set_cookies(await asyncio.to_thread(read_cookies, path))

    async def save_cookies(self, path: Path) -> None:
        """Write the session's cookies to a file in the Netscape format."""
        await asyncio.to_thread(write_cookies, path, await self.cookies())

    async def _fetch_all(
        self,
        urls: Iterable[str | Request],
        order: HostOrder | None,
        concurrency: int,
        options: Options,
    ) -> AsyncIterator[Result]:
        source = iter(urls)
        with _AsyncCalls(self._driver) as calls:
            while True:
                calls.check()
                for request in islice(source, concurrency - len(calls)):
                    calls.add(request, options)
                if not calls:
                    return
                for call in await calls.wait():
                    if order:
                        order.note_finished(call.url)
                    yield call.result

    async def _fetch_awaited(
        self, urls: AsyncIterable[str | Request], concurrency: int, arguments: Arguments
    ) -> AsyncIterator[Result]:
        """The input has a task of its own, so that waiting for it never holds back a result."""
        room = asyncio.Semaphore(concurrency)

        async def feed() -> None:
            await room.acquire()
            async for request in urls:
                calls.check()
                calls.add(arguments.apply(request), arguments.options)
                self._driver.kick()
                await room.acquire()

        with _AsyncCalls(self._driver) as calls:
            feeder = asyncio.create_task(feed())
            feeder.add_done_callback(lambda _: calls.news.set())
            try:
                while calls or not feeder.done():
                    for call in await calls.wait():
                        yield call.result
                        room.release()
                feeder.result()
            finally:
                feeder.cancel()


_Opened = TypeVar("_Opened", Client, Reply)


class _Opening(Generic[_Opened]):
    """A client or a reply to be: use it with `async with`, or await it."""

    def __init__(self, make: Callable[[], Awaitable[_Opened]]) -> None:
        self._make: Callable[[], Awaitable[_Opened]] = make

    def __await__(self) -> Generator[Any, None, _Opened]:
        return self._make().__await__()

    async def __aenter__(self) -> _Opened:
        self._opened: _Opened = await self._make()
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()


def connect(
    host: str = "127.0.0.1",
    port: int = 2000,
    *,
    path: str | os.PathLike[str] | None = None,
    token: str | None = None,
    instances: int = 1,
    name: str | None = None,
) -> _Opening[Client]:
    """Like `mhs.connect`."""
    host = host if path is None else os.path.abspath(path)

    async def open_client() -> Client:
        cookies = SessionCookies()
        target = await asyncio.to_thread(find_target, host, port, token, name)
        remote = Remote(target, instances, cookies)
        driver, turned = _AsyncDriver(remote, cookies), asyncio.Event()
        driver.after_turn = turned.set
        driver.kick()
        try:
            while not (remote.established or remote.failure):
                await turned.wait()
                turned.clear()
            if remote.failure:
                raise remote.failure
        except BaseException as error:
            driver.close(error)
            raise
        driver.after_turn = None
        return Client(driver)

    return _Opening(open_client)


def embedded(config: str | os.PathLike[str] | None = None, **settings: Any) -> _Opening[Client]:
    """Like `mhs.embedded`."""
    from mhs.client.local import Local, local_config

    checked = local_config(config, settings)

    async def open_client() -> Client:
        cookies = SessionCookies()
        return Client(_AsyncDriver(Local(checked, cookies), cookies))

    return _Opening(open_client)
