"""Work items that wait for their host, handed out host by host in turn.

A list sorted by host keeps many hosts busy only if the run reads far ahead. So a host's queue
keeps its two ends in memory and its middle in a scratch database, in blocks.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable

from mhs.bulk.model import WorkItem
from mhs.bulk.scratch import scratch_database
from mhs.limits.pace import Pace

MAX_WAITING = 5_000_000
MAX_IN_MEMORY = 100_000
_BLOCK = 100


class _Host:
    __slots__ = (
        "active",
        "blocks",
        "head",
        "limit",
        "listed",
        "name",
        "pace",
        "resting",
        "tail",
    )

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.limit = limit
        self.head: deque[WorkItem] = deque()  # empty only if no item waits at all
        self.blocks: deque[int] = deque()
        self.tail: list[WorkItem] = []
        self.active = 0
        self.pace: Pace | None = None
        self.resting = False  # whether it is among the timers
        self.listed = False  # whether it is among the ready


class HostQueue:
    """Hands out at most `limit` items of a host at once.

    With `slow_start`, a host begins with one, and has to earn the others through `widen`.
    """

    def __init__(
        self, limit: int, clock: Callable[[], float] = time.monotonic, slow_start: bool = False
    ) -> None:
        self._limit = limit
        self._first_limit = 1 if slow_start else limit
        self._clock = clock
        self._hosts: dict[str, _Host] = {}
        self._ready: deque[_Host] = deque()
        self._timers: list[tuple[float, str]] = []
        self._store = scratch_database("blocks (items)")
        self._waiting = 0
        self._stored = 0

    def __len__(self) -> int:
        return self._waiting

    @property
    def has_room(self) -> bool:
        return self._waiting < MAX_WAITING and self._waiting - self._stored < MAX_IN_MEMORY

    def add(self, item: WorkItem) -> None:
        self._waiting += 1
        host = self._hosts.get(item.host)
        if host is None:
            host = self._hosts[item.host] = _Host(item.host, self._first_limit)
        if len(host.head) < _BLOCK and not host.tail and not host.blocks:
            host.head.append(item)
            self._review(host)
            return
        host.tail.append(item)
        if len(host.tail) == _BLOCK:
            self._spill(host)

    def pop(self) -> WorkItem | None:
        """An item that may start now. Each is followed by a call of `done`."""
        if self._timers:
            self.end_rests()
        while self._ready:
            host = self._ready.popleft()
            host.listed = False
            if host.resting or host.active >= host.limit:
                continue
            item = host.head.popleft()
            if not host.head:
                self._refill(host)
            self._waiting -= 1
            host.active += 1
            self._review(host)
            return item
        return None

    def admit(self, item: WorkItem) -> bool:
        """Count an item as handed out, ahead of those that wait, if its host has room now."""
        host = self._hosts.get(item.host)
        if host is None:
            host = self._hosts[item.host] = _Host(item.host, self._first_limit)
        if host.resting or host.active >= self._limit:
            return False
        host.active += 1
        return True

    def end_rests(self) -> None:
        """Those that are due."""
        while self._timers and self._timers[0][0] <= self._clock():
            host = self._hosts[heapq.heappop(self._timers)[1]]
            host.resting = False
            self._review(host)

    def done(self, item: WorkItem) -> None:
        host = self._hosts[item.host]
        host.active -= 1
        self._review(host)

    def put_back(self, item: WorkItem) -> None:
        """Make an item that is out the next of its host, for when it is `done`."""
        self._hosts[item.host].head.appendleft(item)
        self._waiting += 1

    def widen(self, item: WorkItem, count: int) -> None:
        """Let the host of an item that is out have that many more at once, within the limit."""
        host = self._hosts[item.host]
        host.limit = min(self._limit, host.limit + count)
        self._review(host)

    def narrow(self, item: WorkItem) -> None:
        """Halve what the host of an item that is out may have at once."""
        host = self._hosts[item.host]
        host.limit = max(1, host.limit // 2)

    def keep_pace(self, item: WorkItem, rate: float) -> None:
        """Count the item that was just handed out against a number a second for its host."""
        host, now = self._hosts[item.host], self._clock()
        if not host.pace or host.pace.rate != rate:
            host.pace = Pace(rate, now)
        pace = host.pace
        pace.available(now)
        pace.take(1)
        # A host without items is forgotten after its rest, and its pace with it.
        seconds = pace.seconds_until_next() if host.head else pace.seconds_until_full()
        if seconds:
            self.rest(item, seconds)

    def rest(self, item: WorkItem, seconds: float) -> None:
        """Hand out nothing for the host of an item that is out, unless it is resting already."""
        host = self._hosts[item.host]
        if not host.resting:
            host.resting = True
            heapq.heappush(self._timers, (self._clock() + seconds, host.name))

    def withdraw(self, item: WorkItem) -> list[WorkItem]:
        """Take away all that wait for the host of an item that is out."""
        host = self._hosts[item.host]
        items: list[WorkItem] = []
        while host.head:
            items += host.head
            host.head.clear()
            self._refill(host)
        self._waiting -= len(items)
        if host.listed:
            host.listed = False
            self._ready.remove(host)
        return items

    def next_due(self) -> float | None:
        """Seconds until a host's rest ends."""
        return max(0, self._timers[0][0] - self._clock()) if self._timers else None

    def close(self) -> None:
        self._store.close()

    def _review(self, host: _Host) -> None:
        if host.listed or host.resting:
            return
        if host.head:
            if host.active < host.limit:
                host.listed = True
                self._ready.append(host)
        elif not host.active:
            del self._hosts[host.name]

    def _spill(self, host: _Host) -> None:
        import pickle

        block = pickle.dumps(list(map(tuple, host.tail)))
        row = self._store.execute("INSERT INTO blocks VALUES (?)", (block,)).lastrowid
        assert row is not None
        host.blocks.append(row)
        host.tail = []
        self._stored += _BLOCK

    def _refill(self, host: _Host) -> None:
        if not host.blocks:
            host.head.extend(host.tail)
            host.tail = []
            return
        import pickle

        row = (host.blocks.popleft(),)
        (block,) = self._store.execute("SELECT items FROM blocks WHERE rowid = ?", row).fetchone()
        self._store.execute("DELETE FROM blocks WHERE rowid = ?", row)
        host.head.extend(map(WorkItem._make, pickle.loads(block)))
        self._stored -= _BLOCK
