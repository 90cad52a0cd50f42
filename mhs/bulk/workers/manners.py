"""How many calls a host is given, where it wants fewer than the run's limits allow. No I/O."""

import time

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import WorkItem
from mhs.client.calls import OnProgress
from mhs.result import Progress, Result

_SHORT_WAIT = 0.5  # seconds in the engine's queue that are no sign of a Crawl-delay
_WAITS_PER_TRANSFER = 4  # nor is a wait of up to this many times the transfer's own time
_GROWTH = 3  # further calls, for each that has started without delay
_SHORTEST_REST, _LONGEST_REST = 0.5, 15.0  # seconds


class SlowStart:
    """Keeps the calls that wait out a Crawl-delay from filling a fetcher's window.

    Only the engine knows a host's delay. So a host begins with one call, gets more while its calls
    start promptly, and loses them when they don't.
    """

    def __init__(self, queue: HostQueue) -> None:
        self._queue = queue

    def watching(self, item: WorkItem, on_progress: OnProgress | None) -> OnProgress:
        """`on_progress`, which also notices that a long call has started."""
        has_started = False

        def watch(progress: Progress) -> None:
            nonlocal has_started
            if not has_started and progress.state != "queued":
                has_started = True
                self._queue.widen(item, 1)
            if on_progress:
                on_progress(progress)

        return watch

    def note(self, item: WorkItem, result: Result) -> None:
        if result.error == "robots":
            return  # it was refused without waiting for its turn
        queued, _, _, total = result.timings
        if queued <= max(_SHORT_WAIT, _WAITS_PER_TRANSFER * (total - queued)):
            self._queue.widen(item, _GROWTH)
        else:
            self._queue.narrow(item)


class BusyHosts:
    """Waits out the status 429, after the engine's own retries, by asking ever more slowly."""

    def __init__(self, queue: HostQueue, max_wait: float) -> None:
        self._queue = queue
        self._max_wait = max_wait
        self._since: dict[str, float] = {}  # when each host began to answer nothing else

    def answered(self, item: WorkItem) -> None:
        self._since.pop(item.host, None)

    def refused(self, item: WorkItem) -> list[WorkItem]:
        """Queue the item again. Once its host has had its time, gives all that host's items."""
        now = time.monotonic()
        waited = now - self._since.setdefault(item.host, now)
        self._queue.add(item)  # at the end, since it may be this URL alone that is refused
        if waited >= self._max_wait:
            return self._queue.withdraw(item)
        self._queue.narrow(item)
        rest = min(max(_SHORTEST_REST, waited / 2), _LONGEST_REST, self._max_wait - waited)
        self._queue.rest(item, rest)
        return []
