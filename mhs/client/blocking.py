"""The client whose methods block. Its loop runs only while one of them waits."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from time import monotonic
from typing import Any

from mhs.client.calls import Backend, Call, Calls, Sink, check_fetch_all, closed_error
from mhs.client.download import Destination, Download
from mhs.client.handshake import find_target
from mhs.client.remote import Remote
from mhs.errors import Error
from mhs.request import Options, Request, make_options
from mhs.result import Progress, Result, failed

# Shorter absences are ordinary work between pages, and count as time like any other.
_NOTABLE_ABSENCE = 0.05
# Kept from the collector: closing them here would break them for the parent process.
_inherited: list[Backend | None] = []


class Client:
    """Made by `mhs.connect` or `mhs.embedded`. One thread at a time may use it."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open_backend = open_backend
        self._backend: Backend | None = open_backend()
        self._pid = os.getpid()
        self._closed = False
        self._running = threading.Lock()
        self._left_at = monotonic()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel all transfers, and let go of the server or the engine."""
        self._closed = True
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
        download = Download(destination, progress)
        try:
            with Batch(self) as batch:
                batch.add(url, make_options(options), None, download.sink)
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
            add = batch.add
            while True:
                for request in islice(source, concurrency - len(batch)):
                    add(request, options)
                if not batch:
                    return
                for call in batch.wait():
                    yield call.result

    def _live_backend(self) -> Backend:
        if self._closed:
            raise closed_error()
        self._disown_inherited()
        if self._running.locked():
            raise _busy_error()
        if self._backend is None:
            self._backend = self._open_backend()
        return self._backend

    def _disown_inherited(self) -> None:
        """After a fork, the back end's sockets and selector are the parent's as well."""
        if self._pid != os.getpid():
            _inherited.append(self._backend)
            self._pid, self._backend, self._running = os.getpid(), None, threading.Lock()

    def _drop_backend(self) -> None:
        self._disown_inherited()
        backend, self._backend = self._backend, None
        if backend:
            backend.close()


def _busy_error() -> Error:
    return Error(
        "the client is in use: give each thread its own, and don't call it from a callback"
    )


class Batch(Calls):
    """Calls that are added and awaited piecemeal."""

    def __init__(self, client: Client) -> None:
        super().__init__(client._live_backend())
        self._client = client

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self, timeout: float | None = None) -> list[Call]:
        """The calls that have finished. Empty only at the timeout, or if none is pending."""
        client = self._client
        if client._live_backend() is not self.backend:
            self._move_on()
        if not client._running.acquire(blocking=False):
            raise _busy_error()
        try:
            now = monotonic()
            if now - client._left_at > _NOTABLE_ABSENCE:
                self.backend.excuse(now - client._left_at)
            self._run(None if timeout is None else now + timeout)
        except BaseException:
            # Ctrl-C can strike between any two lines of the back end, so it isn't trusted again.
            client._drop_backend()
            raise
        finally:
            client._left_at = monotonic()
            client._running.release()
        return self.take()

    def _run(self, until: float | None) -> None:
        loop = self.backend.loop
        loop.settle()
        while self.pending and not self.done:
            loop.run_once(None if until is None else max(0.0, until - monotonic()))
            if until is not None and monotonic() >= until:
                break

    def _move_on(self) -> None:
        for call in list(self.pending):
            call.finish(failed(call.url, "cancelled", "the client was interrupted"))
        self.backend = self._client._live_backend()

    def close(self) -> None:
        client = self._client
        client._disown_inherited()
        if self.pending and client._backend is self.backend:
            super().close()
            # The collector may close an abandoned generator in the middle of a turn.
            if not client._running.locked():
                self.backend.loop.settle()
        self.pending.clear()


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
