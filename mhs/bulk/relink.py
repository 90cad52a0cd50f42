"""Pointing the links of an offline copy at the files that its folder has now.

Every run does this as it ends, so a link follows what later runs add or find to be a redirect.
A file and its line in the manifest can't change in one step. So the new file waits as a draft
until the line is written. After a crash, a draft that its line describes is moved into place.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from posixpath import dirname, splitext
from urllib.parse import quote

from zlib_ng import zlib_ng

from mhs.bulk.manifest import Manifest
from mhs.bulk.record import Record, from_line, to_line
from mhs.bulk.scratch import scratch_database
from mhs.bulk.storage.base import Storage
from mhs.bulk.storage.drafts import Drafts
from mhs.content.link_slots import read_table, refill
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.app_routes import route_of

WITH_SLOTS = (".html", ".htm", ".css")

_MOST_REDIRECTS = 21
_CACHED_LINKS = 50_000
# These mean nothing in an attribute, in `srcset`, in a refresh or in CSS, and so need no escape.
_HARMLESS = "/@+="


class StoredFiles:
    """Which file each URL leads to. It is kept on disk, so memory doesn't grow with the site."""

    def __init__(self, manifest: Manifest, storage: Storage) -> None:
        self._database = scratch_database(
            "places (url PRIMARY KEY, path, location) WITHOUT ROWID",
            "with_slots (line)",
            "starts (url)",
        )
        self.way_to = lru_cache(_CACHED_LINKS)(self._way_to)
        self._end_of = lru_cache(_CACHED_LINKS)(self._find_end)
        for record in manifest.current():
            path = record.path or ""
            is_stored = record.stored_as == "offline" and storage.size_of(path) is not None
            if is_stored or record.location:
                self._add(record, path if is_stored else "")

    def with_slots(self) -> Iterator[Record]:
        return (from_line(line) for (line,) in self._database.execute("SELECT * FROM with_slots"))

    def entrances(self) -> Iterator[tuple[str, str]]:
        """Each start URL that is stored, and the way to it from the top of the folder."""
        for (url,) in self._database.execute("SELECT DISTINCT url FROM starts ORDER BY url"):
            if way := self.way_to(url, "", False):
                yield url, way

    def close(self) -> None:
        self._database.close()

    def _add(self, record: Record, path: str) -> None:
        execute = self._database.execute
        url = _normalised(record.url) + (route_of(record.url) if record.rendered else "")
        execute("INSERT OR REPLACE INTO places VALUES (?, ?, ?)", (url, path, record.location))
        if record.final_url and path:
            execute("INSERT OR IGNORE INTO places VALUES (?, ?, NULL)", (record.final_url, path))
        ending = splitext(path)[1].lower()
        if ending in WITH_SLOTS:
            execute("INSERT INTO with_slots VALUES (?)", (to_line(record),))
        if not (record.depth or record.referrer):  # in a list, every URL is a start
            execute("INSERT INTO starts VALUES (?)", (url,))

    def _way_to(self, url: str, folder: str, has_fragment: bool) -> str:
        """A relative link from the folder. Empty if the URL leads to no stored file."""
        steps, fragment = self._end_of(url)
        if not steps:
            return ""
        here = quote(folder, _HARMLESS).split("/") if folder else []
        shared = 0
        while shared < min(len(here), len(steps) - 1) and here[shared] == steps[shared]:
            shared += 1
        way = "../" * (len(here) - shared) + "/".join(steps[shared:])
        return (
            f"{way}#{quote(fragment, _HARMLESS + '%:')}" if fragment and not has_fragment else way
        )

    def _find_end(self, url: str) -> tuple[list[str], str]:
        """The steps of the file's path as a link spells them, and a redirect's fragment."""
        fragment = ""
        for _ in range(_MOST_REDIRECTS):
            query = "SELECT path, location FROM places WHERE url = ?"
            row = self._database.execute(query, (_normalised(url) + route_of(url),)).fetchone()
            if not row:
                break
            path, location = row
            if not location:
                return quote(path, _HARMLESS).split("/"), fragment
            url, _mark, own_fragment = location.partition("#")
            if route_of(location) and self._database.execute(query, (location,)).fetchone():
                url, own_fragment = location, ""
            fragment = own_fragment or fragment
        return [], ""


def relink(files: StoredFiles, manifest: Manifest, storage: Storage) -> None:
    drafts = Drafts(dirname(manifest.path))
    for record in files.with_slots():
        if data := _relinked(record, files, storage):
            assert record.id and record.path
            drafts.write(record.id, data)
            size = None if len(data) == record.size else len(data)
            manifest.append([record.replace(file_size=size, crc32=zlib_ng.crc32(data))])
            storage.take_over(drafts.path_of(record.id), record.path)


def finish_relinking(manifest: Manifest, storage: Storage) -> None:
    """Complete or undo the step in which the last run was killed."""
    drafts = Drafts(dirname(manifest.path))
    for id, data in drafts:
        record = manifest.latest(id)
        if record and record.path and _describes(record, data):
            storage.take_over(drafts.path_of(id), record.path)
        else:
            drafts.remove(id)


def _relinked(record: Record, files: StoredFiles, storage: Storage) -> bytes | None:
    """None if the links are right already, or if the file is not the one that the line lists."""
    path = record.path or ""
    with storage.open(path) as file:
        if not (table := read_table(file)):
            return None
        folder = dirname(path)
        ways = [files.way_to(each.url, folder, each.has_fragment) for each in table.targets]
        if ways == [each.local for each in table.targets]:
            return None
        file.seek(0)
        data = file.read()
    return refill(data, table, ways) if _describes(record, data) else None


def _describes(record: Record, data: bytes) -> bool:
    return (record.size_on_disk, record.crc32) == (len(data), zlib_ng.crc32(data))


def _normalised(url: str) -> str:
    with suppress(TransferError):
        return urls.parse(url)[0]
    return url
