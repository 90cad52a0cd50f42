"""What an engine has done since it started."""

import math
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from mhs.engine.queue_records import ClientAndHost, Identity
from mhs.engine.traffic import Traffic, TrafficTable
from mhs.http.hops import HopFailure
from mhs.result import Result
from mhs.text import one_line, redact

CACHE_COUNTERS = ("cache_hit", "cache_revalidated", "cache_shared", "cache_stale", "cache_miss")
URL_IN_A_MESSAGE = re.compile(r"(?:https?|ftps?)://\S+", re.IGNORECASE)
_LONGEST_URL_KEPT = 4096
_RECENT_ERRORS = 20
_RARE_ERRORS_STAY_FOR = 600.0  # seconds


def shown(url: str) -> str:
    """A URL for other people's eyes: without password or query, which may hold a key."""
    path, question, _ = redact(url).partition("#")[0].partition("?")
    return one_line(path[:300]) + ("?…" if question else "")


def shown_message(message: str) -> str:
    """A failure's message for other people's eyes. It may quote URLs, such as a redirect's."""
    return one_line(URL_IN_A_MESSAGE.sub(lambda url: shown(url[0]), message))


def errors_to_show(errors: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The latest few, the latest first. A flood of one error leaves room for the other kinds."""
    long_ago = time.time() - _RARE_ERRORS_STAY_FOR
    seen: Counter[str] = Counter()

    def priority(error: dict[str, Any]) -> float:
        seen[error["error"]] += 1
        return math.inf if error["time"] < long_ago else seen[error["error"]]

    latest_first = sorted(errors, key=lambda error: -error["time"])
    chosen = sorted(latest_first, key=priority)[:_RECENT_ERRORS]
    return sorted(chosen, key=lambda error: -error["time"])


class _RunningHop(Protocol):
    size: int


class _RecentError(NamedTuple):
    time: float
    client: Identity
    url: str
    error: str
    message: str


class Stats:
    def __init__(self, running: Iterable[_RunningHop] = ()) -> None:
        self.succeeded = 0
        self.cancelled = 0
        self.retries = 0
        self.bytes = 0  # of hops that have ended
        self.cache = dict.fromkeys(CACHE_COUNTERS, 0)
        self.traffic: TrafficTable | None = None  # counted if somebody puts a table here
        self.waiting_retries: Counter[ClientAndHost] = Counter()
        self._owners_of_retries: dict[object, ClientAndHost] = {}  # by transfer
        self._running = running
        self._bytes_shown = 0
        self._failed: Counter[str] = Counter()
        self._recent: defaultdict[str, deque[_RecentError]] = defaultdict(  # by error
            lambda: deque(maxlen=_RECENT_ERRORS)
        )

    def add_to_counter(self, name: str) -> None:
        self.cache[name] += 1

    def traffic_of(self, whose: ClientAndHost) -> Traffic:
        """Without a table, what is added to it is thrown away."""
        return Traffic() if self.traffic is None else self.traffic[whose]

    def note_hop(self, whose: ClientAndHost, size: int, host_time: int = 0) -> None:
        """`host_time` is the microseconds until its first byte, or 0 if that says nothing."""
        self.bytes += size
        if self.traffic is not None:
            traffic = self.traffic[whose]
            traffic.bytes += size
            if host_time:
                traffic.answers += 1
                traffic.microseconds += host_time

    def note_unsent(self, whose: ClientAndHost, failure: HopFailure | None) -> None:
        """A hop has ended without reaching its host."""
        if self.traffic is not None:
            traffic = self.traffic[whose]
            traffic.unsent += 1
            # A deadline that passes in the queue says nothing about the host.
            if failure and failure.name != "deadline":
                traffic.note_problem(0, failure)

    def note_cache_hit(self, result: Result, whose: ClientAndHost) -> None:
        if self.traffic is not None:
            traffic = self.traffic[whose]
            traffic.cache_hits += 1
            traffic.bytes += int(result.facts.size)

    def note_failure(self, result: Result, whose: ClientAndHost) -> None:
        assert result.error
        client, host = whose
        traffic = self.traffic_of(whose)
        traffic.failed += 1
        traffic.unsent += not host  # it was refused before it had a hop
        self._failed[result.error] += 1
        self._remember(client, result.url, result.error, result.message)

    def note_cancel(self, whose: ClientAndHost) -> None:
        self.cancelled += 1
        self.traffic_of(whose).cancelled += 1

    def note_client_left(self, client: Identity, unfinished: int, example_url: str) -> None:
        """A single cancel is routine, as for a race's losers. This is a client that gave up."""
        transfers = "1 transfer" if unfinished == 1 else f"{unfinished} transfers"
        message = f"the client left with {transfers} unfinished"
        self._remember(client, example_url, "cancelled", message)

    def _remember(self, client: Identity, url: str, error: str, message: str) -> None:
        # A URL that was refused for its length may have megabytes.
        url = shown(url) if len(url) > _LONGEST_URL_KEPT else url
        self._recent[error].append(_RecentError(time.time(), client, url, error, message))

    def begin_retry_wait(self, transfer: object, whose: ClientAndHost) -> None:
        self._owners_of_retries[transfer] = whose
        self.waiting_retries[whose] += 1
        self.traffic_of(whose).retries += 1

    def end_retry_wait(self, transfer: object) -> None:
        """It does nothing for a transfer that isn't waiting for a retry."""
        if whose := self._owners_of_retries.pop(transfer, None):
            self.waiting_retries[whose] -= 1
            if not self.waiting_retries[whose]:
                del self.waiting_retries[whose]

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
        errors = errors_to_show(each._asdict() for kind in self._recent.values() for each in kind)
        return [
            error
            | {
                "client": error["client"].name,
                "address": error["client"].address,
                "url": shown(error["url"]),
                "message": shown_message(error["message"]),
            }
            for error in errors
        ]
