"""What the blocking and the asyncio `queue` share."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any

from mhs.client.arguments import Arguments, check_concurrency
from mhs.client.calls import Call, Calls, split
from mhs.errors import Error
from mhs.request import Options, Request, with_defaults


class QueueBase(ABC):
    def __init__(self, calls: Calls, concurrency: int, arguments: Arguments) -> None:
        check_concurrency(concurrency)
        self._open = calls
        self._concurrency = concurrency
        self._arguments = arguments
        self._waiting: deque[tuple[str, Options, Any]] = deque()
        self._finished: deque[Call] = deque()
        self._closed = False

    def __len__(self) -> int:
        """The requests whose results have yet to be read."""
        return 0 if self._closed else len(self._waiting) + len(self._open) + len(self._finished)

    def add(self, url: str | Request, **options: Any) -> None:
        """Add a request at the end. This never waits."""
        if self._closed:
            raise Error("the queue is closed")
        own = Arguments(options)
        request = self._arguments.apply(own.apply(url))
        url, merged = split(request, own.options)
        common = self._arguments.options
        merged = with_defaults(merged, common) if merged.given else common
        self._waiting.append((url, merged, getattr(request, "tag", None)))
        self._wake_reader()

    @abstractmethod
    def _wake_reader(self) -> None: ...

    def _fill(self, calls: Calls) -> None:
        """Call inside the back end."""
        waiting = self._waiting
        while waiting and len(calls) < self._concurrency and not self._closed:
            calls.add(*waiting[0])  # if there is no server, it stays for the next try
            waiting.popleft()
