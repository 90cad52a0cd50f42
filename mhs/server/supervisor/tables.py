"""The hosts and clients as text, for the end of the admin report."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from mhs.server.messages import Row
from mhs.text import size_text

_HOST_TITLES = (
    *("HOST", "TROUBLE", "RUNNING", "QUEUED", "RATE", "RESPONSE", "LIMIT", "ERRORS", "PROBLEMS"),
    *("PAUSED UNTIL", "CLIENTS", "SLOWED BY"),
)
_CLIENT_TITLES = (
    *("NAME", "ADDRESS", "PAGES", "RUNNING", "RATE", "REQUESTS", "BYTES", "CACHE HITS", "FAILED"),
    "TOP HOSTS",
)
_NAMED_TITLES = ("NAME", "SHARE", "REQUESTS", "BYTES", "CACHE HITS", "REQUESTS LEFT", "BYTES LEFT")
_NUMBERS = {
    *("RUNNING", "QUEUED", "RATE", "RESPONSE", "ERRORS"),
    *("PAGES", "REQUESTS", "BYTES", "CACHE HITS", "FAILED", "SHARE"),
}


def usage_tables(status: dict[str, Any]) -> str:
    hosts = _table(_HOST_TITLES, [_host_cells(row) for row in status["hosts"]])
    clients = _table(_CLIENT_TITLES, [_client_cells(row) for row in status["clients"]])
    for lines, more in (hosts, status["hosts_not_shown"]), (clients, status["clients_not_shown"]):
        if more:
            lines.append(f"  and {more} more")
    named = [_named_cells(row) for row in status["named_clients"]]
    if named:
        clients += ["", "Named clients:", *_table(_NAMED_TITLES, named)]
    return "\n".join(["", "Busiest hosts:", *hosts, "", "Clients:", *clients, ""])


def _named_cells(row: Row) -> list[str]:
    return [
        row["name"],
        str(row["share"]),
        str(row["requests"]),
        size_text(row["bytes"]),
        str(row["cache_hits"]),
        _quota_cell(row["quota_requests"], str),
        _quota_cell(row["quota_bytes"], size_text),
    ]


def _quota_cell(quota: Row | None, as_text: Callable[[int], str]) -> str:
    return f"{as_text(quota['left'])} of {as_text(quota['limit'])}" if quota else ""


def _host_cells(row: Row) -> list[str]:
    at_once, rate = row["limit"]["per_host"], row["limit"]["per_host_rate"]
    limits = (f"{at_once} at once" if at_once else "", f"{rate:g}/s" if rate else "")
    until, seconds = row["paused_until"], row["response_time"]
    return [
        row["host"],
        row["trouble"] or "",
        str(row["running"]),
        str(row["queued"]),
        f"{row['rate']:.1f}/s",
        "" if seconds is None else f"{seconds:.3f} s",
        ", ".join(filter(None, limits)),
        str(row["errors"]),
        ", ".join(f"{kind} ({count})" for kind, count in list(row["problems"].items())[:3]),
        time.strftime("%H:%M:%S", time.localtime(until)) if until else "",
        ", ".join(row["clients"]),
        row["slowed"] or "",
    ]


def _client_cells(row: Row) -> list[str]:
    return [
        row["name"],
        row["address"],
        str(row["pages"]),
        str(row["running"]),
        f"{row['rate']:.1f}/s",
        str(row["requests"]),
        size_text(row["bytes"]),
        str(row["cache_hits"]),
        str(row["failed"]),
        ", ".join(f"{top['host']} ({top['requests']})" for top in row["hosts"][:3]),
    ]


def _table(titles: Sequence[str], rows: list[list[str]]) -> list[str]:
    """Indented, so that no client's name can pass for a line of the report above."""
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            (cell or "-").rjust(width) if title in _NUMBERS else (cell or "-").ljust(width)
            for cell, title, width in zip(cells, titles, widths, strict=True)
        )
        return "  " + "  ".join(padded).rstrip()

    return [line(cells) for cells in (titles, *rows)]
