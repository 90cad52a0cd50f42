"""A file that is incomplete, written in any order, and the record of what it holds.

Its folder has the bytes under a random name, and the record under that name with `.json`:

    {"format": 1, "size": 1000, "checksum": "sha256:...", "ranges": [[0, 200], [500, 700]],
     "heads": {"KEY OF A MIRROR": "HTTP/1.1 200 OK..."}, "locations": {"KEY OF A MIRROR": "..."}}

A range leaves out its end. `size` and `checksum` may be null. The ranges name only bytes that have
been synced, since after a power cut a hole would pass for zeros of the file. A file that is written
in order needs no syncing: `ranges` is null, and it holds all up to its end or its first hole.
Releases up to 1.1 kept such a file beside one named `head`, which has the response's head.

The file is opened anew for each write. So a transfer takes no second descriptor, and whoever takes
the file over shuts out its former writer just by renaming it.
"""

import json
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NamedTuple

from mhs.download.digests import Digests, InThread
from mhs.download.sink import OpenFile
from mhs.download.version import NO_END, Version
from mhs.files import listing, new_token

if TYPE_CHECKING:
    from concurrent.futures import Future

_FORMAT = 1
_RECORD = ".json"
_HEAD_FILE = "head"


class ByteRange(NamedTuple):
    start: int
    end: int  # one past the last byte


class PartialFile:
    """Its methods raise OSError. `version` and `digests` are there once it `exists`."""

    version: Version
    digests: Digests
    can_start_again = True

    def __init__(
        self,
        folder: str,
        in_thread: InThread,
        *,
        checksum: str | None = None,
        algorithms: Iterable[str] = (),
        lasting: bool = True,
    ) -> None:
        """`folder` is for this file alone. A `lasting` file can be continued by a later run.

        `checksum` is like `sha256:HEX`, and `algorithms` are further ones for `digests`.
        """
        self.path = ""
        self.exists = False
        self.checksum = checksum
        self.lasting = lasting
        self.in_order = False  # whether its writer promises to leave no holes
        self._folder = folder
        self._algorithms = {*algorithms, checksum.partition(":")[0]} if checksum else {*algorithms}
        self._in_thread = in_thread
        self._written: list[ByteRange] = []  # in order, and no two touch
        self._saving: Future[None] | None = None
        self._saved = ""  # the record that is on disk
        self._record_lock = threading.Lock()

    @property
    def held(self) -> int:
        return sum(end - start for start, end in self._written)

    @property
    def needs_hashing(self) -> bool:
        return bool(self._algorithms)

    def start_hashing(self) -> "Future[dict[str, str]]":
        """The whole file's hex digits, by algorithm."""
        return self._in_thread(self.digests.result, self.version.size)

    def gaps(self) -> list[ByteRange]:
        starts = [0, *(span.end for span in self._written)]
        ends = [*(span.start for span in self._written), self.version.size]
        return [
            ByteRange(start, end) for start, end in zip(starts, ends, strict=True) if start < end
        ]

    def gap_from(self, position: int) -> ByteRange:
        """The first missing bytes from there on. Empty, and at the file's end, if none is."""
        for start, end in self.gaps():
            if end > position:
                return ByteRange(max(start, position), end)
        return ByteRange(self.version.size, self.version.size)

    def begin(self, version: Version) -> None:
        """Start an empty file, in place of any other."""
        self._forget()
        os.makedirs(self._folder, exist_ok=True)
        path = f"{self._folder}/{new_token()}"
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        self._adopt(path, version, [])

    def write(self, position: int, data: bytes) -> None:
        """Fill in bytes that are missing."""
        descriptor = os.open(self.path, os.O_WRONLY)
        try:
            rest = memoryview(data)
            while rest:  # a full disk may take a part, which is then worth keeping
                count = os.pwrite(descriptor, rest, position)
                self._written = _merged([*self._written, ByteRange(position, position + count)])
                position, rest = position + count, rest[count:]
        finally:
            os.close(descriptor)
        self.digests.grown_to(self.gap_from(0).start)

    def take_over(self, first_mirror: str) -> None:
        """Claim what an earlier run left, if it can be read. Anything else is removed later."""
        names = listing(self._folder)
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            if _HEAD_FILE in names:
                (name,) = set(names) - {_HEAD_FILE}
                old, ranges = f"{self._folder}/{name}", None
                with open(f"{self._folder}/{_HEAD_FILE}", "rb") as file:
                    version = Version.begun_by(first_mirror, file.read())
            else:
                (old,) = (f"{self._folder}/{n}" for n in names if n + _RECORD in names)
                version, ranges = self._read_record(old + _RECORD)
            size = os.path.getsize(old)
            written = _merged([ByteRange(0, _before_hole(old))] if ranges is None else ranges)
            if not (written and written[-1].end <= size <= version.size):
                return
            self.in_order &= written == [ByteRange(0, size)]
            # Ask for the last byte again, so that even a whole file is confirmed by a mirror.
            written[-1] = ByteRange(written[-1].start, written[-1].end - 1)
            path = f"{self._folder}/{new_token()}"
            os.rename(old, path)
            self._adopt(path, version, _merged(written))
            self._write_record(path, self._record())

    def save_soon(self) -> None:
        """Bring the record up to date. Another thread does that if it takes a sync."""
        record = self._record()
        if record == self._saved or (self._saving and not self._saving.done()):
            return
        if self.in_order:
            self._save(self.path, record)
        else:
            self._saving = self._in_thread(self._save, self.path, record)

    def set_aside(self) -> None:
        """Stop, and keep the file for a later run."""
        self._save(self.path, self._record())
        self._forget()

    def discard(self) -> None:
        """Remove the file, unless it has been moved away, and the folder if that is then empty."""
        path = self.path
        self._forget()
        for name in (path + _RECORD, path) if path else ():
            with suppress(OSError):
                os.unlink(name)
        with suppress(OSError):
            os.rmdir(self._folder)

    def _adopt(self, path: str, version: Version, written: list[ByteRange]) -> None:
        self.path, self.version, self._written = path, version, written
        self.exists, self._saved = True, ""
        self.digests = Digests(path, self._algorithms, self._in_thread)
        for name in set(listing(self._folder)) - {os.path.basename(path)}:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{name}")

    def _forget(self) -> None:
        if self.path:
            self.digests.abandoned = True
        with self._record_lock:
            self.path = ""
        self.exists, self._written = False, []

    def _record(self) -> str:
        version = self.version
        record = {
            "format": _FORMAT,
            "size": None if version.size == NO_END else version.size,
            "checksum": self.checksum,
            "ranges": None if self.in_order else self._written,
            "heads": {mirror: head.decode("latin-1") for mirror, head in version.heads.items()},
            "locations": version.locations,
        }
        return json.dumps(record)

    def _read_record(self, path: str) -> tuple[Version, list[ByteRange] | None]:
        with open(path, "rb") as file:
            record = json.load(file)
        # Bytes that were joined on the strength of a checksum need that very checksum.
        if record["format"] != _FORMAT or record["checksum"] not in (None, self.checksum):
            raise ValueError("the record is not for this download")
        heads = {mirror: head.encode("latin-1") for mirror, head in record["heads"].items()}
        if not heads:
            raise ValueError("the record names no mirror")
        size = NO_END if record["size"] is None else int(record["size"])
        version = Version(size, heads, dict(record.get("locations", {})))
        if record["ranges"] is None:
            return version, None
        return version, [ByteRange(max(0, int(start)), int(end)) for start, end in record["ranges"]]

    def _save(self, path: str, record: str) -> None:
        with suppress(OSError):  # the older record still holds
            if not self.in_order:
                with open(path, "rb") as file:
                    os.fsync(file.fileno())
            self._write_record(path, record)

    def _write_record(self, path: str, record: str) -> None:
        with self._record_lock:
            if path == self.path:
                try:
                    with open(f"{path}.new", "w") as file:
                        file.write(record)
                    os.replace(f"{path}.new", path + _RECORD)
                    self._saved = record
                except OSError:
                    os.unlink(f"{path}.new")
                    raise


class DirectFile(PartialFile):
    """The caller's open file in the place of a partial one. It takes its bytes in order only."""

    can_start_again = False  # it may be a pipe

    def __init__(self, file: IO[bytes], in_thread: InThread) -> None:
        super().__init__("", in_thread, lasting=False)
        self._sink = OpenFile(file)

    def begin(self, version: Version) -> None:
        self._sink.rewind()
        self.exists, self.version, self._written = True, version, []

    def write(self, position: int, data: bytes) -> None:
        self._sink.write(data)
        self._written = [ByteRange(0, position + len(data))]


def _before_hole(path: str) -> int:
    """How many bytes of a file that was written in order are there.

    After a power failure it can have its length and yet lack its last blocks, or a part of one.
    """
    with open(path, "rb") as file:
        status, hole = os.fstat(file.fileno()), os.lseek(file.fileno(), 0, os.SEEK_HOLE)
    return hole if hole >= status.st_size else max(0, hole - status.st_blksize)


def _merged(spans: list[ByteRange]) -> list[ByteRange]:
    merged: list[ByteRange] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = ByteRange(merged[-1].start, max(merged[-1].end, span.end))
        elif span.start < span.end:
            merged.append(span)
    return merged
