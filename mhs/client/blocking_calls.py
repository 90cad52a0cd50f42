"""Adding calls and waiting for them, from blocking code.

`mhs.Client` is built on this, and so are the commands that need more than its methods offer.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from mhs.client.calls import Backend, Call, Calls, OnProgress, many
from mhs.client.driver import Driver
from mhs.client.upload import BodyFeed
from mhs.request import Options, Request
from mhs.sink import Sink

Prepare = Callable[[Calls], object]


def _pass_on(feed: BodyFeed, piece: bytes | Exception | None, _: Calls) -> None:
    feed.pass_on(piece)


class BlockingCalls:
    """Calls that are added and awaited piecemeal. Its length counts those not yet returned.

    Sinks and progress callbacks run in whichever thread runs the loop.
    """

    def __init__(self, driver: Driver, reraises: bool = True) -> None:
        """With `reraises`, an exception from a sink or a progress callback comes out of `wait`."""
        self._driver = driver
        self.calls = Calls(driver.latest)  # for use inside the back end only
        self.calls.reraises = reraises
        self._in_driver = False  # stays true after Ctrl-C, when a call may yet be added

    def __enter__(self) -> "BlockingCalls":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.calls)

    def add(
        self,
        request: str | Request,
        options: Options,
        tag: Any = None,
        sink: Sink | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.do(lambda calls: calls.add(request, options, tag, sink, on_progress))

    def add_race(
        self,
        urls: Iterable[str | Request],
        hedge: float | None,
        options: Options,
        sink: Sink | None = None,
    ) -> None:
        mirrors = list(many(urls))
        self.do(lambda calls: calls.add_race(mirrors, hedge, options, sink))

    def do(self, action: Prepare) -> None:
        """Call `action(calls)` inside the back end."""
        self._run(action, None, None)

    def wait(self, timeout: float | None = None, after: Prepare | None = None) -> list[Call]:
        """The calls that have finished. Empty at the timeout, for other news, or with none pending.

        `after` is like a `do` just before, but where threads share the client it saves a sleep.
        """
        if not (self.calls.feeds and self._feed_bodies(after)):
            self._run(after, self.calls, timeout)
        return self.calls.take()

    def _feed_bodies(self, first: Prepare | None) -> bool:
        """Read a piece of each streamed body that has room. False if none has, and nothing is done.

        They are read in the caller's thread, as a generator expects, and outside the back end.
        So that can serve other threads meanwhile, or the source, if it is a stream of this client.
        """
        hungry = [feed for feed in list(self.calls.feeds) if feed.room > 0]
        if hungry and first:
            self.do(first)
        for feed in hungry:
            if not feed.is_over:
                self._run(partial(_pass_on, feed, feed.read()), self.calls, 0)
        return bool(hungry)

    def wake(self) -> None:
        """End another thread's `wait`, or else the next one."""
        self._driver.post(self.calls, self.calls.notify)

    def close(self) -> None:
        """Cancel what is pending. This never waits, so the collector may call it at any time."""
        if self.calls.pending or self._in_driver:
            self._driver.post(self.calls, self.calls.close)

    def _run(self, action: Prepare | None, awaited: Calls | None, timeout: float | None) -> None:
        calls = self.calls

        def work(backend: Backend) -> None:
            if calls.backend is not backend:
                calls.interrupt()
                calls.backend = backend
            if action:
                action(calls)

        self._in_driver = True
        self._driver.run(work, awaited, timeout)
        self._in_driver = False
