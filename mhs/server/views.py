"""How much of the server's status each caller may see. No I/O. See docs/team.md."""

import re
from collections.abc import Callable
from typing import Any

from mhs.engine.stats import URL_IN_A_MESSAGE
from mhs.net.access import TokenHolder

Status = dict[str, Any]

_TRANSFERS_SHOWN = 50
_ORIGIN = re.compile(r"(?:https?|ftps?)://[^/\\?]*", re.IGNORECASE)


def status_for(holder: TokenHolder | None, status: Status) -> Status:
    """`holder` is None for a caller without a token."""
    if holder is None:
        if named := {row["name"] for row in status["named_clients"]}:
            named.add("mhs")  # what the server fetches for a client shows that client's hosts
            status = _only(status, lambda name: name not in named)
        status = _without_paths(status)
    elif holder.client:
        status = _only(status, lambda name: name == holder.name)
    viewer = "guest" if holder is None else "client" if holder.client else "operator"
    return status | {"viewer": viewer, "transfers": status["transfers"][:_TRANSFERS_SHOWN]}


def _only(status: Status, is_own: Callable[[str], bool]) -> Status:
    """The totals, and the rows of the clients with these names."""
    clients = [row for row in status["clients"] if is_own(row["name"])]
    used = {top["host"] for row in clients for top in row["hosts"]}
    hosts = [row | {"clients": list(filter(is_own, row["clients"]))} for row in status["hosts"]]
    hosts = [row for row in hosts if row["clients"] or row["host"] in used]
    return status | {
        "hosts": hosts,
        "hosts_not_shown": status["hosts_not_shown"] + len(status["hosts"]) - len(hosts),
        "clients": clients,
        "clients_not_shown": status["clients_not_shown"] + len(status["clients"]) - len(clients),
        "totals_by_name": {k: v for k, v in status["totals_by_name"].items() if is_own(k)},
        "named_clients": [row for row in status["named_clients"] if is_own(row["name"])],
        "transfers": [row for row in status["transfers"] if is_own(row["client"])],
        "errors": [row for row in status["errors"] if is_own(row["client"])],
    }


def _without_paths(status: Status) -> Status:
    """A path can be a key, as a webhook's is."""
    transfers = [row | {"url": _origin_of(row["url"])} for row in status["transfers"]]
    errors = [row | {"url": _origin_of(row["url"])} for row in status["errors"]]
    for row in errors:
        row["message"] = URL_IN_A_MESSAGE.sub(lambda url: _origin_of(url[0]), row["message"])
        if row["error"] == "ftp":  # the only message that quotes a server, which may name the file
            row["message"] = "the FTP server refused"
    return status | {"transfers": transfers, "errors": errors}


def _origin_of(url: str) -> str:
    """Of a malformed URL, any part may be the path."""
    origin = _ORIGIN.match(url)
    return f"{origin[0]}/…" if origin else url and "…"
