"""Work items that wait for their host, handed out so that a run needs few connections.

A host that has begun goes on before another begins, so its connections are used while they are
open. The longest begins first, or it would run on alone at the end.

A list sorted by host keeps many hosts busy only if the run reads far ahead. So a host's queue
keeps its two ends in memory and its middle in a scratch database, in blocks.

Nothing here paces a host: that is the engine's work. This queue only keeps the items of a slow
host from filling the engine while other hosts have room.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Mapping

from mhs.bulk.model import WorkItem
from mhs.bulk.scratch import scratch_database

MAX_WAITING = 5_000_000
MAX_IN_MEMORY = 100_000
_BLOCK = 100
_FEW = 2  # items that wait in the engine, so that it has the next at hand
_REPORTS_TO_TELL = 2  # whether a host has a backlog


class _Host:
    __slots__ = ("active", "begun", "blocks", "head", "limit", "line", "name", "share", "tail")

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.limit = limit
        self.head: deque[WorkItem] = deque()  # empty only if no item waits at all
        self.blocks: deque[int] = deque()
        self.tail: list[WorkItem] = []
        self.active = 0
        self.begun = False
        self.share = math.inf  # of the whole run, as its latest item has it
        self.line: _Line | None = None  # where it stands, if it may start an item

    @property
    def waiting(self) -> int:
        return len(self.head) + _BLOCK * len(self.blocks) + len(self.tail)


_Line = OrderedDict[str, _Host]


class HostQueue:
    """Hands out at most `limit` items of a host at once.

    While more than `crowded_at` are out in all, a host begins with a few, until `note_backlogs`
    has had the time to name it. Nor does it then get more than its `host_share` of that number.
    It may always have that share, since the engine gives slots out by how many items wait.
    """

    def __init__(self, limit: int, crowded_at: int = MAX_WAITING) -> None:
        self._limit = limit
        self._crowded_at = crowded_at
        self._out = 0
        self._narrowed: dict[str, int] = {}  # each with the reports to go until it is widened
        self._hosts: dict[str, _Host] = {}
        self._begun: _Line = OrderedDict()
        self._new: dict[int, _Line] = {}  # by the bit length of how many wait
        self._past_share: _Line = OrderedDict()
        self._store = scratch_database("blocks (items)")
        self._waiting = 0
        self._stored = 0

    def __len__(self) -> int:
        return self._waiting

    @property
    def has_room(self) -> bool:
        return self._waiting < MAX_WAITING and self._waiting - self._stored < MAX_IN_MEMORY

    @property
    def host_count(self) -> int:
        """How many have items that wait or are out."""
        return len(self._hosts)

    def count_of(self, name: str) -> int:
        """The host's items that wait or are out."""
        host = self._hosts.get(name)
        return host.active + host.waiting if host else 0

    def add(self, item: WorkItem) -> None:
        self._waiting += 1
        host = self._hosts.get(item.host)
        if host is None:
            host = self._hosts[item.host] = _Host(item.host, self._limit)
        host.share = item.host_share or host.share
        if len(host.head) < _BLOCK and not host.tail and not host.blocks:
            host.head.append(item)
        else:
            host.tail.append(item)
            if len(host.tail) == _BLOCK:
                self._spill(host)
        self._review(host)

    def pop(self, may_begin: bool = True) -> WorkItem | None:
        """An item that may start now. Each is followed by a call of `done`."""
        line = self._begun
        if not line and may_begin and self._new:
            line = self._longest_new()
        if not line and self._out < self._crowded_at:
            line = self._past_share
        if not line:
            return None
        host = line.popitem(last=False)[1]
        host.line, host.begun = None, True
        item = host.head.popleft()
        if not host.head:
            self._refill(host)
        self._waiting -= 1
        if self._out > self._crowded_at and host.head and not host.active:
            host.limit = min(host.limit, self._narrow_limit(host, 0))
            self._narrowed.setdefault(host.name, _REPORTS_TO_TELL)
        self._out += 1
        host.active += 1
        self._review(host)
        return item

    def with_share(self, item: WorkItem) -> WorkItem:
        """An item that is out, for a worker that sees only a part of the list."""
        if (own := self.count_of(item.host)) == 1:
            return item
        return item._replace(host_share=own / (self._out + self._waiting))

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
                self.limit_host(name, self._narrow_limit(host, host.active - waiting[name]))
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
        self._review(host)
        return items

    def close(self) -> None:
        self._store.close()

    def _narrow_limit(self, host: _Host, running: int) -> int:
        return max(_FEW + 2 * max(0, running), int(min(host.share, 1) * self._crowded_at))

    def _longest_new(self) -> _Line:
        while self._new:
            longest = max(self._new)
            if self._new[longest]:
                return self._new[longest]
            del self._new[longest]
        return OrderedDict()

    def _line_for(self, host: _Host) -> _Line | None:
        if not host.head or host.active >= host.limit:
            return None
        if not host.begun:
            length = host.waiting.bit_length()
            if length not in self._new:
                self._new[length] = OrderedDict()
            return self._new[length]
        is_within_share = host.active < host.share * self._crowded_at
        return self._begun if is_within_share else self._past_share

    def _review(self, host: _Host) -> None:
        line = self._line_for(host)
        if line is not host.line:
            if host.line is not None:
                del host.line[host.name]
            if line is not None:
                line[host.name] = host
            host.line = line
        if not (host.head or host.active):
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
