"""One of the soak's clients. It keeps a ledger of its own numbers and judges every result.

Most requests are GETs that must succeed, through whatever retries and resending that takes. A few
go to a page that is always cut short, and must fail. A few are POSTs, which may fail but must not
reach the origin twice. With the cache on, many ask for the same few pages.
"""

import asyncio
import itertools
import sys
from collections import Counter

import mhs
from benchmarks import bodies
from mhs import aio

AT_ONCE = 20
UNIQUE_SHARE = 1 / 3  # of the requests, with the cache on
SESSIONS = 8  # how often a client connects anew, which spreads the load over new instances


def _is_broken(number):
    return number % 5003 == 1


def _is_post(number):
    return number % 101 == 0 and not _is_broken(number)


def _popular_page(number):
    """For two requests in three. Clients meet at a page, and come back to it. Some are large."""
    if number % 3 and not (_is_post(number) or _is_broken(number)):
        page = number // 2000 + number % 97
        return page * 997 if page % 16 == 0 else page
    return None


class _Ledger:
    def __init__(self, bases, numbers, cache):
        self._cache = cache
        self._bases = bases
        self._numbers = numbers
        self._results = bytearray(len(numbers))
        self._counts = Counter()

    def sessions(self):
        """Lazy batches of requests. The first is cut, so that clients don't reconnect in step."""
        length = len(self._numbers) // SESSIONS + 1
        cuts = range(1 + self._numbers.start * 53 % length, len(self._numbers), length)
        for start, end in itertools.pairwise([0, *cuts, None]):
            yield map(self._request, self._numbers[start:end])

    def _page(self, number):
        return _popular_page(number) if self._cache else None

    def _request(self, number):
        if page := self._page(number):
            return f"{self._bases[page % len(self._bases)]}/popular/{page}#/{number}"
        base = self._bases[number // self._numbers.step % len(self._bases)]
        url = f"{base}/{'broken' if _is_broken(number) else 'faulty'}/{number}"
        return mhs.Request(url, method="POST") if _is_post(number) else url

    def enter(self, page):
        number = int(page.url.rpartition("/")[2])
        place = self._numbers.index(number)
        verdict = "repeated" if self._results[place] else self._verdict(number, page)
        self._results[place] = 1
        self._counts[verdict] += 1
        self._counts[f"cache: {page.cache}"] += 1
        if verdict in ("repeated", "wrong", "failed") and self._counts[verdict] <= 3:
            print(f"{verdict}: {page!r} {page.message}", file=sys.stderr)

    def _verdict(self, number, page):
        if page.ok:
            whole = page.status == 200 and page.body == bodies.varied(self._page(number) or number)
            return "right" if whole and not _is_broken(number) else "wrong"
        if _is_broken(number):
            return "broken"
        return f"post: {page.error}" if _is_post(number) else "failed"

    def totals(self):
        return {**self._counts, "lost": self._results.count(0)}


def _blocking(ledger, port):
    for requests in ledger.sessions():
        with mhs.connect("127.0.0.1", port) as client:
            for page in client.fetch_all(requests, concurrency=AT_ONCE):
                ledger.enter(page)


async def _asynchronous(ledger, port):
    for requests in ledger.sessions():
        async with aio.connect("127.0.0.1", port) as client:
            async for page in client.fetch_all(requests, concurrency=AT_ONCE):
                ledger.enter(page)


def pull(port, bases, index, clients, count, cache):
    ledger = _Ledger(bases, range(index, count, clients), cache)
    yield
    if index % 2:
        asyncio.run(_asynchronous(ledger, port))
    else:
        _blocking(ledger, port)
    yield ledger.totals()
