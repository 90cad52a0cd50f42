"""Work items that wait for their host, handed out host by host in turn.

A list sorted by host keeps many hosts busy only if the run reads far ahead. So a host's queue
keeps its two ends in memory and its middle in a scratch database, in blocks.

Nothing here paces a host: that is the engine's work. This queue only keeps the items of a slow
host from filling the engine while other hosts have room.
"""

from collections import deque
from collections.abc import Mapping

from mhs.bulk.model import WorkItem
from mhs.bulk.scratch import scratch_database

MAX_WAITING = 5_000_000
MAX_IN_MEMORY = 100_000
_BLOCK = 100
_FEW = 2  # items that wait in the engine, so that it has the next at hand
_REPORTS_TO_TELL = 2  # whether a host has a backlog


class _Host:
    __slots__ = ("active", "blocks", "head", "limit", "listed", "name", "tail")

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.limit = limit
        self.head: deque[WorkItem] = deque()  # empty only if no item waits at all
        self.blocks: deque[int] = deque()
        self.tail: list[WorkItem] = []
        self.active = 0
        self.listed = False  # whether it is among the ready


class HostQueue:
    """Hands out at most `limit` items of a host at once.

    While more than `crowded_at` are out in all, a host begins with a few, until `note_backlogs`
    has had the time to name it.
    """

    def __init__(self, limit: int, crowded_at: int = MAX_WAITING) -> None:
        self._limit = limit
        self._crowded_at = crowded_at
        self._out = 0
        self._narrowed: dict[str, int] = {}  # each with the reports to go until it is widened
        self._hosts: dict[str, _Host] = {}
        self._ready: deque[_Host] = deque()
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
            host = self._hosts[item.host] = _Host(item.host, self._limit)
        if len(host.head) < _BLOCK and not host.tail and not host.blocks:
            host.head.append(item)
            self._review(host)
            return
        host.tail.append(item)
        if len(host.tail) == _BLOCK:
            self._spill(host)

    def pop(self) -> WorkItem | None:
        """An item that may start now. Each is followed by a call of `done`."""
        while self._ready:
            host = self._ready.popleft()
            host.listed = False
            if host.active >= host.limit:
                continue
            item = host.head.popleft()
            if not host.head:
                self._refill(host)
            self._waiting -= 1
            if self._out > self._crowded_at and host.head and not host.active:
                host.limit = min(host.limit, _FEW)
                self._narrowed.setdefault(host.name, _REPORTS_TO_TELL)
            self._out += 1
            host.active += 1
            self._review(host)
            return item
        return None

    def done(self, item: WorkItem) -> None:
        host = self._hosts[item.host]
        self._out -= 1
        host.active -= 1
        self._review(host)

    def put_back(self, item: WorkItem) -> None:
        """Make an item that is out the next of its host, for when it is `done`."""
        self._hosts[item.host].head.appendleft(item)
        self._waiting += 1

    def note_backlogs(self, waiting: Mapping[str, int]) -> None:
        """`waiting` says how many items wait in the engine, for each host that has a backlog."""
        before, self._narrowed = self._narrowed, {}
        for name in before.keys() | waiting.keys():
            if not (host := self._hosts.get(name)):
                continue
            if name in waiting:
                self._narrowed[name] = 1
                self.limit_host(name, _FEW + 2 * max(0, host.active - waiting[name]))
            elif before[name] > 1:
                self._narrowed[name] = before[name] - 1
            else:
                self.limit_host(name, self._limit)

    def limit_host(self, name: str, limit: int) -> None:
        """For a host that has items here."""
        host = self._hosts[name]
        host.limit = min(limit, self._limit)
        self._review(host)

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

    def close(self) -> None:
        self._store.close()

    def _review(self, host: _Host) -> None:
        if host.listed:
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
