"""The busiest hosts and clients: how they rank, and the instances' rows added up. No I/O."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from mhs.limits.broker import LimitsOfHost, SlowedHost

Row = dict[str, Any]

RATE_SECONDS = 10  # a rate is the mean over this long
ERROR_SECONDS = 60  # a host's errors are those of this long

_SHOWN = 20
_SHOWN_WITHIN_A_ROW = 5
_MOST_LABELS = 100  # for hosts, and as many for clients
_NOTABLE_LOAD = 10  # a host with less gets no label, or a crawl would use them up at once


def host_load(row: Row) -> float:
    slowed = _NOTABLE_LOAD if row.get("slowed") else 0
    return float(
        row["running"] + row["queued"] + row["rate"] * RATE_SECONDS + row["errors"] + slowed
    )


def client_load(row: Row) -> tuple[float, int, int]:
    return row["pages"] + row["rate"] * RATE_SECONDS, row["connections"], row["requests"]


class Busiest:
    """Remembers who has a label in the metrics.

    A monitor stores a series for each label that it has ever seen. So their number is bounded over
    the server's life, and not just in each scrape.
    """

    def __init__(self) -> None:
        self._host_labels: set[str] = set()
        self._client_labels: set[str] = set()

    def hosts(
        self, rows: Iterable[Row], limits: LimitsOfHost, slowed: list[SlowedHost]
    ) -> list[Row]:
        """A host that is slowed has a row even if no instance has reported one."""
        idle = {"running": 0, "queued": 0, "rate": 0, "errors": 0, "clients": {}}
        totals = list(_added_up([*rows, *({"host": x.host} | idle for x in slowed)], ("host",)))
        by_name = {each.host: each for each in slowed}
        for row in totals:
            _, cause, paused_for = by_name.get(row["host"], (None, None, 0))
            until = round(time.time() + paused_for, 3) if paused_for else None
            row.update(slowed=cause, paused_until=until)
        totals.sort(key=lambda row: (-host_load(row), row["host"]))
        for row in totals[:_SHOWN]:
            at_once, rate, _ = limits(row["host"])
            notable = host_load(row) >= _NOTABLE_LOAD
            row.update(
                rate=round(row["rate"], 1),
                limit={"per_host": at_once, "per_host_rate": rate},
                clients=[name for name, _ in row["clients"].most_common(_SHOWN_WITHIN_A_ROW)],
                in_metrics=_has_label(self._host_labels, row["host"], notable),
            )
        return totals[:_SHOWN]

    def clients(self, rows: Iterable[Row]) -> list[Row]:
        totals = sorted(_added_up(rows, ("name", "address")), key=client_load, reverse=True)
        for row in totals[:_SHOWN]:
            hosts = row["hosts"].most_common(_SHOWN_WITHIN_A_ROW)
            row.update(
                rate=round(row["rate"], 1),
                hosts=[{"host": host, "requests": count} for host, count in hosts],
                in_metrics=_has_label(self._client_labels, row["name"], bool(row["name"])),
            )
        return totals[:_SHOWN]


def _has_label(labels: set[str], name: str, deserves_one: bool) -> bool:
    if deserves_one and len(labels) < _MOST_LABELS:
        labels.add(name)
    return name in labels


def _added_up(rows: Iterable[Row], keys: tuple[str, ...]) -> Iterable[Row]:
    """One new row for all that agree in `keys`. Mappings of counts become Counters."""
    totals: dict[tuple[str, ...], Row] = {}
    for row in rows:
        total = totals.setdefault(tuple(row[key] for key in keys), {})
        for name, value in row.items():
            if name in keys:
                total[name] = value
            elif isinstance(value, dict):
                total.setdefault(name, Counter()).update(value)
            else:
                total[name] = total.get(name, 0) + value
    return totals.values()
