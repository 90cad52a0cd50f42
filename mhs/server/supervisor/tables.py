"""The busiest hosts and clients as text, for the end of the admin report."""

import time
from collections.abc import Sequence
from typing import Any

from mhs.server.busiest import Row

_HOST_TITLES = (
    "HOST",
    "RUNNING",
    "QUEUED",
    "RATE",
    "LIMIT",
    "ERRORS",
    "PAUSED UNTIL",
    "CLIENTS",
    "SLOWED BY",
)
_CLIENT_TITLES = ("NAME", "ADDRESS", "PAGES", "RUNNING", "RATE", "REQUESTS", "TOP HOSTS")
_NUMBERS = {"RUNNING", "QUEUED", "RATE", "ERRORS", "PAGES", "REQUESTS"}


def usage_tables(status: dict[str, Any]) -> str:
    hosts = _table(_HOST_TITLES, [_host_cells(row) for row in status["hosts"]])
    clients = _table(_CLIENT_TITLES, [_client_cells(row) for row in status["clients"]])
    return "\n".join(["", "Busiest hosts:", *hosts, "", "Clients:", *clients, ""])


def _host_cells(row: Row) -> list[str]:
    at_once, rate = row["limit"]["per_host"], row["limit"]["per_host_rate"]
    limits = (f"{at_once} at once" if at_once else "", f"{rate:g}/s" if rate else "")
    until = row["paused_until"]
    return [
        row["host"],
        str(row["running"]),
        str(row["queued"]),
        f"{row['rate']:.1f}/s",
        ", ".join(filter(None, limits)),
        str(row["errors"]),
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
