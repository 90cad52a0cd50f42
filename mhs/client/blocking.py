"""The client whose methods block. Its loop runs only while one of them waits."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from mhs.client.calls import Backend, Call, Calls, Sink, check_fetch_all, closed_error, many, split
from mhs.client.download import Destination, Download
from mhs.client.handshake import find_target
from mhs.client.remote import Remote
from mhs.errors import Error
from mhs.request import Options, Request, make_options
from mhs.result import Progress, Result, failed

# Shorter absences are ordinary work between pages, and count as time like any other.
_NOTABLE_ABSENCE = 0.05
_SLOW_INPUT = 0.01
_CLOSE_CHECK = 0.5  # for a `close` from another thread or a signal handler
# Kept from the collector: closing them here would break them for the parent process.
_inherited: list[Backend | None] = []

T = TypeVar("T")


class Client:
    """Made by `mhs.connect` or `mhs.embedded`. One thread at a time may use it."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open_backend = open_backend
        self._backend: Backend | None = open_backend()
        self._pid = os.getpid()
        self._closed = False
        self._running = threading.Lock()
        self._intact = True
        self._abandoned: list[Batch] = []  # closed while the back end was running
        self._left_at = monotonic()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel all transfers, and let go of the server or the engine."""
        self._closed = True
        self._disown_inherited()
        if not self._running.locked():  # or else the call that runs does it
            self._drop_backend()

    def fetch(self, url: str | Request, **options: Any) -> Result:
        """Fetch one page. A failure is a Result too."""
        with Batch(self) as batch:
            batch.add(url, make_options(options))
            return batch.wait()[0].result

    def first(
        self, urls: Iterable[str | Request], hedge: float | None = None, **options: Any
    ) -> Result:
        """Race mirrors. With `hedge`, each starts that long after the last, or when one fails."""
        return self._race(urls, hedge, options, None)

    def fetch_all(
        self, urls: Iterable[str | Request], concurrency: int = 100, **options: Any
    ) -> Iterator[Result]:
        """Yield one Result for each URL, as they finish. `urls` is read only as needed."""
        checked = check_fetch_all(urls, concurrency, options)
        return self._fetch_all(iter(urls), concurrency, checked)

    def download(
        self,
        url: str | Request,
        destination: Destination,
        progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> Result:
        """Stream a body to a path or an open binary file."""
        url, checked = split(url, make_options(options))
        download = Download(destination, progress, checked)
        try:
            with Batch(self) as batch:
                batch.add(url, checked, None, download.sink)
                return download.finish(batch.wait()[0].result)
        finally:
            download.close()

    def _race(
        self,
        urls: Iterable[str | Request],
        hedge: float | None,
        options: Mapping[str, Any],
        sink: Sink | None,
    ) -> Result:
        with Batch(self) as batch:
            batch.add_race(urls, hedge, make_options(options), sink)
            return batch.wait()[0].result

    def _fetch_all(
        self, source: Iterator[str | Request], concurrency: int, options: Options
    ) -> Iterator[Result]:
        with Batch(self) as batch:
            while True:
                requests, slow = _draw(source, concurrency - len(batch))
                batch.add_all(requests, options)
                if not batch:
                    return
                for call in batch.wait(0 if slow else None):
                    yield call.result

    def _enter(self, work: Callable[[Backend], T]) -> T:
        """The only way into the back end.

        Nothing may enter it twice: not a callback, a thread, or the collector closing a generator.
        And Ctrl-C can strike between any two of its lines, so one that was left by an unknown
        exception is never used again. It might give one request another's page.
        """
        self._disown_inherited()
        if self._running.locked():
            raise Error("the client is in use: each thread needs its own, and a callback another")
        with self._running:
            try:
                if self._closed:
                    raise closed_error()
                if not self._intact:
                    self._drop_backend()
                self._intact = False
                backend = self._backend = self._backend or self._open_backend()
                while self._abandoned:
                    self._abandoned.pop().cancel_in(backend)
                outcome = work(backend)
                self._intact = True
                return outcome
            except Error:
                self._intact = True
                raise
            finally:
                if self._closed or not self._intact:
                    self._drop_backend()

    def _disown_inherited(self) -> None:
        """After a fork, the back end's sockets and selector are the parent's as well."""
        if self._pid != os.getpid():
            _inherited.append(self._backend)
            self._pid, self._backend, self._running = os.getpid(), None, threading.Lock()

    def _drop_backend(self) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()


def _draw(source: Iterator[T], count: int) -> tuple[list[T], bool]:
    """Up to `count` items, and whether the source was too slow to wait for them all."""
    items = []
    until = monotonic() + _SLOW_INPUT
    for item in islice(source, count):
        items.append(item)
        if monotonic() > until:
            return items, True
    return items, False


class Batch:
    """Calls that are added and awaited piecemeal. Its length counts those not yet returned."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._calls = client._enter(Calls)

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._calls)

    def add(
        self, request: str | Request, options: Options, tag: Any = None, sink: Sink | None = None
    ) -> None:
        self._client._enter(lambda backend: self._in(backend).add(request, options, tag, sink))

    def add_all(self, requests: Iterable[str | Request], options: Options) -> None:
        def work(backend: Backend) -> None:
            add = self._in(backend).add
            for request in requests:
                add(request, options)

        self._client._enter(work)

    def add_race(
        self,
        urls: Iterable[str | Request],
        hedge: float | None,
        options: Options,
        sink: Sink | None,
    ) -> None:
        mirrors = list(many(urls))
        self._client._enter(
            lambda backend: self._in(backend).add_race(mirrors, hedge, options, sink)
        )

    def wait(self, timeout: float | None = None) -> list[Call]:
        """The calls that have finished. Empty only at the timeout, or if none is pending."""
        self._client._enter(lambda backend: self._run(backend, timeout))
        return self._calls.take()

    def close(self) -> None:
        client = self._client
        client._disown_inherited()
        if self._calls.pending and self._calls.backend is client._backend:
            client._abandoned.append(self)
            if not client._running.locked():
                client._enter(lambda backend: backend.loop.settle())

    def cancel_in(self, backend: Backend) -> None:
        if self._calls.backend is backend:
            self._calls.close()

    def _in(self, backend: Backend) -> Calls:
        calls = self._calls
        if calls.backend is not backend:
            for call in list(calls.pending):
                call.finish(failed(call.url, "cancelled", "the client was interrupted"))
            calls.backend = backend
        return calls

    def _run(self, backend: Backend, timeout: float | None) -> None:
        client, calls, loop = self._client, self._in(backend), backend.loop
        now = monotonic()
        until = math.inf if timeout is None else now + timeout
        if now - client._left_at > _NOTABLE_ABSENCE:
            backend.excuse(now - client._left_at)
        loop.settle()
        while calls.pending and not calls.done:
            loop.run_once(min(_CLOSE_CHECK, max(0.0, until - loop.now)))
            if client._closed:
                raise closed_error()
            if loop.now >= until:
                break
        client._left_at = monotonic()


def connect(
    host: str = "127.0.0.1", port: int = 2000, *, token: str | None = None, instances: int = 1
) -> Client:
    """A client of the server whose user port is `port`. Raises ServerError if there is none.

    `token` defaults to the variable MHS_TOKEN. The work is spread over up to `instances`.
    """
    target = find_target(host, port, token)

    def open_backend() -> Backend:
        remote = Remote(target, instances)
        try:
            while not (remote.established or remote.failure):
                remote.loop.run_once()
            if remote.failure:
                raise remote.failure
        except BaseException:
            remote.close()
            raise
        return remote

    return Client(open_backend)


def embedded(config: str | os.PathLike[str] | None = None, **settings: Any) -> Client:
    """A client with its own engine. `settings` are keys of [engine] and [limits], over `config`."""
    from mhs.client.local import Local, local_config

    checked = local_config(config, settings)
    return Client(lambda: Local(checked))
