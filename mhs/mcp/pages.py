"""What a read yields, and the store from which a cut answer is continued."""

import sys
from typing import NamedTuple

from cachetools import LRUCache

from mhs.mcp.worker import Converted

_BYTES_PER_ENTRY = 1000  # besides its text and URLs


class ConvertedPage(NamedTuple):
    url: str  # as it was asked for
    final_url: str
    status: int
    raw: bool
    content: Converted


class ReadFailure(NamedTuple):
    url: str
    error: str  # a name from mhs.errors.FAILURES, or conversion, busy or server
    message: str
    final_url: str = ""
    status: int = 0
    retry_after: str = ""
    error_page: Converted | None = None


class PageStore:
    """The pages that were read last, up to a number of bytes.

    It is no HTTP cache: an index into a text holds only for that very text, however stale.
    """

    def __init__(self, capacity: int = 128 << 20) -> None:
        self._pages: LRUCache[tuple[str, bool], ConvertedPage] = LRUCache(capacity, _size_of)

    def get(self, url: str, raw: bool) -> ConvertedPage | None:
        return self._pages.get(_key(url, raw))

    def add(self, page: ConvertedPage) -> None:
        self._put(page)
        # A model may continue with either URL. But what a login opened stays under that login.
        if "@" not in page.url:
            self._put(page._replace(url=page.final_url))

    def _put(self, page: ConvertedPage) -> None:
        key = _key(page.url, page.raw)
        self._pages.pop(key, None)
        if _size_of(page) <= self._pages.maxsize:
            self._pages[key] = page


def _key(url: str, raw: bool) -> tuple[str, bool]:
    return url.partition("#")[0], raw


def _size_of(page: ConvertedPage) -> int:
    texts = page.content.text, page.url, page.final_url
    return _BYTES_PER_ENTRY + sum(map(sys.getsizeof, texts))
