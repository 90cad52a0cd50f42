"""Making the shards hold what the manifest lists, so that each URL is in them once.

A shard that is marked as open keeps only its listed pages. Its end may be torn, and since pages are
stored by several threads and listed later, an unlisted one can lie between listed ones. Any other
shard loses only the pages that a later one has replaced.

If only its end has to go, a folder's shard is cut. Otherwise what stays is copied into a new, open
shard, the manifest gets new lines for it, and the old shard is removed. A crash after any of these
steps leaves a state that the next repair understands.
"""

import re
import time
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import IO, NamedTuple

from mhs.bulk.manifest import Manifest
from mhs.bulk.record import REJECTIONS, Record
from mhs.bulk.storage.base import RepairableStorage
from mhs.bulk.storage.shards import trailer_of

_LOCK_TIMEOUT = 2.0  # seconds for former writers to stop
_BLOCK_SIZE = 1 << 20
_LONGEST_HEADER = 4096
_GZIP_FORMAT = 31  # as zlib's `wbits`
_SHARD_NAME = re.compile(r"mhs-\d+-[0-9a-f]+(?P<extension>[.-][\w.]+)")


class _Span(NamedTuple):
    start: int
    end: int


def repair_shards(storage: RepairableStorage, manifest: Manifest) -> None:
    marked = set(storage.marked_shards())
    replaced: dict[str, list[_Span]] = {}
    if marked:
        manifest.refresh()
        manifest.sync()  # or a power failure could leave a shard without marker and without lines
    for old, new in manifest.replaced_in_shards():
        # A WARC file is a history, which keeps a page's older versions, though not its errors.
        if old.error or new.error in REJECTIONS or old.stored_as == new.stored_as != "warc":
            replaced.setdefault(old.path or "", []).append(_span_of(old))
    deadline = time.monotonic() + _LOCK_TIMEOUT
    for name in sorted({*marked, *replaced}):
        if _SHARD_NAME.fullmatch(name):  # a manifest must not make mhs remove any other file
            with suppress(FileNotFoundError), storage.open(name) as file:
                shard = _Shard(storage, name, file, manifest)
                shard.keep(
                    shard.listed if name in marked else shard.without(replaced[name]), deadline
                )
        if name in marked:
            storage.unmark(name)


class _Shard:
    def __init__(
        self, storage: RepairableStorage, name: str, file: IO[bytes], manifest: Manifest
    ) -> None:
        self._storage, self._name, self._file, self._manifest = storage, name, file, manifest
        self._size = storage.size_of(name) or 0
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
        is_one_piece = len(spans) == 1 and spans[0].start == self._header_end
        if is_one_piece and self._storage.cut(self._name, spans[0].end, deadline):
            return
        if spans:
            self._move(spans)
        self._storage.remove(self._name)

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

    def _move(self, spans: list[_Span]) -> None:
        match = _SHARD_NAME.fullmatch(self._name)
        assert match
        name = self._storage.mark_new_shard(match["extension"])
        header = b""
        if self._header:
            import gzip

            header = gzip.compress(self._header.replace(self._name.encode(), name.encode()))
        self._storage.replace(name, self._copy(spans, header))
        places = list(accumulate((end - start for start, end in spans), initial=len(header)))

        def moved(record: Record) -> Record:
            offset = record.offset or 0
            index = bisect_right(spans, offset, key=lambda span: span.start) - 1
            return record.replace(path=name, offset=places[index] + offset - spans[index].start)

        whole = (r for r in self._manifest.lines_in(self._name) if _span_of(r).end <= self._size)
        self._manifest.append_many(map(moved, whole))
        self._manifest.sync()
        self._manifest.refresh()
        self._storage.unmark(name)

    def _copy(self, spans: list[_Span], header: bytes) -> Iterator[bytes]:
        yield header
        for start, end in spans:
            self._file.seek(start)
            while block := self._file.read(min(_BLOCK_SIZE, end - self._file.tell())):
                yield block
        yield trailer_of(self._name)


def _span_of(record: Record) -> _Span:
    return _Span(record.shard_start, record.shard_end or 0)


def _warc_info(file: IO[bytes]) -> tuple[bytes, int]:
    """The record that a WARC file starts with, and where its gzip member ends. Empty if damaged."""
    start, unpacker = file.read(_LONGEST_HEADER), zlib.decompressobj(_GZIP_FORMAT)
    with suppress(zlib.error):
        record = unpacker.decompress(start)
        if unpacker.eof and b"WARC-Type: warcinfo" in record:
            return record, len(start) - len(unpacker.unused_data)
    return b"", 0
