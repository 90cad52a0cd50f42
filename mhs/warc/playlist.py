"""Which recorded exchange answers a request.

Requests match by method, URL and body, and one that repeats gets its answers in order. Among those,
it prefers the ones that were asked for with the same Range, Accept and the like. A partial answer,
or "not modified", goes to no other request.
"""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mhs.errors import TransferError
from mhs.http import heads, urls
from mhs.warc.stored_exchanges import StoredExchange, StoredRequest, exchanges_in

log = logging.getLogger("mhs")

_ONLY_FOR_ITS_OWN_HEADERS = (heads.PARTIAL_CONTENT, heads.NOT_MODIFIED, heads.RANGE_NOT_SATISFIABLE)
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NEIGHBOURS = 16  # on each side in the order of URLs, among which the nearest is sought
_LONGEST_SHOWN = 300


class _Series:
    """The numbers of the exchanges that match one kind of request."""

    __slots__ = ("_next", "numbers")

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self._next = 0

    def first_unplayed(self, played: set[int]) -> int | None:
        while self._next < len(self.numbers):
            if self.numbers[self._next] not in played:
                return self.numbers[self._next]
            self._next += 1
        return None


class Playlist:
    def __init__(self, files: Sequence[str]) -> None:
        """Reads them through, so it blocks. Bodies stay on the disk."""
        self.exchanges = [exchange for path in files for exchange in _read(path)]
        self._played: set[int] = set()
        # By URL, method, the body's digest, and the headers' selection or None for any.
        self._series: dict[tuple[str, str, bytes | None, int | None], _Series] = {}
        for number, exchange in enumerate(self.exchanges):
            method, digest, selection = exchange.request
            suits_any = heads.status(exchange.head) not in _ONLY_FOR_ITS_OWN_HEADERS
            for selected in (selection, None) if suits_any else (selection,):
                key = exchange.url, method, digest, selected
                self._series.setdefault(key, _Series()).numbers.append(number)
        self._by_url = sorted(self.exchanges, key=lambda exchange: exchange.url)

    def origins(self) -> set[urls.Origin]:
        found = set()
        for exchange in self.exchanges:
            with suppress(TransferError):
                found.add(urls.origin_of(exchange.url))
        return found

    def take(self, url: str, request: StoredRequest) -> StoredExchange | None:
        """When its answers have run out, a request that changes nothing gets the last again."""
        for selection in (request.selection, None):
            keys = [(url, request.method, digest, selection) for digest in (request.digest, None)]
            matching = [self._series[key] for key in keys if key in self._series]
            unplayed = [series.first_unplayed(self._played) for series in matching]
            number = min((each for each in unplayed if each is not None), default=None)
            if number is not None:
                self._played.add(number)
                return self.exchanges[number]
            if matching and request.method in _SAFE_METHODS:
                last = self.exchanges[matching[0].numbers[-1]]
                return last._replace(was_retried=False)
        return None

    def explain_miss(self, url: str, request: StoredRequest) -> str:
        asked = f"{request.method} {url[:_LONGEST_SHOWN]}"
        middle = bisect_left(self._by_url, url, key=lambda exchange: exchange.url)
        neighbours = self._by_url[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]
        if not neighbours:
            return f"{asked} is not recorded; the recording is empty"
        nearest = max(neighbours, key=lambda exchange: _likeness(url, request, exchange))
        method, digest, _ = nearest.request
        difference = ""
        if (url, request.method, request.digest, None) in self._series:
            return f"{asked} is made more often than it was recorded"
        if (nearest.url, method) == (url, request.method):
            difference = ", with another body"
            if digest == request.digest:
                status = heads.status(nearest.head)
                difference = f", whose {status} was for other Range or If- headers"
        shown = f"{method} {nearest.url[:_LONGEST_SHOWN]}"
        return f"{asked} is not recorded; the nearest is {shown}{difference}"


def _read(path: str) -> Iterator[StoredExchange]:
    try:
        with open(path, "rb") as file:
            yield from exchanges_in(file)
            if file.peek(1):
                log.warning("%s is cut or damaged at byte %d, and ends there", path, file.tell())
    except OSError as error:
        log.error("can't replay %s: %s", path, error.strerror)


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _likeness(url: str, request: StoredRequest, other: StoredExchange) -> tuple[int, ...]:
    """First by how much the URLs have in common at their two ends."""
    ours, theirs = url[:_LONGEST_SHOWN], other.url[:_LONGEST_SHOWN]
    start = _shared_start(ours, theirs)
    end = _shared_start(ours[start:][::-1], theirs[start:][::-1])
    method, digest, _ = other.request
    same = method == request.method, digest == request.digest
    return url == other.url, start + end, *same, -len(theirs)
