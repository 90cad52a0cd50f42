"""The hosts in the status: what the instances have told of each, and which are in trouble. No I/O.

A monitor stores a series for each label that it has ever seen. So the number of hosts that get a
label in the metrics is bounded over the server's life, and not just in each scrape.

The hosts in trouble, and then the others, are ranked by load: the sum of running transfers, queued
ones, requests in the last 10 s and problems, plus 10 if the host is slowed.
"""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mhs.limits.broker import LimitsOfHost, SlowedHost
from mhs.server.messages import Row
from mhs.server.supervisor.recent import LastMinute, RecentRate
from mhs.text import one_line

TROUBLES = ("throttling", "refusing", "failing", "dns", "tls", "slow")

# Other problems, such as a 404 or a body past max_body, say nothing about the host's health.
_TROUBLE_OF_PROBLEM = {
    "429": "throttling",
    **dict.fromkeys(("401", "403", "451", "connect"), "refusing"),
    **dict.fromkeys(("408", "reset", "truncated", "protocol", "timeout", "stalled"), "failing"),
    "deadline": "slow",
    "dns": "dns",
    **dict.fromkeys(("tls", "certificate"), "tls"),
}
_NOTABLE_SHARE = 0.05  # of a host's requests. Fewer problems than that are no trouble.
_SLOW_SECONDS = 0.8

_SHOWN = 20
_KEPT_FOR_THE_BUSIEST = 5  # rows, so that a crawl's many dead hosts don't hide its load
_SHOWN_WITHIN_A_ROW = 5
_MOST_REMEMBERED = 1000
_MOST_LABELS = 100
_NOTABLE_LOAD = 10  # a host with less gets no label, or a crawl would use them up at once


class _HostHistory:
    __slots__ = ("clients", "counts", "message", "problems", "rate")

    def __init__(self) -> None:
        self.rate = RecentRate()
        self.counts = LastMinute()
        self.problems = LastMinute()
        self.clients = LastMinute()
        self.message = ""


class _Assessment(NamedTuple):
    """They sort by load."""

    load: float
    host: str
    trouble: str | None
    response_time: float | None


_NO_HISTORY = _HostHistory()


class HostTable:
    def __init__(self) -> None:
        self._histories: defaultdict[str, _HostHistory] = defaultdict(_HostHistory)
        self._labels: set[str] = set()

    def add(self, rows: Iterable[Row], now: float) -> None:
        """Take in the hosts of an instance's Counts."""
        for row in rows:
            if not any(row["counts"].values()) and not row["problems"]:
                continue
            history = self._histories[row["host"]]
            history.rate.add(row["counts"]["sent"], now)
            history.counts.add(row["counts"], now)
            history.problems.add(row["problems"], now)
            history.clients.add(row["clients"], now)
            history.message = row["message"] or history.message
        if len(self._histories) > _MOST_REMEMBERED:
            self._forget_the_least_notable(now)

    def _forget_the_least_notable(self, now: float) -> None:
        hosts = [self._assess(host, [], None, now) for host in self._histories]
        kept = _most_notable(hosts, _MOST_REMEMBERED // 2, _MOST_REMEMBERED // 4)
        for host in self._histories.keys() - {each.host for each in kept}:
            del self._histories[host]

    def status(
        self, live_rows: Iterable[Row], limits: LimitsOfHost, slowed: list[SlowedHost], now: float
    ) -> Row:
        """The status's members about hosts. `live_rows` are those of the instances' Usage."""
        for host in [h for h, each in self._histories.items() if not each.counts.total(now)]:
            del self._histories[host]
        live: defaultdict[str, list[Row]] = defaultdict(list)
        for row in live_rows:
            live[row["host"]].append(row)
        slowed_hosts = {each.host: each for each in slowed}
        hosts = [
            self._assess(host, live[host], slowed_hosts.get(host), now)
            for host in {*self._histories, *live, *slowed_hosts}
        ]
        shown = _most_notable(hosts, _SHOWN, _KEPT_FOR_THE_BUSIEST)
        troubles = Counter(each.trouble for each in hosts)
        return {
            "hosts": [
                self._row(each, live[each.host], slowed_hosts.get(each.host), limits, now)
                for each in shown
            ],
            "hosts_not_shown": len(hosts) - len(shown),
            "hosts_in_trouble": {kind: troubles[kind] for kind in TROUBLES},
        }

    def _assess(
        self, host: str, live: list[Row], slowed: SlowedHost | None, now: float
    ) -> _Assessment:
        history = self._histories.get(host, _NO_HISTORY)
        counts, problems = history.counts.total(now), history.problems.total(now)
        answers = counts.get("answers")
        seconds = counts["microseconds"] / answers / 1e6 if answers else None
        recent_requests = history.rate.events(now)
        # Without recent answers to go by, it takes at least as long as its requests have waited.
        silent_for = max((row["silent_for"] for row in live), default=0)
        if silent_for >= _SLOW_SECONDS and (seconds is None or not recent_requests):
            seconds = silent_for
        trouble = _trouble_shown_by(problems, counts["sent"]) if problems else None
        if slowed and (slowed.paused_for or not trouble) and slowed.is_holding_back:
            trouble = "throttling"
        if not trouble and seconds and seconds >= _SLOW_SECONDS:
            trouble = "slow"
        load = recent_requests + max(counts["failed"], problems.total())
        load += sum(row["running"] + row["queued"] for row in live)
        return _Assessment(load + (_NOTABLE_LOAD if slowed else 0), host, trouble, seconds)

    def _row(
        self,
        assessment: _Assessment,
        live: list[Row],
        slowed: SlowedHost | None,
        limits: LimitsOfHost,
        now: float,
    ) -> Row:
        load, host, trouble, seconds = assessment
        history = self._histories.get(host, _NO_HISTORY)
        counts, problems = history.counts.total(now), history.problems.total(now)
        clients = history.clients.total(now).copy()
        for row in live:
            clients.update(row["clients"])
        if load >= _NOTABLE_LOAD and len(self._labels) < _MOST_LABELS:
            self._labels.add(host)
        at_once, rate, _ = limits(host)
        longest_queue = max(live, key=lambda row: row["queued"], default={})
        paused_for = slowed.paused_for if slowed else 0
        return {
            "host": one_line(host),
            "trouble": trouble,
            "running": sum(row["running"] for row in live),
            "queued": sum(row["queued"] for row in live),
            "rate": history.rate.per_second(now),
            "response_time": None if seconds is None else round(seconds, 4),
            "errors": counts["failed"],
            "problems": dict(problems.most_common()),
            "message": history.message if trouble in ("dns", "tls", "refusing") else "",
            "retries": counts["retries"],
            "limit": {"per_host": at_once, "per_host_rate": rate},
            "slowed": slowed.cause if slowed else None,
            "paused_until": round(time.time() + paused_for, 3) if paused_for else None,
            "waiting_for": longest_queue.get("waiting_for") or None,
            "clients": [name for name, _ in clients.most_common(_SHOWN_WITHIN_A_ROW)],
            "in_metrics": host in self._labels,
        }


def _trouble_shown_by(problems: Counter[str], requests: int) -> str | None:
    troubles: Counter[str] = Counter()
    for problem, count in problems.items():
        if trouble := "failing" if problem[0] == "5" else _TROUBLE_OF_PROBLEM.get(problem):
            troubles[trouble] += count
    if troubles and troubles.total() >= _NOTABLE_SHARE * requests:
        return max(troubles, key=troubles.__getitem__)
    # A 429 is rare once mhs keeps to the host's limit, but the limit is still there.
    return "throttling" if troubles["throttling"] else None


def _most_notable(hosts: list[_Assessment], count: int, for_the_busiest: int) -> list[_Assessment]:
    """Those in trouble and then the others, each by load."""
    troubled = [each for each in hosts if each.trouble]
    healthy = [each for each in hosts if not each.trouble]
    first = heapq.nlargest(count - min(for_the_busiest, len(healthy)), troubled)
    return first + heapq.nlargest(count - len(first), healthy)
