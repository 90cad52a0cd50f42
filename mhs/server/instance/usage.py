"""What this instance tells the scheduler about hosts and clients.

What has happened is passed on a few times a second, and then forgotten: the scheduler keeps the
counts, so they outlive the instance. What is running and queued is read from the queues on demand.
Clients' counts are exact. Of the hosts, only the busiest and the most troubled are passed on, and
only so many queues are read.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from mhs.engine.channel import OwnedChannel
from mhs.engine.engine import Engine
from mhs.engine.queue_records import Identity
from mhs.engine.traffic import Traffic, TrafficTable
from mhs.engine.waiting import awaited
from mhs.net.loop import Timer
from mhs.server import messages
from mhs.server.messages import Row
from mhs.text import one_line

_SEND_EVERY = 0.25
# Each client's row costs about as much as a page, so with many they are sent less often.
_SECONDS_FOR_A_CLIENT, _LONGEST_INTERVAL = 0.005, 1.0
_MOST_HOSTS = 50  # in a message, for each reason that a host can be of interest
_NOTABLE_MICROSECONDS = 400_000  # a quicker answer is no reason
_MOST_CLIENTS = 250
_MOST_WITHIN_A_ROW = 8
_MOST_QUEUES_LOOKED_AT = 2000
_LONGEST_TEXT = 255


class UsageReporter:
    def __init__(
        self, engine: Engine, send: Callable[[messages.Counts], None], totals: Callable[[], Row]
    ) -> None:
        """`totals` gives the counters of the whole instance, which go along with the counts."""
        self._engine = engine
        self._loop = engine.loop
        self._send = send
        self._totals = totals
        self._interval = _SEND_EVERY
        self._traffic: TrafficTable = defaultdict(Traffic)
        engine.stats.traffic = engine.queue.traffic = self._traffic
        self._timer: Timer | None = None

    # What has happened

    def attend(self) -> None:
        """Call after each turn of the loop."""
        if not self._timer and self._traffic:
            self._timer = self._loop.call_later(self._interval, self.send_counts)

    def send_counts(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if not self._traffic:
            return
        by_client: defaultdict[Identity, dict[str, Traffic]] = defaultdict(dict)
        by_host: defaultdict[str, dict[Identity, Traffic]] = defaultdict(dict)
        for (client, host), traffic in self._traffic.items():
            by_client[client][host] = by_host[host][client] = traffic
        self._traffic.clear()
        by_host.pop("", None)  # requests that were refused before they had one
        hosts = [_host_counts(host, by_host[host]) for host in _notable_hosts(by_host)]
        clients = [_client_counts(client, traffic) for client, traffic in by_client.items()]
        wanted = len(clients) * _SECONDS_FOR_A_CLIENT
        self._interval = min(max(_SEND_EVERY, wanted), _LONGEST_INTERVAL)
        self._send(messages.Counts(hosts, clients, self._totals()))

    # What is going on now

    def snapshot(self, channels: Collection[OwnedChannel]) -> messages.Usage:
        """`channels` are those of the open connections."""
        retrying: defaultdict[str, Counter[str]] = defaultdict(Counter)
        waiting_retries = self._engine.stats.waiting_retries.items()
        for (client, host), count in islice(waiting_retries, _MOST_QUEUES_LOOKED_AT):
            retrying[host][_label(client)] += count
        silences = self._silences()
        names = {
            *self._with_longest_queues(channels),
            *heapq.nlargest(_MOST_HOSTS, retrying, key=lambda name: retrying[name].total()),
            *islice(silences, _MOST_HOSTS),
        }
        hosts = [self._host(name, retrying[name], silences.get(name, 0)) for name in names]
        return messages.Usage(hosts, _connected_clients(channels, self._bytes_under_way()))

    def _silences(self) -> dict[str, float]:
        """For how long hosts have owed an answer, the longest first."""
        silences: dict[str, float] = {}
        for transfer, handle in islice(self._engine.running.items(), _MOST_QUEUES_LOOKED_AT):
            if not (handle.has_final_head or transfer.upload):
                silences.setdefault(transfer.host, max(0.0, self._loop.now - handle.began))
        return silences

    def _bytes_under_way(self) -> Counter[Identity]:
        """Of the longest-running transfers, which are the large ones."""
        sizes: Counter[Identity] = Counter()
        for transfer, handle in islice(self._engine.running.items(), _MOST_QUEUES_LOOKED_AT):
            sizes[transfer.client.queue.identity] += handle.size
        return sizes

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
        return heapq.nlargest(_MOST_HOSTS, lengths, key=lengths.__getitem__)

    def _host(self, name: str, retrying: Counter[str], silent_for: float) -> Row:
        fair_queue = self._engine.queue
        queues = [queue for lease in fair_queue.leases.at(name) for queue in lease.queues]
        users = retrying.copy()
        for queue in queues:
            users[_label(queue.whose[0])] += queue.running + len(queue.waiting)
        longest = max((queue.waiting for queue in queues), key=len, default=None)
        if longest:
            waiting_for = _text(awaited(next(iter(longest)), fair_queue))
        else:
            waiting_for = "a retry" if retrying else ""
        return {
            "host": name[:_LONGEST_TEXT],
            "running": sum(queue.running for queue in queues),
            "queued": sum(len(queue.waiting) for queue in queues) + retrying.total(),
            "waiting_for": waiting_for,
            "silent_for": silent_for,
            "clients": dict(users.most_common(_MOST_WITHIN_A_ROW)),
        }


def _label(client: Identity) -> str:
    return client.name or client.address


def _text(text: str) -> str:
    return one_line(text[:_LONGEST_TEXT])


def _notable_hosts(by_host: dict[str, dict[Identity, Traffic]]) -> Iterable[str]:
    """The busiest, those with the most problems, and the slowest."""
    if len(by_host) <= _MOST_HOSTS:
        return by_host
    sent: dict[str, float] = defaultdict(float)
    problems: dict[str, float] = defaultdict(float)
    waited: dict[str, float] = defaultdict(float)
    for host, by_client in by_host.items():
        for traffic in by_client.values():
            sent[host] += traffic.sent
            if traffic.problems:
                problems[host] += traffic.problems.total()
            if traffic.microseconds > traffic.answers * _NOTABLE_MICROSECONDS:
                waited[host] = max(waited[host], traffic.microseconds / traffic.answers)
    return {
        host
        for figures in (sent, problems, waited)
        for host in heapq.nlargest(_MOST_HOSTS, figures, key=figures.__getitem__)
    }


def _host_counts(host: str, by_client: dict[Identity, Traffic]) -> Row:
    parts, message = by_client.values(), ""
    problems: Counter[str] = Counter()
    users: Counter[str] = Counter()
    for client, traffic in by_client.items():
        if traffic.sent or traffic.problems:  # so not one whom the cache alone has served
            users[_label(client)] += traffic.sent or 1
        if traffic.problems:
            problems.update(traffic.problems)
            message = traffic.message or message
    return {
        "host": host[:_LONGEST_TEXT],
        "counts": {
            "sent": sum(traffic.sent for traffic in parts),
            "failed": sum(traffic.failed for traffic in parts),
            "retries": sum(traffic.retries for traffic in parts),
            "answers": sum(traffic.answers for traffic in parts),
            "microseconds": round(sum(traffic.microseconds for traffic in parts)),
        },
        "problems": problems,
        "message": _text(message),
        "clients": dict(users.most_common(_MOST_WITHIN_A_ROW)),
    }


def _client_counts(client: Identity, by_host: dict[str, Traffic]) -> Row:
    requests = {host: traffic.sent + traffic.unsent for host, traffic in by_host.items()}
    top_hosts = heapq.nlargest(_MOST_WITHIN_A_ROW, requests, key=requests.__getitem__)
    parts = by_host.values()
    return {
        "name": client.name,
        "address": client.address,
        "counts": {
            "requests": sum(requests.values()),
            "bytes": sum(traffic.bytes for traffic in parts),
            "cache_hits": sum(traffic.cache_hits for traffic in parts),
            "failed": sum(traffic.failed for traffic in parts),
            "cancelled": sum(traffic.cancelled for traffic in parts),
        },
        "hosts": {
            host[:_LONGEST_TEXT]: requests[host] for host in top_hosts if host and requests[host]
        },
    }


def _connected_clients(
    channels: Collection[OwnedChannel], bytes_under_way: Counter[Identity]
) -> list[Row]:
    connected: defaultdict[Identity, list[OwnedChannel]] = defaultdict(list)
    for channel in channels:
        connected[channel.queue.identity].append(channel)
    rows: list[Row] = [
        {
            "name": client.name,
            "address": client.address,
            "connections": len(own),
            "pages": sum(channel.pages for channel in own),
            "running": sum(channel.queue.running for channel in own),
            "bytes_under_way": bytes_under_way[client],
        }
        for client, own in connected.items()
    ]
    return heapq.nlargest(_MOST_CLIENTS, rows, key=lambda row: row["pages"])
