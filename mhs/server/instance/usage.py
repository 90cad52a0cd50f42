"""Which hosts and clients keep this instance busy.

Nothing here is called for a page. The queue counts its starts by origin queue, and those counts are
collected a few times a second. What is running and queued is read from the queues on demand.
However many hosts there are, only the busiest are remembered, and only so many queues are read.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from mhs.engine.channel import OwnedChannel
from mhs.engine.engine import Engine
from mhs.engine.queue_records import Identity, OriginQueue
from mhs.net.loop import Timer
from mhs.server.busiest import ERROR_SECONDS, RATE_SECONDS, Row, client_load, host_load

_COLLECT_EVERY = 0.25
_CLIENT_REMEMBERED_FOR = 300.0
_MOST_CLIENTS = 500
_MOST_IN_A_SECOND = 100  # hosts, or pairs of client and host
_MOST_HOSTS_OF_A_CLIENT = 32
_MOST_QUEUES_LOOKED_AT = 2000
_REPORTED = 40  # more than the status shows, since the scheduler adds the instances' rows up
_REPORTED_WITHIN_A_ROW = 8
_LONGEST_HOST = 255

K = TypeVar("K")


@dataclass(slots=True)
class _Second:
    """What was collected in one second."""

    began: float
    ended: float = 0.0
    starts: Counter[tuple[Identity, str]] = field(default_factory=Counter)  # by client and host
    client_starts: Counter[Identity] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)  # by host


@dataclass(slots=True)
class _History:
    """What one client has done."""

    active_at: float = 0.0
    requests: int = 0
    hosts: Counter[str] = field(default_factory=Counter)


class Usage:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = engine.loop
        self._started: defaultdict[OriginQueue, int] = defaultdict(int)
        engine.queue.started = self._started
        self._failed = engine.stats.failed_hosts
        self._seconds: deque[_Second] = deque(maxlen=ERROR_SECONDS)
        self._histories: OrderedDict[Identity, _History] = OrderedDict()  # the latest last
        self._timer: Timer | None = None
        self._uncollected_since = 0.0

    def attend(self) -> None:
        """Call after each turn of the loop."""
        if not self._timer and (self._started or self._failed):
            self._uncollected_since = self._loop.now
            self._timer = self._loop.call_later(_COLLECT_EVERY, self._collect)

    def _collect(self) -> None:
        self.attend()
        if not self._timer:  # nothing has happened
            return
        self._timer.cancel()
        self._timer, now = None, self._loop.now
        if not self._seconds or self._uncollected_since - self._seconds[-1].began >= 1:
            self._seconds.append(_Second(self._uncollected_since))
        second = self._seconds[-1]
        second.ended = now
        by_client: defaultdict[Identity, defaultdict[str, int]] = defaultdict(
            lambda: defaultdict(int)
        )
        for queue, count in self._started.items():
            by_client[queue.owner][queue.lease.lane.host[:_LONGEST_HOST]] += count
        self._started.clear()
        for identity, hosts in by_client.items():
            history = self._history_of(identity)
            total = sum(hosts.values())
            history.active_at = now
            history.requests += total
            second.client_starts[identity] += total
            for host in heapq.nlargest(_MOST_IN_A_SECOND, hosts, key=hosts.__getitem__):
                second.starts[identity, host] += hosts[host]
                history.hosts[host] += hosts[host]
            _trim(history.hosts, _MOST_HOSTS_OF_A_CLIENT)
        for host, count in self._failed.items():
            second.failures[host[:_LONGEST_HOST]] += count
        self._failed.clear()
        _trim(second.starts, _MOST_IN_A_SECOND)
        _trim(second.client_starts, _MOST_IN_A_SECOND)
        _trim(second.failures, _MOST_IN_A_SECOND)

    def _history_of(self, identity: Identity) -> _History:
        histories = self._histories
        history = histories.setdefault(identity, _History())
        histories.move_to_end(identity)
        if len(histories) > _MOST_CLIENTS:
            histories.popitem(last=False)
        return history

    def _last(self, seconds: float) -> Iterator[tuple[_Second, float]]:
        """Each with the share of it that lies within that time, so that a steady rate shows so."""
        since = self._loop.now - seconds
        for second in self._seconds:
            if second.began >= since:
                yield second, 1.0
            elif second.ended > since:
                yield second, (second.ended - since) / (second.ended - second.began)

    def report(self, channels: Collection[OwnedChannel]) -> dict[str, Any]:
        """The busiest hosts and clients. `channels` are those of the open connections."""
        self._collect()
        return {"hosts": self._hosts(channels), "clients": self._clients(channels)}

    def _hosts(self, channels: Collection[OwnedChannel]) -> list[Row]:
        starts: defaultdict[str, dict[Identity, float]] = defaultdict(dict)
        for second, share in self._last(RATE_SECONDS):
            for (identity, name), count in second.starts.items():
                starts[name][identity] = starts[name].get(identity, 0) + count * share
        failures: Counter[str] = Counter()
        for second, _ in self._last(ERROR_SECONDS):
            failures.update(second.failures)
        names = {
            *heapq.nlargest(_REPORTED, starts, key=lambda name: sum(starts[name].values())),
            *dict(failures.most_common(_REPORTED)),
            *self._with_longest_queues(channels),
        }
        rows = [self._host(name, starts.get(name, {}), failures[name]) for name in names]
        return heapq.nlargest(_REPORTED, rows, key=host_load)

    def _with_longest_queues(self, channels: Collection[OwnedChannel]) -> Iterable[str]:
        # A long queue lasts, so it is soon among its client's oldest. Or its transfers last.
        clients = [channel.queue for channel in channels if channel.queue.origins]
        each = max(2, _MOST_QUEUES_LOOKED_AT // max(1, len(clients)))
        queues = {queue for client in clients for queue in islice(client.origins.values(), each)}
        running = islice(self._engine.running, _MOST_QUEUES_LOOKED_AT)
        queues.update(transfer.queue for transfer in running if transfer.queue)
        lengths: defaultdict[str, int] = defaultdict(int)
        for queue in queues:
            lengths[queue.lease.lane.host] += queue.running + len(queue.waiting)
        return heapq.nlargest(_REPORTED, lengths, key=lengths.__getitem__)

    def _host(self, name: str, starts: dict[Identity, float], errors: int) -> Row:
        queues = [queue for lease in self._engine.queue.leases.at(name) for queue in lease.queues]
        users: Counter[str] = Counter()
        for identity, count in starts.items():
            users[identity.name or identity.address] += round(count)
        for queue in queues:
            users[queue.owner.name or queue.owner.address] += queue.running + len(queue.waiting)
        return {
            "host": name[:_LONGEST_HOST],
            "running": sum(queue.running for queue in queues),
            "queued": sum(len(queue.waiting) for queue in queues),
            "rate": sum(starts.values()) / RATE_SECONDS,
            "errors": errors,
            "clients": dict(users.most_common(_REPORTED_WITHIN_A_ROW)),
        }

    def _clients(self, channels: Collection[OwnedChannel]) -> list[Row]:
        connected: defaultdict[Identity, list[OwnedChannel]] = defaultdict(list)
        for channel in channels:
            connected[channel.queue.identity].append(channel)
        starts: defaultdict[Identity, float] = defaultdict(float)
        for second, share in self._last(RATE_SECONDS):
            for identity, count in second.client_starts.items():
                starts[identity] += count * share
        since = self._loop.now - _CLIENT_REMEMBERED_FOR
        histories = {
            identity: history
            for identity, history in reversed(self._histories.items())
            if history.active_at > since or identity in connected
        }
        rows = {}
        for identity in (*histories, *(connected.keys() - histories.keys())):
            own, history = connected.get(identity, ()), histories.get(identity)
            pages = sum(channel.pages for channel in own)
            if history or pages or identity.name:  # so not a monitor, or the status page itself
                rows[identity] = {
                    **identity._asdict(),
                    "connections": len(own),
                    "pages": pages,
                    "running": sum(channel.queue.running for channel in own),
                    "requests": history.requests if history else 0,
                    "rate": starts[identity] / RATE_SECONDS,
                }
        busiest = heapq.nlargest(_REPORTED, rows, key=lambda identity: client_load(rows[identity]))
        return [rows[each] | {"hosts": _top_hosts(histories.get(each))} for each in busiest]


def _top_hosts(history: _History | None) -> dict[str, int]:
    return dict(history.hosts.most_common(_REPORTED_WITHIN_A_ROW)) if history else {}


def _trim(counts: Counter[K], most: int) -> None:
    if len(counts) > most:
        kept = dict(counts.most_common(most))
        counts.clear()
        counts.update(kept)
