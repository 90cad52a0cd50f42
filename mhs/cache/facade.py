"""The cache as the engine sees it."""

import time
from collections.abc import Callable

from mhs.cache import policy
from mhs.cache.answers import NOT_STORED, Hit, answer
from mhs.cache.handover import Handover
from mhs.cache.miss import Miss, MissContext, Trusts, is_usable
from mhs.cache.query import Query
from mhs.cache.store import EntryStore
from mhs.tuples import new_tuple

_REFRESH_EVERY = 5.0  # seconds, for one entry
_MOST_REFRESHES = 1024


class Cache:
    """For one thread, which no method blocks but `close`. Open it after any fork.

    `on_loop` must be safe in any thread, and runs a callback in the cache's own.
    Raises ConfigError if the folder can't be used.
    """

    def __init__(
        self,
        folder: str,
        max_size: int,
        on_loop: Callable[[Callable[[], None]], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store, self._clock = EntryStore(folder, max_size), clock
        self._context = MissContext(self._store, clock, on_loop)
        self._refreshed: dict[str, float] = {}

    def lookup(
        self,
        url: str,
        query: Query,
        trusts: Trusts | None,
        waiting_since: float = 0,
        handed: Handover | None = None,
    ) -> Hit | Miss | None:
        """None if the cache has no part in this hop.

        `trusts` says whether the request may have what came from an address. `waiting_since` is
        the time at which it began to wait for an equal request, which has `handed` it an entry.
        """
        if not url.startswith("http"):
            return None
        if not query.uses_cache:
            return Miss(self._context, url, query, trusts) if query.is_unsafe else None
        store = self._store
        first_name = store.name_of(url, query)
        if handed:
            name, entry, variant = store.judge(handed, first_name, query)
        else:
            name, entry, variant = store.find(first_name, query)
        if entry and not is_usable(entry, query, trusts):
            entry = None
        if entry:
            now = self._clock()
            if reuse := policy.reuse(entry, query, now, waiting_since):
                head, body = answer(entry, query, now)
                source, wants_refresh = reuse
                refresh = wants_refresh and self._may_refresh(name, query)
                return new_tuple(Hit, (head, store.body(name, entry, body), source, refresh))
        if query.only_if_cached:
            return NOT_STORED
        validators = policy.validators(entry) if entry and not query.is_conditional else ()
        may_merge = query.is_plain and not (query.must_ask_origin or query.no_store)
        flight_key = variant or first_name.partition("/")[2] if may_merge else None
        return Miss(self._context, url, query, trusts, validators, flight_key)

    def close(self) -> None:
        """Finish the pending writes, for a few seconds at most."""
        self._store.close()

    def _may_refresh(self, name: str, query: Query) -> bool:
        """Of all who get a stale answer, only one need ask the origin."""
        now, last = self._clock(), self._refreshed.get(name)
        if query.only_if_cached or query.no_store:
            return False
        if last is not None and 0 <= now - last < _REFRESH_EVERY:
            return False
        if len(self._refreshed) >= _MOST_REFRESHES:
            self._refreshed.clear()
        self._refreshed[name] = now
        return True
