"""The URLs that a crawl has met in this run, and which of them comes next: the least deep.

They are in a scratch database, so memory doesn't grow with the site.
"""

import enum
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from mhs.bulk.scratch import scratch_database

_WAITING, _TAKEN, _LEFT_OUT = 0, 1, 2
_COLUMNS = "url, role, depth, referrer, redirects, has_turn, referer_header, is_suspect"
# A URL that is met again keeps its place, unless it has yet to be taken and has a better claim now.
_ADD = f"""
    INSERT INTO urls VALUES (?, ?, ?, ?, ?, ?, ?, ?, {_WAITING}, NULL) ON CONFLICT (url) DO UPDATE
    SET role = max(role, excluded.role), depth = min(depth, excluded.depth),
        referrer = excluded.referrer, redirects = excluded.redirects,
        referer_header = excluded.referer_header, is_suspect = excluded.is_suspect,
        has_turn = max(has_turn, excluded.has_turn), state = {_WAITING}
    WHERE state != {_TAKEN}
        AND (excluded.role > role OR excluded.depth < depth OR excluded.has_turn > has_turn)
"""


class Role(enum.IntEnum):
    """Why a URL is wanted, from the weakest claim to the strongest."""

    PROBE = 1  # to see whether it is there
    PAGE = 2
    REQUISITE = 3
    START = 4


class FrontierEntry(NamedTuple):
    """A URL, and how the crawl came to it."""

    url: str
    role: Role
    depth: int
    referrer: str | None = None
    redirects: int = 0  # in a row, which led here
    has_turn: bool = False  # a page that counted toward --max-pages has redirected here
    referer_header: str | None = None
    is_suspect: bool = False  # it may well come from a wrong relative link; see bounds.py


class Frontier:
    def __init__(self) -> None:
        self._database = scratch_database(
            f"urls ({_COLUMNS}, state, reason, PRIMARY KEY (url)) WITHOUT ROWID",
            "redirects (url PRIMARY KEY, target) WITHOUT ROWID",
        )
        self._database.execute(f"CREATE INDEX queue ON urls (depth, url) WHERE state = {_WAITING}")

    def add(self, entries: Iterable[FrontierEntry]) -> None:
        self._database.executemany(_ADD, entries)

    def take(self, count: int, deepest: int | None = None) -> list[FrontierEntry]:
        """The next ones, by depth and then by URL."""
        query = f"SELECT {_COLUMNS} FROM urls WHERE state = {_WAITING} ORDER BY depth, url LIMIT ?"
        entries = [_entry(row) for row in self._database.execute(query, (count,))]
        if deepest is not None:
            entries = [entry for entry in entries if entry.depth <= deepest]
        update = f"UPDATE urls SET state = {_TAKEN} WHERE url = ?"
        self._database.executemany(update, ((entry.url,) for entry in entries))
        return entries

    def next_depth(self) -> int | None:
        """None if nothing waits."""
        query = f"SELECT min(depth) FROM urls WHERE state = {_WAITING}"
        depth: int | None = self._database.execute(query).fetchone()[0]
        return depth

    def entry_of(self, url: str) -> FrontierEntry:
        query = f"SELECT {_COLUMNS} FROM urls WHERE url = ?"
        return _entry(self._database.execute(query, (url,)).fetchone())

    def role_of(self, url: str | None) -> Role | None:
        row = self._database.execute("SELECT role FROM urls WHERE url = ?", (url,)).fetchone()
        return Role(row[0]) if row else None

    def put_back(self, url: str, role: Role) -> bool:
        """Let a URL that was taken have another turn. False if it was waiting for one already."""
        state = self._database.execute("SELECT state FROM urls WHERE url = ?", (url,)).fetchone()[0]
        query = f"UPDATE urls SET state = {_WAITING}, role = ? WHERE url = ?"
        self._database.execute(query, (role, url))
        return bool(state != _WAITING)

    def leave_out(self, url: str, reason: str) -> None:
        query = f"UPDATE urls SET state = {_LEFT_OUT}, reason = ? WHERE url = ?"
        self._database.execute(query, (reason, url))

    def left_out(self) -> Counter[str]:
        query = f"SELECT reason, count(*) FROM urls WHERE state = {_LEFT_OUT} GROUP BY reason"
        return Counter(dict(self._database.execute(query).fetchall()))

    def add_redirect(self, url: str, target: str) -> bool:
        """False, and nothing is added, if it would close a loop."""
        step: tuple[str] | None = (target,)
        while step and step != (url,):
            query = "SELECT target FROM redirects WHERE url = ?"
            step = self._database.execute(query, step).fetchone()
        if not step:
            self._database.execute("INSERT OR REPLACE INTO redirects VALUES (?, ?)", (url, target))
        return not step

    def close(self) -> None:
        self._database.close()


def _entry(row: Any) -> FrontierEntry:
    url, role, *rest = row
    return FrontierEntry(url, Role(role), *rest)
