"""The client whose methods block. Its loop runs only while one of them waits."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from mhs.client.calls import check_fetch_all, split
from mhs.client.download.destination import Destination, Download
from mhs.client.driver import BlockingCalls, Driver, embedded_driver, server_driver
from mhs.request import FOR_A_FILE, Options, Request, make_options, with_defaults
from mhs.result import Progress, Result

_SLOW_INPUT = 0.01  # seconds spent on drawing URLs, after which those drawn are started

T = TypeVar("T")


class Client:
    """Made by `mhs.connect` or `mhs.embedded`. One thread at a time may use it."""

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
        with BlockingCalls(self._driver) as calls:
            calls.add(url, make_options(options))
            return calls.wait()[0].result

    def first(
        self, urls: Iterable[str | Request], hedge: float | None = None, **options: Any
    ) -> Result:
        """Race mirrors. With `hedge`, each starts that long after the last, or when one fails."""
        with BlockingCalls(self._driver) as calls:
            calls.add_race(urls, hedge, make_options(options))
            return calls.wait()[0].result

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
        checked = with_defaults(checked, FOR_A_FILE)
        download = Download(destination, progress, checked)
        try:
            with BlockingCalls(self._driver) as calls:
                calls.add(url, checked, None, download.sink, progress)
                return download.finish(calls.wait()[0].result)
        finally:
            download.close()

    def _fetch_all(
        self, source: Iterator[str | Request], concurrency: int, options: Options
    ) -> Iterator[Result]:
        with BlockingCalls(self._driver) as calls:
            while True:
                requests, slow = _draw(source, concurrency - len(calls))
                calls.add_all(requests, options)
                if not calls:
                    return
                for call in calls.wait(0 if slow else None):
                    yield call.result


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
    token: str | None = None,
    instances: int = 1,
    name: str | None = None,
) -> Client:
    """A client of the server whose user port is `port`. Raises ServerError if there is none.

    `token` defaults to the variable MHS_TOKEN. The work is spread over up to `instances`.
    The server's status and access log show `name`, which defaults to the program's.
    """
    return Client(server_driver(host, port, token, instances, name))


def embedded(config: str | os.PathLike[str] | None = None, **settings: Any) -> Client:
    """A client with its own engine. `settings` are keys of [engine] and [limits], over `config`."""
    return Client(embedded_driver(settings, config))
