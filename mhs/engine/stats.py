"""What an engine has done since it started."""

import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, Protocol

from mhs.result import Result
from mhs.text import one_line, redact

RECENT_ERRORS = 20
CACHE_COUNTERS = ("cache_hit", "cache_revalidated", "cache_shared", "cache_stale", "cache_miss")
_LONGEST_URL_KEPT = 4096
_MOST_FAILED_HOSTS = 1000


def shown(url: str) -> str:
    """A URL for other people's eyes: without password or query, which may hold a key."""
    path, question, _ = redact(url).partition("#")[0].partition("?")
    return one_line(path[:300]) + ("?…" if question else "")


class _RunningHop(Protocol):
    size: int


class Stats:
    def __init__(self, running: Iterable[_RunningHop] = ()) -> None:
        self.succeeded = 0
        self.cancelled = 0
        self.retries = 0
        self.bytes = 0  # of hops that have ended
        self.failed_hosts: Counter[str] = Counter()  # since its reader last emptied it
        self.cache = dict.fromkeys(CACHE_COUNTERS, 0)
        self._running = running
        self._bytes_shown = 0
        self._failed: Counter[str] = Counter()
        self._recent: deque[tuple[float, str, str, str]] = deque(maxlen=RECENT_ERRORS)

    def add_to_counter(self, name: str) -> None:
        self.cache[name] += 1

    def note_failure(self, result: Result, host: str = "") -> None:
        assert result.error
        if host and (len(self.failed_hosts) < _MOST_FAILED_HOSTS or host in self.failed_hosts):
            self.failed_hosts[host] += 1
        self._failed[result.error] += 1
        # A URL that was refused for its length may have megabytes.
        url = shown(result.url) if len(result.url) > _LONGEST_URL_KEPT else result.url
        self._recent.append((time.time(), url, result.error, result.message))

    def counters(self) -> dict[str, int]:
        # A running hop's size is before decoding, which can shrink it. A counter must not fall.
        received = self.bytes + sum(handle.size for handle in self._running)
        self._bytes_shown = max(self._bytes_shown, received)
        return {
            "succeeded": self.succeeded,
            "failed": self._failed.total(),
            "cancelled": self.cancelled,
            "retries": self.retries,
            "bytes": self._bytes_shown,
            **self.cache,
        }

    def failures(self) -> dict[str, int]:
        return dict(self._failed)

    def recent_errors(self) -> list[dict[str, Any]]:
        return [
            {"time": when, "url": shown(url), "error": error, "message": message}
            for when, url, error, message in self._recent
        ]
