"""What was found in each page that is done: the part of a crawl that lasts from run to run.

A run always begins at the start URLs, and walks through these as far as they reach. So it comes to
the very URLs that an earlier one left undone, also where its options have changed. The format is
in docs/crawl.md.

A page is done if it has its line in the manifest and its row here, for the same body. Where a
crash has left only one of them, the page is fetched again.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any, NamedTuple

import msgspec
from zlib_ng import zlib_ng

from mhs.bulk.found import Found, FoundLink
from mhs.bulk.model import FolderError
from mhs.bulk.sources.crawl.frontier import FrontierEntry

_VERSION = 1
# Fields of Found that are stored only where they have another value than this.
_RARE_KEYS: dict[str, Any] = {
    "text_digest": "",
    "problem": "",
    "is_read": True,
    "referrer_policy": "",
    "without_referrer": [],
    "lines": {},
}
_PUT = "INSERT OR REPLACE INTO pages VALUES (?, ?, ?)"
_LEVEL = 2  # of compression. 1 is hardly quicker, and takes much more room.
_encode = json.JSONEncoder(separators=(",", ":")).encode


class StoredLinks(NamedTuple):
    url: str
    stamp: str  # tells what was searched: the body's checksum, if that is known
    found: Found


class WalkSummary(msgspec.Struct):
    """What a complete walk has come to; see rerun.py."""

    settings: str  # a digest
    done: int = 0  # URLs
    checksum: int = 0  # of their lines in the manifest
    left_out: dict[str, int] = {}  # URLs, by reason


class LinkStore:
    def __init__(self, path: str, log: str = "") -> None:
        """New rows are also appended to the file `log`, for an object store's journal to copy."""
        self._path = path
        self._log = log
        with self._named_errors():
            self._database = sqlite3.connect(path)
            try:
                self._prepare()
                self._replay_log()
            except BaseException:
                self._database.close()
                raise

    def get(self, url: str) -> StoredLinks | None:
        with self._named_errors():
            query = "SELECT stamp, found FROM pages WHERE url = ?"
            row = self._database.execute(query, (url,)).fetchone()
            return StoredLinks(url, row[0], _unpacked(row[1])) if row else None

    def put(self, pages: Iterable[StoredLinks]) -> None:
        rows = [(url, stamp, _packed(found)) for url, stamp, found in pages]
        if self._log and rows:
            with open(self._log, "a") as log:  # a new line first, in case the last is torn
                log.writelines(f"\n{_encode([*row[:2], row[2].hex()])}" for row in rows)
        with self._named_errors(), self._database:
            self._database.executemany(_PUT, rows)

    def last_walk(self) -> WalkSummary | None:
        """None also if another version has written it in another form."""
        with self._named_errors(), suppress(msgspec.DecodeError):
            for (summary,) in self._database.execute("SELECT summary FROM walk"):
                return msgspec.json.decode(summary, type=WalkSummary)
        return None

    def last_failures(self) -> Iterator[FrontierEntry]:
        with self._named_errors():
            for (entry,) in self._database.execute("SELECT entry FROM walk_failures"):
                yield msgspec.json.decode(entry, type=FrontierEntry, strict=False)

    def put_walk(self, summary: WalkSummary, failures: Iterable[FrontierEntry]) -> None:
        rows = ((_encode(entry),) for entry in failures)
        with self._named_errors(), self._database as database:
            database.execute("DELETE FROM walk")
            database.execute("DELETE FROM walk_failures")
            database.execute("INSERT INTO walk VALUES (?)", (msgspec.json.encode(summary),))
            database.executemany("INSERT INTO walk_failures VALUES (?)", rows)

    def close(self) -> None:
        self._database.close()
        with suppress(FileNotFoundError):
            os.unlink(self._log)  # the database has it all

    def delete(self) -> None:
        self.close()
        os.unlink(self._path)

    def _prepare(self) -> None:
        execute = self._database.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")  # so it needs no shared memory, which NFS lacks
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise FolderError(
                f"{self._path} has version {version}, and this mhs reads version {_VERSION};"
                " upgrade mhs or choose another folder"
            )
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")
        execute("CREATE TABLE IF NOT EXISTS pages (url TEXT UNIQUE, stamp TEXT, found BLOB)")
        execute("CREATE TABLE IF NOT EXISTS walk (summary)")
        execute("CREATE TABLE IF NOT EXISTS walk_failures (entry)")
        execute(
            "CREATE TRIGGER IF NOT EXISTS outdate_walk AFTER INSERT ON pages"
            " BEGIN DELETE FROM walk; END"
        )
        execute(f"PRAGMA user_version = {_VERSION}")

    def _replay_log(self) -> None:
        with suppress(FileNotFoundError), open(self._log, "rb") as log, self._database:
            for line in log:
                with suppress(ValueError):
                    url, stamp, packed = json.loads(line)
                    self._database.execute(_PUT, (url, stamp, bytes.fromhex(packed)))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise FolderError(f"can't write to {self._path}: {error}") from None
        except (sqlite3.DatabaseError, zlib_ng.error) as error:  # type: ignore[misc]
            advice = "delete it, and the pages will be fetched again"
            raise FolderError(f"{self._path} is damaged ({error}); {advice}") from None


def _packed(found: Found) -> bytes:
    value = {
        "links": list(map(msgspec.structs.astuple, found.links)),
        "anchors": found.anchors,
        "malformed": found.malformed,
        "stylesheet": found.is_stylesheet,
    }
    for key, usual in _RARE_KEYS.items():
        if (own := getattr(found, key)) != usual:
            value[key] = own
    return zlib_ng.compress(_encode(value).encode(), _LEVEL)


def _unpacked(data: bytes) -> Found:
    value = json.loads(zlib_ng.decompress(data))
    links = list(starmap(FoundLink, value["links"]))
    rare = {key: value.get(key, usual) for key, usual in _RARE_KEYS.items()}
    return Found(links, value["anchors"], value["malformed"], value["stylesheet"], **rare)
