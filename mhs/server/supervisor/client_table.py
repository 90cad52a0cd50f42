"""The clients in the status, with what each has done since the server started. No I/O.

Connections with the same name and address are one client. As for hosts, the number of names that
get a label in the metrics is bounded over the server's life.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from mhs.server.messages import Row
from mhs.server.supervisor.recent import RecentRate
from mhs.text import one_line

CLIENT_COUNTS = ("requests", "bytes", "cache_hits", "failed", "cancelled")
_GAUGES = ("connections", "pages", "running", "bytes_under_way")

_SHOWN = 250
_SHOWN_WITHIN_A_ROW = 5
_MOST_REMEMBERED = 10_000  # beyond that, the one that has been idle longest is forgotten
_MOST_LOOKED_AT = 1000  # of the latest, for the busiest
_MOST_HOSTS_OF_A_CLIENT = 32
_MOST_LABELS = 250

_NameAndAddress = tuple[str, str]


class _ClientHistory:
    __slots__ = ("counts", "hosts", "rate")

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.hosts: Counter[str] = Counter()
        self.rate = RecentRate()


_NO_HISTORY = _ClientHistory()


class ClientTable:
    def __init__(self, is_configured: Callable[[str], bool] = lambda name: False) -> None:
        """A name from the config gets a label however many others have been claimed."""
        self._is_configured = is_configured
        self._histories: OrderedDict[_NameAndAddress, _ClientHistory] = OrderedDict()  # latest last
        # For each name that has a label. A sum of the rows would fall when one of them is left out.
        self._totals_by_name: dict[str, Counter[str]] = {}

    def add(self, rows: Iterable[Row], now: float) -> None:
        """Take in the clients of an instance's Counts."""
        for row in rows:
            client = row["name"], row["address"]
            history = self._histories.pop(client, None) or _ClientHistory()
            self._histories[client] = history
            history.counts.update(row["counts"])
            history.rate.add(row["counts"]["requests"], now)
            history.hosts.update(row["hosts"])
            if len(history.hosts) > _MOST_HOSTS_OF_A_CLIENT:
                kept = history.hosts.most_common(_MOST_HOSTS_OF_A_CLIENT // 2)
                history.hosts = Counter(dict(kept))
            if self._has_label(row["name"]):
                self._totals_by_name[row["name"]].update(row["counts"])
        while len(self._histories) > _MOST_REMEMBERED:
            self._histories.popitem(last=False)

    def totals_of(self, name: str) -> dict[str, int]:
        totals = self._totals_by_name.get(name, Counter())
        return {key: totals[key] for key in CLIENT_COUNTS}

    def _has_label(self, name: str) -> bool:
        totals = self._totals_by_name
        if (
            name
            and name not in totals
            and (len(totals) < _MOST_LABELS or self._is_configured(name))
        ):
            totals[name] = Counter(dict.fromkeys(CLIENT_COUNTS, 0))
        return name in totals

    def status(self, live_rows: Iterable[Row], now: float) -> Row:
        """The status's members about clients. `live_rows` are those of the instances' Usage."""
        live: defaultdict[_NameAndAddress, Counter[str]] = defaultdict(Counter)
        for row in live_rows:
            client = row["name"], row["address"]
            # This leaves out a monitor, and the status page itself.
            if row["name"] or row["pages"] or client in self._histories:
                live[client].update({name: row[name] for name in _GAUGES})
        known = len(self._histories) + sum(client not in self._histories for client in live)
        candidates = dict.fromkeys([*islice(reversed(self._histories), _MOST_LOOKED_AT), *live])

        def load(client: _NameAndAddress) -> tuple[float, int, int]:
            history, gauges = self._histories.get(client, _NO_HISTORY), live[client]
            recent = gauges["pages"] + history.rate.events(now)
            return recent, gauges["connections"], history.counts["requests"]

        shown = heapq.nlargest(_SHOWN, candidates, key=load)
        rows = [self._row(client, live[client], now) for client in shown]
        return {
            "clients": rows,
            "clients_not_shown": known - len(rows),
            "totals_by_name": {name: dict(counts) for name, counts in self._totals_by_name.items()},
        }

    def _row(self, client: _NameAndAddress, gauges: Counter[str], now: float) -> Row:
        name, address = client
        history = self._histories.get(client, _NO_HISTORY)
        hosts = history.hosts.most_common(_SHOWN_WITHIN_A_ROW)
        return {
            "name": name,
            "address": address,
            **{key: gauges[key] for key in _GAUGES},
            **{key: history.counts[key] for key in CLIENT_COUNTS},
            "rate": history.rate.per_second(now),
            "hosts": [{"host": one_line(host), "requests": count} for host, count in hosts],
            "in_metrics": self._has_label(name),
        }
