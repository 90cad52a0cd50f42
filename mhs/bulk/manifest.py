"""manifest.jsonl: the record of a folder, and the only state that resuming a list needs.

While a run lasts, lines are only appended, so a crash can tear the last one at worst. A URL that
is tried again then has two lines, and the later one counts. `tidy` drops the earlier ones by
writing a new file and renaming it. An index in a scratch database finds lines by their id. It is
built when it is first needed, which resuming a finished list never does.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec import ValidationError

from mhs.bulk.model import FolderError
from mhs.bulk.names import MANIFEST
from mhs.bulk.record import VERSION, Record, from_line, to_line
from mhs.bulk.scratch import scratch_database
from mhs.bulk.storage.lock import WORK
from mhs.files import write_all

_BATCH = 1000  # lines
_LISTED_IN = "FROM bodies CROSS JOIN lines USING (id, url) WHERE shard = ? AND line = offset"


class Manifest:
    def __init__(self, folder: str, name: str = "") -> None:
        """`name` is for messages, if the file is only a copy."""
        self.path = f"{folder}/{MANIFEST}"
        self._name = name or self.path
        self._draft = f"{folder}/{WORK}/new-manifest"
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._index = scratch_database(
            "lines (id, url, offset, length, PRIMARY KEY (id, url)) WITHOUT ROWID",
            # Each line that has its body in a shard, also one that a later line has replaced.
            "bodies (shard, end, line, start, length, id, url, PRIMARY KEY (shard, end, line))"
            " WITHOUT ROWID",
        )
        self._indexed = 0  # bytes
        self._count = 0  # indexed lines
        self._inherited = os.fstat(self._descriptor).st_size
        self._is_checked = not self._inherited  # whether all its lines have been read once
        self._is_tidy = not self._inherited

    def records(self) -> Iterator[Record | None]:
        """That of each line. None for a torn one."""
        for record, _, _ in self._read(0):
            yield record

    def note_tidy(self) -> None:
        """The reader of `records` has found that each line has an id, and a URL of its own."""
        self._is_tidy = True

    def latest(self, id: str) -> Record | None:
        """The last line with this id, of earlier runs and up to the last `refresh`."""
        if self._indexed < self._inherited:
            self.refresh()
        if not self._indexed:
            return None
        query = "SELECT max(offset), length FROM lines WHERE id = ?"
        offset, length = self._index.execute(query, (id,)).fetchone()
        if offset is None:
            return None
        return self._at(length, offset)

    def spellings(self, id: str) -> set[str]:
        """The URLs of the lines with this id, as of the same time."""
        places = self._index.execute("SELECT length, offset FROM lines WHERE id = ?", (id,))
        return {self._at(*place).url for place in places}

    def inherited(self) -> Iterator[Record]:
        """The lines that earlier runs have left, in order. A URL may have several."""
        self._check()
        left = self._inherited
        with open(self.path, "rb") as file:
            while left > 0 and (line := file.readline()):
                left -= len(line)
                if record := self._parse(line, 1):
                    yield record

    def current(self) -> Iterator[Record]:
        """The last line of each URL."""
        self.refresh()
        query = "SELECT length, offset FROM lines ORDER BY offset"
        return (self._at(*place) for place in self._index.execute(query))

    def spans_in(self, shard: str) -> Iterator[tuple[int, int]]:
        """Where each listed page starts and ends in a shard, in order, as of the last `refresh`."""
        return self._index.execute(f"SELECT start, end {_LISTED_IN} ORDER BY end", (shard,))

    def lines_in(self, shard: str) -> Iterator[Record]:
        """The lines of those pages."""
        query = f"SELECT bodies.length, line {_LISTED_IN} ORDER BY end"
        return (self._at(*place) for place in self._index.execute(query, (shard,)))

    def replaced_in_shards(self) -> Iterator[tuple[Record, Record]]:
        """For each page in a shard that no line lists any more: its old line, and the later one."""
        if not self._has_old_lines():
            return
        query = """
            SELECT old.length, old.line, new.length, new.offset
            FROM bodies AS old CROSS JOIN lines AS new USING (id, url)
            WHERE old.line != new.offset AND NOT EXISTS (
                SELECT 1 FROM bodies CROSS JOIN lines USING (id, url)
                WHERE shard = old.shard AND end = old.end AND line = offset
            )"""
        for places in self._index.execute(query):
            yield self._at(*places[:2]), self._at(*places[2:])

    def unlist_shards(self, is_lost: Callable[[str], bool], since: int) -> Iterator[Record]:
        """Undo the lines from the offset `since` on whose shard is lost, and give their records.

        They are blanked, so a URL's earlier line counts again, and `tidy` drops them.
        """
        self.refresh()
        query = "SELECT DISTINCT shard FROM bodies WHERE line >= ?"
        lost = [shard for (shard,) in self._index.execute(query, (since,)) if is_lost(shard)]
        if not lost:
            return
        with open(self.path, "r+b") as file:
            for shard in lost:
                query = "SELECT length, line FROM bodies WHERE shard = ? AND line >= ?"
                for length, offset in self._index.execute(query, (shard, since)):
                    yield self._at(length, offset)
                    os.pwrite(file.fileno(), bytes(length - 1), offset)
        self._index.execute("DELETE FROM lines")
        self._index.execute("DELETE FROM bodies")
        self._indexed, self._count, self._is_tidy = 0, 0, False
        self.refresh()

    def refresh(self) -> None:
        self._index.executemany("INSERT OR REPLACE INTO lines VALUES (?, ?, ?, ?)", self._rows())

    def _check(self) -> None:
        """Raises FolderError for a file that isn't a manifest, and mends a torn end."""
        if not self._is_checked:
            self.refresh()

    def append(self, records: Iterable[Record]) -> None:
        self._check()
        data = b"".join(map(to_line, records))
        size = os.lseek(self._descriptor, 0, os.SEEK_END)
        try:
            write_all(partial(os.write, self._descriptor), data)
        except OSError:
            os.ftruncate(self._descriptor, size)
            raise

    def append_many(self, records: Iterator[Record]) -> None:
        """The same, with a bound on the memory."""
        while batch := list(islice(records, _BATCH)):
            self.append(batch)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def tidy(self, list_was_read: bool) -> None:
        """Leave one line for each URL.

        Lines without an id are complaints about a list. Once a list has been read to its end,
        those of earlier runs are out of date.
        """
        if list_was_read and self._needs_index():
            query = "DELETE FROM lines WHERE id = '' AND offset < ?"
            self._index.execute(query, (self._inherited,))
        if not self._has_old_lines():
            return
        try:
            with open(self._draft, "wb") as draft:
                query = "SELECT length, offset FROM lines ORDER BY offset"
                for place in self._index.execute(query):
                    draft.write(os.pread(self._descriptor, *place))
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(self._draft, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(self._draft)

    def close(self) -> None:
        os.close(self._descriptor)
        self._index.close()

    def _needs_index(self) -> bool:
        """False for a run that hasn't looked up any line, and so hasn't written one again."""
        if self._is_tidy and not self._indexed:
            return False
        self.refresh()
        return True

    def _has_old_lines(self) -> bool:
        query = "SELECT count(*) FROM lines"
        return self._needs_index() and self._index.execute(query).fetchone()[0] != self._count

    def _at(self, length: int, offset: int) -> Record:
        return from_line(os.pread(self._descriptor, length, offset))

    def _rows(self) -> Iterator[tuple[str, int, int, int]]:
        for record, offset, length in self._read(self._indexed, self._count):
            if record:
                name = record.url if record.id else (record.url, record.line)
                if record.path and (end := record.shard_end):
                    row = (
                        record.path,
                        end,
                        offset,
                        record.shard_start,
                        length,
                        record.id,
                        hash(name),
                    )
                    self._index.execute("INSERT INTO bodies VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                yield record.id or "", hash(name), offset, length
            self._indexed = offset + length
            self._count += 1

    def _read(self, offset: int, count: int = 0) -> Iterator[tuple[Record | None, int, int]]:
        """The record, offset and length of each line from `offset`, before which are `count`."""
        with open(self.path, "rb") as file:
            file.seek(offset)
            for number, line in enumerate(file, count):
                record = self._parse(line, number)
                if not line.endswith(b"\n"):
                    if self._mend_end(record, offset):
                        yield record, offset, len(line) + 1
                    break
                yield record, offset, len(line)
                offset += len(line)
        self._is_checked = True

    def _mend_end(self, record: Record | None, offset: int) -> bool:
        """Whether the last line, which lacks its line end, is kept."""
        if record:
            os.write(self._descriptor, b"\n")  # an editor has saved it without
        else:
            os.ftruncate(self._descriptor, offset)
        self._inherited = min(self._inherited + 1, os.fstat(self._descriptor).st_size)
        return bool(record)

    def _parse(self, line: bytes, lines_before: int) -> Record | None:
        """The record on a line. None for what a crash can leave: its URL is just fetched again."""
        try:
            return from_line(line)
        except ValidationError:
            value = json.loads(line)
            version = value.get("version") if isinstance(value, dict) else None
        except ValueError:
            if lines_before or line.startswith((b'{"version"'[: len(line)], b"\0", b"\n")):
                return None
            version = None
        if isinstance(version, int) and version > VERSION:
            raise FolderError(
                f"{self._name} has version {version}, and this mhs reads version {VERSION};"
                " upgrade mhs or choose another folder"
            )
        raise FolderError(
            f"{self._name}, line {lines_before + 1}, was not written by mhs fetch;"
            " move the file away or choose another folder"
        )
