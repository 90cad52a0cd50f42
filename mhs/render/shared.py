"""The responses that many pages need, such as an app's scripts. Each is fetched once."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Hashable

from cachetools import TTLCache

from mhs.render.values import LoadedResource

STATIC_KINDS = frozenset({"Script", "Stylesheet", "Font", "Image"})  # as the browser names them

_CAPACITY = 64 << 20  # bytes
_KEPT_FOR = 600  # seconds
_BYTES_PER_ENTRY = 2000
_ALWAYS_FRESH = re.compile(r"no-store|no-cache|max-age=0\b", re.IGNORECASE)
_LASTING_STATUSES = (200, 301, 308, 404, 410)


class SharedResources:
    """Pages that are rendered with the same one may also follow each other in a tab."""

    def __init__(self) -> None:
        self._kept: TTLCache[Hashable, LoadedResource] = TTLCache(
            _CAPACITY, _KEPT_FOR, getsizeof=_size_of
        )
        self._under_way: dict[Hashable, asyncio.Event] = {}

    async def get(
        self, key: Hashable, kind: str, fetch: Callable[[], Awaitable[LoadedResource]]
    ) -> LoadedResource:
        """If the page that is fetching it ends first, one of those that wait takes over."""
        while kind in STATIC_KINDS and (ended := self._under_way.get(key)):
            await ended.wait()
        if kept := self._kept.get(key):
            return kept
        ended = self._under_way[key] = asyncio.Event()
        try:
            loaded = await fetch()
            if _may_keep(loaded, kind) and _size_of(loaded) <= _CAPACITY:
                self._kept[key] = loaded
            return loaded
        finally:
            ended.set()
            self._under_way.pop(key, None)


def _may_keep(loaded: LoadedResource, kind: str) -> bool:
    """A script stays the same for a run, whatever its headers say. An API's answer may not."""
    result = loaded.result
    if result.status not in _LASTING_STATUSES or result.error not in (None, "http_status"):
        return False
    if kind in STATIC_KINDS:
        return True
    headers = result.headers
    control = headers.get("cache-control", "")
    is_cacheable = "max-age" in control or "last-modified" in headers
    return is_cacheable and not (_ALWAYS_FRESH.search(control) or "set-cookie" in headers)


def _size_of(loaded: LoadedResource) -> int:
    result = loaded.result
    return _BYTES_PER_ENTRY + len(result.url) + len(result.head) + len(result.body)
