"""What a read yields, and the store of fetched pages from which further parts are read."""

import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from mhs.content.markdown import MarkdownOptions, PageText
from mhs.content.reading import FetchedBody, Reading, Wanted
from mhs.http.app_routes import route_of

_BYTES_PER_ENTRY = 1000  # besides its body, texts and URLs
_BYTES_PER_ANCHOR = 200  # besides its name


@dataclass
class KeptPage:
    fetched: FetchedBody
    status: int
    raw: bool
    texts: dict[MarkdownOptions, PageText] = field(default_factory=dict)  # made of it so far
    fetched_at: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.fetched_at


class ReadPage(NamedTuple):
    url: str  # as it was asked for
    final_url: str
    status: int
    wanted: Wanted
    reading: Reading
    age: float | None = None  # in seconds, if it was fetched for an earlier call


class ReadFailure(NamedTuple):
    url: str
    error: str  # a name from mhs.errors.FAILURES, or one that failures.py adds
    message: str
    final_url: str = ""
    status: int = 0
    retry_after: str = ""
    error_page: str = ""


class PageStore:
    """The pages that were read last, up to a number of bytes.

    It is no HTTP cache: an index into a text holds only for that very text, however stale.
    """

    def __init__(self, capacity: int = 128 << 20) -> None:
        self._pages: LRUCache[tuple[str, bool], KeptPage] = LRUCache(capacity, _size_of)

    def get(self, url: str, raw: bool) -> KeptPage | None:
        return self._pages.get(_key(url, raw))

    def add(self, url: str, page: KeptPage) -> None:
        self._put(url, page)
        # A model may continue with either URL. But what a login opened stays under that login.
        if "@" not in url:
            self._put(page.fetched.url, page)

    def add_text(self, url: str, page: KeptPage, reading: Reading) -> None:
        if page.texts.get(reading.options) is reading.page:
            return
        page.texts[reading.options] = reading.page
        for name in page.fetched.url, url:
            if self.get(name, page.raw) is page:  # and not a copy that was fetched since
                self._put(name, page)  # which weighs it again

    def _put(self, url: str, page: KeptPage) -> None:
        key = _key(url, page.raw)
        self._pages.pop(key, None)
        if _size_of(page) <= self._pages.maxsize:
            self._pages[key] = page


def _key(url: str, raw: bool) -> tuple[str, bool]:
    return url.partition("#")[0] + route_of(url), raw


def _size_of(page: KeptPage) -> int:
    size = _BYTES_PER_ENTRY + len(page.fetched.body) + 2 * len(page.fetched.url)
    for text in page.texts.values():
        names = text.anchors or {}
        size += sys.getsizeof(text.markdown) + _BYTES_PER_ANCHOR * len(names) + sum(map(len, names))
    return size
