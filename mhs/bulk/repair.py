"""Making the shards hold what the manifest lists, so that each URL is in them once.

A shard that is marked as open keeps only its listed pages. Its end may be torn, and since pages are
stored by several threads and listed later, an unlisted one can lie between listed ones. Any other
shard loses only the pages that a later one has replaced.

If only its end has to go, a shard is cut. Otherwise what stays is copied into a new, open shard,
the manifest gets new lines for it, and the old shard is removed. A crash after any of these steps
leaves a state that the next repair understands.
"""

import fcntl
import os
import re
import time
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import IO, NamedTuple

from mhs.bulk.manifest import Manifest
from mhs.bulk.record import Record
from mhs.bulk.storage.lock import OPEN
from mhs.bulk.storage.shards import mark_new_shard, trailer_of
from mhs.files import listing, sync_path

_LOCK_TIMEOUT = 2.0  # seconds for former writers to stop
_LOCK_POLL = 0.02
_BLOCK_SIZE = 1 << 20
_LONGEST_HEADER = 4096
_GZIP_FORMAT = 31  # as zlib's `wbits`
_SHARD_NAME = re.compile(r"mhs-\d+-[0-9a-f]+(?P<extension>[.-][\w.]+)")


class _Span(NamedTuple):
    start: int
    end: int


def repair_shards(folder: str, manifest: Manifest) -> None:
    marked = listing(f"{folder}/{OPEN}")
    replaced: dict[str, list[_Span]] = {}
    if marked:
        manifest.refresh()
        manifest.sync()  # or a power failure could leave a shard without marker and without lines
    for old, new in manifest.replaced_in_shards():
        # A WARC file is a history, which keeps a page's older versions, though not its errors.
        if old.error or old.stored_as == new.stored_as != "warc":
            replaced.setdefault(old.path or "", []).append(_span_of(old))
    deadline = time.monotonic() + _LOCK_TIMEOUT
    for name in sorted({*marked, *replaced}):
        if _SHARD_NAME.fullmatch(name):  # a manifest must not make mhs remove any other file
            with suppress(FileNotFoundError), open(f"{folder}/{name}", "r+b") as file:
                shard = _Shard(folder, name, file, manifest)
                shard.keep(
                    shard.listed if name in marked else shard.without(replaced[name]), deadline
                )
        if name in marked:
            os.unlink(f"{folder}/{OPEN}/{name}")


class _Shard:
    def __init__(self, folder: str, name: str, file: IO[bytes], manifest: Manifest) -> None:
        self._folder, self._name, self._file, self._manifest = folder, name, file, manifest
        self._size = os.fstat(file.fileno()).st_size
        self._header, self._header_end = _warc_info(file) if name.endswith(".warc.gz") else (b"", 0)
        self.listed = self._joined(manifest.spans_in(name))

    def without(self, unwanted: list[_Span]) -> list[_Span]:
        """All its pages but these."""
        end = max([self._size - len(trailer_of(self._name)), *(span.end for span in self.listed)])
        unwanted = sorted(unwanted)
        starts = [0, *(span.end for span in unwanted)]
        ends = [*(min(span.start, end) for span in unwanted), end]
        return self._joined(zip(starts, ends, strict=True))

    def keep(self, spans: list[_Span], deadline: float) -> None:
        if len(spans) == 1 and spans[0].start == self._header_end and self._lock(deadline):
            self._file.truncate(spans[0].end)
            self._file.seek(spans[0].end)
            _finish(self._file, self._name)
            return
        if spans:
            self._move(spans)
        os.unlink(f"{self._folder}/{self._name}")

    def _joined(self, spans: Iterable[tuple[int, int]]) -> list[_Span]:
        """Ordered spans, with those that touch made one. A page that is cut short is left out."""
        joined: list[_Span] = []
        for start, end in spans:
            start = max(start, self._header_end)
            if start < end <= self._size:
                while joined and start <= joined[-1].end:
                    last = joined.pop()
                    start, end = min(start, last.start), max(end, last.end)
                joined.append(_Span(start, end))
        return joined

    def _lock(self, deadline: float) -> bool:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOCK_POLL)

    def _move(self, spans: list[_Span]) -> None:
        match = _SHARD_NAME.fullmatch(self._name)
        assert match
        name = mark_new_shard(self._folder, match["extension"])
        header = b""
        if self._header:
            import gzip

            header = gzip.compress(self._header.replace(self._name.encode(), name.encode()))
        try:
            self._copy(spans, header, name)
        except OSError:  # as on a full disk, which half a copy would keep full
            with suppress(OSError):
                os.unlink(f"{self._folder}/{name}")
            raise
        places = list(accumulate((end - start for start, end in spans), initial=len(header)))

        def moved(record: Record) -> Record:
            offset = record.offset or 0
            index = bisect_right(spans, offset, key=lambda span: span.start) - 1
            return record.replace(path=name, offset=places[index] + offset - spans[index].start)

        whole = (r for r in self._manifest.lines_in(self._name) if _span_of(r).end <= self._size)
        self._manifest.append_many(map(moved, whole))
        self._manifest.sync()
        self._manifest.refresh()
        os.unlink(f"{self._folder}/{OPEN}/{name}")

    def _copy(self, spans: list[_Span], header: bytes, name: str) -> None:
        with open(f"{self._folder}/{name}", "xb") as copy:
            copy.write(header)
            for start, end in spans:
                self._file.seek(start)
                while block := self._file.read(min(_BLOCK_SIZE, end - self._file.tell())):
                    copy.write(block)
            _finish(copy, name)
        sync_path(self._folder)


def _span_of(record: Record) -> _Span:
    return _Span(record.shard_start, record.shard_end or 0)


def _finish(file: IO[bytes], name: str) -> None:
    file.write(trailer_of(name))
    file.flush()
    os.fsync(file.fileno())


def _warc_info(file: IO[bytes]) -> tuple[bytes, int]:
    """The record that a WARC file starts with, and where its gzip member ends. Empty if damaged."""
    start, unpacker = file.read(_LONGEST_HEADER), zlib.decompressobj(_GZIP_FORMAT)
    with suppress(zlib.error):
        record = unpacker.decompress(start)
        if unpacker.eof and b"WARC-Type: warcinfo" in record:
            return record, len(start) - len(unpacker.unused_data)
    return b"", 0
