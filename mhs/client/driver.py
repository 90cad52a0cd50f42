"""Running a back end from blocking code. Its loop runs only while somebody waits for a call.

`mhs.Client` is built on this, and so are the commands that need more than its methods offer.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, TypeVar

from mhs.client.calls import Backend, Call, Calls, OnProgress, closed_error, many
from mhs.client.handshake import find_target
from mhs.client.remote import Remote
from mhs.errors import Error
from mhs.request import Options, Request
from mhs.result import failed
from mhs.sink import Sink

# Shorter pauses of the loop are ordinary work between pages, and count as time like any other.
_NOTABLE_SUSPENSION = 0.05
_CLOSE_CHECK = 0.5  # for a `close` from another thread or a signal handler
# Kept from the collector: closing them here would break them for the parent process.
_inherited: list[Backend | None] = []

T = TypeVar("T")


class Driver:
    """Owns a back end, and opens a new one after a fork or an interruption."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open_backend = open_backend
        self._backend: Backend | None = open_backend()
        self._pid = os.getpid()
        self._closed = False
        self._running = threading.Lock()
        self._intact = True
        self._abandoned: list[Calls] = []  # given up while the back end was running
        self._suspended_at = monotonic()

    def enter(self, work: Callable[[Backend], T]) -> T:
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
                    calls = self._abandoned.pop()
                    if calls.backend is backend:
                        calls.close()
                outcome = work(backend)
                self._intact = True
                return outcome
            except Error:
                self._intact = True
                raise
            finally:
                if self._closed or not self._intact:
                    self._drop_backend()

    def run(self, calls: Calls, timeout: float | None) -> None:
        """Run the loop until one of `calls` has finished. Use it inside `enter`."""
        loop = calls.backend.loop
        now = monotonic()
        until = math.inf if timeout is None else now + timeout
        if now - self._suspended_at > _NOTABLE_SUSPENSION:
            calls.backend.note_suspension(now - self._suspended_at)
        loop.settle()
        while calls.pending and not calls.done:
            loop.run_once(min(_CLOSE_CHECK, max(0.0, until - loop.now)))
            if self._closed:
                raise closed_error()
            if loop.now >= until:
                break
        self._suspended_at = monotonic()

    def abandon(self, calls: Calls) -> None:
        """Cancel what is pending: now, or else when the back end is next entered."""
        self._disown_inherited()
        if calls.pending and calls.backend is self._backend:
            self._abandoned.append(calls)
            if not self._running.locked():
                self.enter(lambda backend: backend.loop.settle())

    def close(self) -> None:
        self._closed = True
        self._disown_inherited()
        if not self._running.locked():  # or else the call that runs does it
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


class BlockingCalls:
    """Calls that are added and awaited piecemeal. Its length counts those not yet returned."""

    def __init__(self, driver: Driver, reraises: bool = True) -> None:
        """With `reraises`, an exception from a sink or a progress callback comes out of `wait`."""
        self._driver = driver
        self._calls = driver.enter(Calls)
        self._calls.reraises = reraises

    def __enter__(self) -> "BlockingCalls":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._calls)

    def add(
        self,
        request: str | Request,
        options: Options,
        tag: Any = None,
        sink: Sink | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._driver.enter(
            lambda backend: self._in(backend).add(request, options, tag, sink, on_progress)
        )

    def add_all(self, requests: Iterable[str | Request], options: Options) -> None:
        def work(backend: Backend) -> None:
            add = self._in(backend).add
            for request in requests:
                add(request, options)

        self._driver.enter(work)

    def add_race(
        self,
        urls: Iterable[str | Request],
        hedge: float | None,
        options: Options,
        sink: Sink | None = None,
    ) -> None:
        mirrors = list(many(urls))
        self._driver.enter(
            lambda backend: self._in(backend).add_race(mirrors, hedge, options, sink)
        )

    def wait(self, timeout: float | None = None) -> list[Call]:
        """The calls that have finished. Empty only at the timeout, or if none is pending."""
        self._driver.enter(lambda backend: self._driver.run(self._in(backend), timeout))
        return self._calls.take()

    def close(self) -> None:
        self._driver.abandon(self._calls)

    def _in(self, backend: Backend) -> Calls:
        """The calls, moved to `backend`. Those that were pending in an earlier one have failed."""
        calls = self._calls
        if calls.backend is not backend:
            for call in list(calls.pending):
                call.finish(failed(call.url, "cancelled", "the client was interrupted"))
            calls.backend = backend
        return calls


def server_driver(
    host: str, port: int, token: str | None = None, instances: int = 1, name: str | None = None
) -> Driver:
    target = find_target(host, port, token, name)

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

    return Driver(open_backend)


def embedded_driver(
    settings: Mapping[str, Any], config: str | os.PathLike[str] | None = None
) -> Driver:
    from mhs.client.local import Local, local_config

    checked = local_config(config, settings)
    return Driver(lambda: Local(checked))
