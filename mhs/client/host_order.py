"""The order in which `fetch_all` sends a list, so that it needs few connections and ends early.

A slot stays with one host until that has no URL left, so its connection is used again while it is
still open. The longest hosts begin first, or they would run on alone at the end. Each host gets its
share of the slots: as many as it would have on average if the list were shuffled.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from mhs.request import Request

_PART = 50_000  # URLs that are sorted at a time, which bounds the memory and the pause


def _host_of(request: object) -> str:
    """Cheaper than parsing. A wrong guess costs only a connection, and `add` refuses bad input."""
    url = request.url if isinstance(request, Request) else request
    return url.partition("//")[2].partition("/")[0] if isinstance(url, str) else ""


def order_for(requests: Iterable[str | Request], slots: int) -> "HostOrder | None":
    """None where the given order stands: an iterator is read only as far as it is needed."""
    if isinstance(requests, list | tuple) and 1 < slots < len(requests):
        return HostOrder(requests, slots)
    return None


class HostOrder:
    def __init__(self, requests: Sequence[str | Request], slots: int) -> None:
        self._requests = requests
        self._read = 0
        self._slots = slots
        self._waiting: dict[str, deque[str | Request]] = {}  # by host; none is empty
        self._due: deque[str] = deque()  # a host for each slot that it is to get next

    def __iter__(self) -> "HostOrder":
        return self

    def __next__(self) -> str | Request:
        while self._waiting or self._read_part():
            if not self._due:  # every host has its share, and there are slots to spare
                self._due.extend(self._waiting)
            host = self._due.popleft()
            if own := self._waiting.get(host):
                if len(own) == 1:
                    del self._waiting[host]
                return own.popleft()
        raise StopIteration

    def note_finished(self, url: str) -> None:
        """Its slot goes to the same host."""
        if (host := _host_of(url)) in self._waiting:
            self._due.appendleft(host)

    def _read_part(self) -> bool:
        part = self._requests[self._read : self._read + _PART]
        self._read += len(part)
        by_host: defaultdict[str, deque[str | Request]] = defaultdict(deque)
        for request in part:
            by_host[_host_of(request)].append(request)
        self._waiting = dict(sorted(by_host.items(), key=lambda entry: -len(entry[1])))
        self._due.clear()
        for host, own in self._waiting.items():
            self._due += [host] * math.ceil(self._slots * len(own) / len(part))
        return bool(part)
